"""Turns Ctrl+C and the like into signals, where the kernel's terminals do not: in older gVisor."""

import contextlib
import os
import select
import signal
import termios

from . import procfs

_KEYS = {termios.VINTR: signal.SIGINT, termios.VQUIT: signal.SIGQUIT, termios.VSUSP: signal.SIGTSTP}
_LOCAL_FLAGS, _CHARACTERS = 3, 6


def kernel_sends_signals() -> bool:
    """Try Ctrl+C on a new terminal. If the kernel acts on it, it never reaches the reader."""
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
    """Signal the foreground job. gVisor does not say which: guess the newest, unless a line editor runs."""
    groups = {each.group for each in procfs.all_stats().values() if each.session == leader}
    if number != signal.SIGWINCH:
        is_editing = not termios.tcgetattr(terminal)[_LOCAL_FLAGS] & termios.ICANON
        groups = {leader if is_editing else max(groups, default=leader)}
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, number)
