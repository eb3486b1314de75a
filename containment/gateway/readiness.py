"""Waits until a socket can be read or written."""

import asyncio
import select
import socket
from collections.abc import Callable

_READS_PER_YIELD = 8


class ReadWatch:
    """Tells one reader at a time that a socket has something to read.

    While `is_kept`, the socket stays registered with the loop between waits, which saves eight system calls
    for each. Whoever sets that must call `release` before the socket is closed or given to another reader.
    """

    def __init__(self, sock: socket.socket) -> None:
        self.is_kept = False
        self._socket = sock
        self._loop: asyncio.AbstractEventLoop | None = None  # while it is registered
        self._callback: Callable[[], object] | None = None
        self._reads = 0

    def is_time_to_yield(self) -> bool:
        """Count a read. A peer that is never idle must not starve the loop."""
        self._reads += 1
        return not self._reads % _READS_PER_YIELD

    def is_ready(self) -> bool:
        """Whether a read would return or fail at once. Unlike a peek, it leaves the error for that read."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return bool(poller.poll(0))

    async def wait(self) -> None:
        future = (self._loop or asyncio.get_running_loop()).create_future()
        self.call_when_ready(lambda: None if future.done() else future.set_result(None))
        try:
            await future
        finally:
            self._reads = 0
            self.cancel()

    def call_when_ready(self, callback: Callable[[], object]) -> None:
        """Call it only while the socket is not ready: uvloop reports a reset once, and then lets go of it."""
        self._callback = callback
        if not self._loop:
            self._loop = asyncio.get_running_loop()
            self._loop.add_reader(self._socket.fileno(), self._on_ready)

    def cancel(self) -> None:
        self._callback = None
        if not self.is_kept:
            self._unregister()

    def release(self) -> None:
        self.is_kept = False
        self.cancel()

    def _on_ready(self) -> None:
        callback, self._callback = self._callback, None
        if callback:
            callback()
        else:  # nobody wants the bytes yet, and the loop would say so again and again
            self._unregister()

    def _unregister(self) -> None:
        if self._loop:
            self._loop.remove_reader(self._socket.fileno())
            self._loop = None


async def wait_writable(sock: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    future = loop.create_future()
    descriptor = sock.fileno()
    loop.add_writer(descriptor, lambda: None if future.done() else future.set_result(None))
    try:
        await future
    finally:
        loop.remove_writer(descriptor)
