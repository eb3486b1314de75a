"""Async byte streams on raw sockets, plain or TLS. They read only on demand, which gives backpressure."""

import asyncio
import socket
import ssl
import struct
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from containment.gateway import buffers
from containment.gateway.readiness import ReadWatch, wait_writable

CHUNK = 64 * 1024
_TLS_RECORD = 16 * 1024
_SMALL_WRITE = 4 * 1024
_FAST_WRITE = 2 * _TLS_RECORD  # only a source with a share of the buffers yields more at once
_STAYS_FAST = 16  # writes; small ones come between the large ones of any download


@dataclass
class ByteCounts:
    sent: int = 0
    received: int = 0

    def add_sent(self, size: int) -> None:
        self.sent += size

    def add_received(self, size: int) -> None:
        self.received += size


class SocketStream:
    """A socket with `unread`. A cancelled read loses nothing. `counts` are from the peer's side."""

    def __init__(self, sock: socket.socket) -> None:
        self._fast_writes = 0
        self.socket = sock
        self.counts = ByteCounts()
        self.watch = ReadWatch(sock)
        self._ahead = b""

    def unread(self, data: bytes) -> None:
        self._ahead = data + self._ahead

    def peek(self) -> bytes:
        return self._ahead

    def take_unread(self) -> bytes:
        data, self._ahead = self._ahead, b""
        return data

    async def read(self) -> bytes:
        """The next bytes, or none at EOF."""
        if self.watch.is_time_to_yield():
            await asyncio.sleep(0)
        return self.take_unread() or await self._receive()

    def call_when_readable(self, callback: Callable[[], object]) -> None:
        """Call back once there may be something to read, or the end. `watch.cancel` takes it back."""
        if self._has_buffered() or self.watch.is_ready():
            callback()
        else:
            self.watch.call_when_ready(callback)

    def is_idle(self) -> bool:
        """Whether it is still open, with nothing to read."""
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError) and not self._has_buffered()
        return False

    def _has_buffered(self) -> bool:
        return bool(self._ahead)

    async def write(self, data: bytes) -> None:
        was_fast = self._fast_writes > 0
        self._fast_writes = _STAYS_FAST if len(data) > _FAST_WRITE else self._fast_writes - 1
        if was_fast != (self._fast_writes > 0):
            buffers.limit_unsent(self.socket, is_fast=not was_fast)
        left = memoryview(data)
        while left:
            try:
                size = self.socket.send(left, buffers.SEND_FLAGS)
            except BlockingIOError:
                await wait_writable(self.socket)
            else:
                self.counts.received += size
                left = left[size:]

    async def write_eof(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    async def _receive(self) -> bytes:
        while True:
            try:
                data = self.socket.recv(buffers.read_size(self.socket, CHUNK))
            except BlockingIOError:
                await self.watch.wait()
            else:
                self.counts.sent += len(data)
                buffers.count_read(self.socket, len(data))
                return data


class TlsStream(SocketStream):
    """TLS on top of another stream: as the client of `server_name`, or without one as the server."""

    def __init__(self, under: SocketStream, context: ssl.SSLContext, server_name: str | None = None) -> None:
        super().__init__(under.socket)
        self.counts, self.watch = under.counts, under.watch
        self._under = under
        self._has_ended = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)

    async def handshake(self) -> "TlsStream":
        while True:
            try:
                self._tls.do_handshake()
                return self
            except ssl.SSLWantReadError:
                pass
            finally:
                await self._under.write(self._outgoing.read())
            if not await self._fill():
                raise ConnectionResetError("the connection was closed during the TLS handshake")

    def _has_buffered(self) -> bool:
        return bool(self._ahead or self._has_ended or self._incoming.pending) or self._under._has_buffered()

    async def write(self, data: bytes) -> None:
        # The buffer never shrinks, so keep it small.
        step = CHUNK if len(data) > _TLS_RECORD else _SMALL_WRITE
        for start in range(0, len(data), step):
            self._tls.write(memoryview(data)[start : start + step])
            await self._under.write(self._outgoing.read())

    async def write_eof(self) -> None:
        with suppress(ssl.SSLError):  # it would wait for the peer's own goodbye
            self._tls.unwrap()
        await self._under.write(self._outgoing.read())
        await self._under.write_eof()

    async def _fill(self) -> bool:
        return bool(self._incoming.write(await self._under.read()))

    async def _receive(self) -> bytes:
        pieces: list[bytes] = []
        while True:
            try:
                while self._incoming.pending or self._tls.pending():
                    pieces.append(self._tls.read(_TLS_RECORD))
                    if not pieces[-1]:
                        self._has_ended = True
                        break
            except ssl.SSLWantReadError:
                pass
            if pieces or self._has_ended or not await self._fill():
                return b"".join(pieces)


async def copy(source: SocketStream, sink: SocketStream) -> None:
    while data := await source.read():
        await sink.write(data)
    await sink.write_eof()


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    """Cancel tasks and wait for them, even if cancelled meanwhile. Only then may their sockets be closed."""
    for task in tasks:
        task.cancel()
    interruption = None
    while waiting := [task for task in tasks if not task.done()]:
        try:
            await asyncio.wait(waiting)
        except asyncio.CancelledError as error:
            interruption = error
    for task in tasks:
        if not task.cancelled():
            task.exception()
    if interruption:
        raise interruption


async def run_together(*jobs: asyncio.Task[None] | Coroutine[Any, Any, None]) -> None:
    """Run jobs concurrently, until all have ended or one fails."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        await asyncio.gather(*tasks)
    finally:
        await cancel_and_wait(*tasks)


def set_nonblocking_nodelay(sock: socket.socket) -> None:
    sock.setblocking(False)
    with suppress(OSError):  # not TCP
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def reset(sock: socket.socket) -> None:
    """Close with a TCP reset, so that queued bytes are dropped and the peer cannot mistake it for EOF."""
    with suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()
