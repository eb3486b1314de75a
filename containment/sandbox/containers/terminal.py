"""Watches a container's terminal for unread output and for its end. Only the front end reads it."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

_FLUSH_TIMEOUT = 2


class AttachedTerminal:
    def __init__(self, stream: socket.socket) -> None:
        self.stream = stream

    async def drained(self) -> None:
        """Wait until the front end has read all: Docker drops the rest 2 s after a container's end."""
        while self._next_byte():
            await asyncio.sleep(0.01)

    async def ended(self) -> None:
        while self._next_byte() != b"":
            await asyncio.sleep(0.25)

    @contextlib.contextmanager
    def closing(self) -> Iterator[None]:
        """Wrap the container's removal, and hang up if it stalls: an engine waits while nobody reads."""
        timer = asyncio.get_running_loop().call_later(_FLUSH_TIMEOUT, self._hang_up)
        with self.stream:
            try:
                yield
            finally:
                timer.cancel()

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.stream.shutdown(socket.SHUT_RDWR)

    def _next_byte(self) -> bytes | None:
        try:
            return self.stream.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        except OSError:
            return b""
