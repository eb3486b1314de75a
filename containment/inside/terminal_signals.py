"""The signals of a terminal, for a kernel whose terminals send none: gVisor's, in older versions."""

import contextlib
import os
import select
import signal
import termios

from . import usage

_KEYS = {termios.VINTR: signal.SIGINT, termios.VQUIT: signal.SIGQUIT, termios.VSUSP: signal.SIGTSTP}
_LOCAL_FLAGS, _CHARACTERS = 3, 6


def kernel_sends_signals() -> bool:
    """If it does, Ctrl+C never reaches the reader."""
    outer, inner = os.openpty()
    try:
        os.write(outer, b"\x03\n")
        return not select.select([inner], [], [], 5)[0] or b"\x03" not in os.read(inner, 9)
    finally:
        os.close(outer)
        os.close(inner)


def send_typed_signals(terminal: int, leader: int, typed: bytes) -> bytes:
    """Send the signals that were typed. Returns the other keys."""
    settings = termios.tcgetattr(terminal)
    if settings[_LOCAL_FLAGS] & termios.ISIG:
        for index, number in _KEYS.items():
            if (key := settings[_CHARACTERS][index]) != b"\0" and key in typed:
                typed = typed.replace(key, b"")
                signal_foreground(terminal, leader, number)
    return typed


def signal_foreground(terminal: int, leader: int, number: int) -> None:
    """Such a kernel does not tell which job is in front. Unless a line editor runs, it is the newest."""
    groups = {int(fields[2]) for fields in usage.processes().values() if int(fields[3]) == leader}
    if number != signal.SIGWINCH:
        is_editing = not termios.tcgetattr(terminal)[_LOCAL_FLAGS] & termios.ICANON
        groups = {leader if is_editing else max(groups, default=leader)}
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, number)
