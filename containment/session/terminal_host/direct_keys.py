"""Lets a TUI write single keys to the PTY itself, which saves 0.2 ms of the 1 ms until their echo.

The host still hears of each key. It also writes whatever is longer, so that a TUI which goes leaves no half
of a paste behind.
"""

import contextlib
import os

_MAX_KEY_BYTES = 32


class DirectKeys:
    def __init__(self, pty: int | None = None) -> None:
        """It takes over the descriptor. With none, the host writes everything."""
        self._pty = pty
        self._with_host = 0  # inputs that the host has yet to write, which no key may overtake
        if pty is not None:
            os.set_blocking(pty, False)

    def write(self, data: bytes) -> int:
        """Write what can be written now, and return its length. The rest is for the host."""
        written = 0
        if self._pty is not None and not self._with_host and len(data) <= _MAX_KEY_BYTES:
            with contextlib.suppress(OSError):
                written = os.write(self._pty, data)
        self._with_host += written < len(data)
        return written

    def host_has_written(self) -> None:
        self._with_host -= 1

    def close(self) -> None:
        if self._pty is not None:
            os.close(self._pty)
        self._pty = None
