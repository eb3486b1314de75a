"""The commands that let a script drive a session: `send` and `wait`."""

import contextlib
import math
import os
import re
import signal
import sys
import time
from argparse import Namespace

from containment.cli.common import CliParser
from containment.errors import TIMED_OUT, ContainmentError
from containment.session.control import ANSWER_TIMEOUT, NotRunning
from containment.session.handle import Session
from containment.session.terminal_host import client
from containment.terminal.tokenizer import MAX_PASTE_BYTES
from containment.text import plain
from containment.units import format_duration, format_size, parse_duration

_CONTROLS = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\xc2[\x80-\x9f]")


def send_arguments(parser: CliParser) -> None:
    parser.epilog = "It only types into the agent. Requests are answered with `containment approve`."
    parser.add_name(optional=False)
    parser.add_argument("text", metavar="TEXT", help="what to paste before the Enter; - reads stdin")


def send_command(arguments: Namespace) -> None:
    session = Session.find(arguments.name)
    text = (
        sys.stdin.buffer.read(MAX_PASTE_BYTES + 1) if arguments.text == "-" else os.fsencode(arguments.text)
    )
    client.submit(session, _as_paste(text))


def wait_arguments(parser: CliParser) -> None:
    parser.epilog = "It prints idle, needs-you or ended."
    parser.add_name(optional=False)
    parser.add_argument("--timeout", metavar="TIME", help=f"give up after this long, with status {TIMED_OUT}")


def wait_command(arguments: Namespace) -> None:
    seconds = 0 if arguments.timeout is None else parse_duration(arguments.timeout)
    session = Session.find(arguments.name)

    deadline = time.monotonic() + (seconds or math.inf)

    def set_alarm() -> None:
        remaining = max(deadline - time.monotonic(), 0.001)
        signal.setitimer(signal.ITIMER_REAL, ANSWER_TIMEOUT if remaining > 2 * ANSWER_TIMEOUT else remaining)

    def on_alarm(*_: object) -> None:
        if time.monotonic() >= deadline:
            raise ContainmentError(
                f"Session {session.name} was not idle within {format_duration(seconds)}.",
                f"It goes on. See what it is doing with: containment peek {session.name}",
                TIMED_OUT,
            )
        with contextlib.suppress(NotRunning, client.NoTerminal):
            client.peek(session)  # raises if the host is suspended, which would leave it working for ever
        set_alarm()

    signal.signal(signal.SIGALRM, on_alarm)  # it ends any wait, also one for a stuck supervisor
    set_alarm()
    try:
        activity = session.wait()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    print(activity or "ended")


def _as_paste(text: bytes) -> bytes:
    """Check that it is only text, and end its lines as a terminal does in a paste."""
    if len(text) > MAX_PASTE_BYTES:
        raise ContainmentError(
            f"Nothing was sent: the limit is {format_size(MAX_PASTE_BYTES)}.",
            "Put the text in a file of the project, run `containment sync`, and name that file.",
        )
    if control := _CONTROLS.search(text):  # an escape could end the paste, and the rest would act as keys
        raise ContainmentError(
            f"Nothing was sent: the text has the control character {plain(control[0].decode())}.",
            "Send plain UTF-8 text, without colours or keys.",
        )
    return b"\r".join(text.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n").splitlines())
