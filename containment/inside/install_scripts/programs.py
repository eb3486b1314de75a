"""Finds and runs the real package manager behind a stand-in."""

import contextlib
import os
import signal
import sys
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

_DEPTH_VARIABLE = "CONTAINMENT_STAND_IN"
_MAX_DEPTH = 8
_KEPT_OUTPUT = 1 << 16


class StandIn(NamedTuple):
    """What the host tells every stand-in."""

    port: int  # for requests
    may_ask: bool  # whether the session's settings allow this kind of request
    may_be_allowed: bool  # if not, whether the person's own settings could allow it
    notes: str  # their folder


def say(text: str) -> None:
    """Print a line for the agent. A package chooses parts of it, so control characters are replaced."""
    line = "".join(character if character.isprintable() else "?" for character in text[:600])
    with contextlib.suppress(OSError):  # the host stops listening when the grant ends
        os.write(2, f"containment: {line}\n".encode())


def subcommand(words: Sequence[str], known: str) -> str:
    """The first of the words that is among the `known` ones, since options with values may come before it."""
    return next((word for word in words if word in known.split()), "")


def real_program(name: str, stand_in: str, words: Sequence[str]) -> str:
    """The next program of that name on PATH.

    A version manager's shim may hand the same command back to PATH. It then gets the program after that shim.
    """
    places = dict.fromkeys(os.path.join(folder, name) for folder in os.get_exec_path())
    programs = [it for it in places if os.path.isfile(it) and os.access(it, os.X_OK)]
    programs = [it for it in programs if not os.path.samefile(it, stand_in)]
    command = str(zlib.crc32(os.fsencode(" ".join([name, *words, str(os.stat(".").st_ino)]))))
    earlier, _, count = os.environ.get(_DEPTH_VARIABLE, "").partition(":")
    depth = int(count) + 1 if earlier == command and count.isdecimal() else 0
    if not programs or depth > _MAX_DEPTH:
        print(f"{name}: command not found", file=sys.stderr)
        sys.exit(127)
    os.environ[_DEPTH_VARIABLE] = f"{command}:{depth}"
    return programs[depth % len(programs)]


def become(command: Sequence[str], variables: Mapping[str, str] | None = None) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(command[0], list(command), os.environ | dict(variables or {}))
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(126)


def call(
    command: Sequence[str], variables: Mapping[str, str] | None = None, *, errors: str = "show"
) -> tuple[int, str]:
    """Run a command to its end, passing signals on. Returns its status as a shell gives it, and its stderr.

    `errors` is "show", "copy" to show and return them, or "take" to return them and show no output at all.
    """
    import subprocess  # late: a command that is only passed on does not need it

    quiet = subprocess.DEVNULL if errors == "take" else None
    process = subprocess.Popen(
        command,
        env=os.environ | dict(variables or {}),
        stdin=quiet,
        stdout=quiet,
        stderr=None if errors == "show" else subprocess.PIPE,
        close_fds=False,
    )
    received: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        received.append(number)
        process.send_signal(number)

    before = {it: signal.signal(it, pass_on) for it in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    kept = b""
    with process:
        while process.stderr and (chunk := os.read(process.stderr.fileno(), _KEPT_OUTPUT)):
            kept = (kept + chunk)[-_KEPT_OUTPUT:]
            if errors == "copy":
                sys.stderr.buffer.write(chunk)
                sys.stderr.flush()
    for number, handler in before.items():
        signal.signal(number, handler)
    status = process.returncode if process.returncode >= 0 else 128 - process.returncode
    if received:
        sys.exit(status or 128 + received[0])
    return status, kept.decode(errors="replace")
