"""Forwards this process's signals to the sandboxed command, when there is no TUI."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

from containment.session.attachment import Attachment

_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH)


def terminal_size() -> tuple[int, int] | None:
    """Return the terminal's size, or None if a stream is redirected and the command so needs pipes."""
    with contextlib.suppress(OSError):  # it has just hung up
        if all(map(os.isatty, (0, 1, 2))):
            columns, rows = os.get_terminal_size()
            return columns or 80, rows or 24
    return None


@contextlib.contextmanager
def forwarding(attachment: Attachment, size: tuple[int, int] | None) -> Iterator[None]:
    """Forward signals, Ctrl+C included. A second SIGTERM, or a hang-up, stops the session.

    Under `nohup`, a hang-up stays ignored. `size` is what the command's terminal started with, if it has one.
    """
    seen = set()

    def forward(number: int) -> None:
        nonlocal size
        if number == signal.SIGWINCH:
            if size and (now := terminal_size()) and now != size:
                attachment.resize(*(size := now))
        elif number == signal.SIGHUP or (number == signal.SIGTERM and number in seen):
            attachment.stop()
        else:
            attachment.signal(number)
        seen.add(number)

    with _in_a_thread(forward):
        signal.raise_signal(signal.SIGWINCH)  # for a resize while the sandbox was built
        yield


@contextlib.contextmanager
def _in_a_thread(handle: Callable[[int], None]) -> Iterator[None]:
    """Handle signals on a thread, since one that comes just before the main thread blocks is missed."""
    arrived, waker = os.pipe()

    def listen() -> None:
        while number := os.read(arrived, 1):
            if number[0] in _FORWARDED:
                handle(number[0])
        os.close(arrived)

    threading.Thread(target=listen, daemon=True).start()
    os.set_blocking(waker, False)
    earlier_waker = signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    is_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    wanted = [number for number in _FORWARDED if not (is_nohup and number == signal.SIGHUP)]
    before = {number: signal.signal(number, lambda *_: None) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(earlier_waker)
        os.close(waker)
