"""Runs a package manager as a child, such that the caller cannot tell that a stand-in is in between."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import termios
import threading
import tty
from collections.abc import Mapping, Sequence
from typing import Literal

from .. import linux

_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)
_SET_PARENT_DEATH_SIGNAL = 1
_KEPT_OUTPUT = 4 << 20


def end_with_parent(number: int) -> None:
    linux.prctl(_SET_PARENT_DEATH_SIGNAL, number)


def _pipe_like_stderr() -> tuple[int, int]:
    """A terminal if stderr is one, so that the manager keeps its colours and progress bars."""
    with contextlib.suppress(OSError, termios.error):
        size = termios.tcgetwinsize(2)
        reader, writer = os.openpty()
        tty.setraw(writer)
        termios.tcsetwinsize(writer, size)
        return reader, writer
    return os.pipe()


def _collect(reader: int, process: subprocess.Popen[bytes], kept: bytearray, is_shown: bool) -> None:
    """Read until the process has ended and all is read. A daemon that it started may keep the pipe open."""
    with contextlib.suppress(OSError):  # which is how a terminal ends
        while True:
            has_ended = process.returncode is not None
            if not select.select([reader], [], [], 0 if has_ended else 0.05)[0]:
                if has_ended:
                    break
                continue
            if not (chunk := os.read(reader, 1 << 16)):
                break
            kept += chunk
            del kept[:-_KEPT_OUTPUT]
            while is_shown and chunk:
                chunk = chunk[os.write(2, chunk) :]
    os.close(reader)


def _wait(process: subprocess.Popen[bytes], watched: set[signal.Signals]) -> bool:
    """Wait for its end, passing signals on. True if there was one."""
    was_signalled = False
    while process.poll() is None:
        if (info := signal.sigtimedwait(watched, 1)) and info.si_signo != signal.SIGCHLD:
            was_signalled = True
            is_typed = info.si_code > 0 and info.si_signo != signal.SIGHUP  # so the child has it already
            if not is_typed:
                process.send_signal(info.si_signo)
    return was_signalled


def call(
    command: Sequence[str],
    variables: Mapping[str, str] | None = None,
    *,
    errors: Literal["show", "copy", "take"] = "show",
) -> tuple[int, str]:
    """Run a command to its end. Returns its status and its stderr, or exits with the status after a signal.

    "copy" shows stderr and returns it. "take" returns it, and shows no output at all.
    """
    watched = {signal.SIGCHLD, *(it for it in _PASSED_ON if signal.getsignal(it) != signal.SIG_IGN)}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)

    def prepare() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        end_with_parent(signal.SIGKILL)

    reader, writer = _pipe_like_stderr() if errors == "copy" else os.pipe()
    quiet, kept = subprocess.DEVNULL if errors == "take" else None, bytearray()
    try:
        process = subprocess.Popen(
            command,
            env=os.environ | dict(variables or {}),
            stdin=quiet,
            stdout=quiet,
            stderr=None if errors == "show" else writer,
            close_fds=False,
            preexec_fn=prepare,
        )
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(126)
    os.close(writer)
    collector = threading.Thread(target=_collect, args=(reader, process, kept, errors == "copy"))
    collector.start()
    was_signalled = _wait(process, watched)
    collector.join()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if was_signalled or process.returncode < 0:
        sys.exit(process.returncode)  # `main` turns a negative one into that signal
    return process.returncode, kept.decode(errors="replace")
