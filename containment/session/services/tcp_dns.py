"""Answers DNS queries over TCP, for a sandbox that has no UDP."""

import asyncio
import contextlib
from collections.abc import Callable

from containment.gateway.streams import SocketStream, cancel_and_wait
from containment.sandbox.base import Arrival

PORT = 53
_MAX_CLIENTS = 128
_TIMEOUT = 10  # seconds for a whole connection


class TcpResolver:
    def __init__(self, answer: Callable[[bytes], bytes | None]) -> None:
        self._answer = answer
        self._clients: set[asyncio.Task[None]] = set()

    def accept(self, arrival: Arrival) -> None:
        if len(self._clients) >= _MAX_CLIENTS:
            arrival.stream.close()
            return
        client = asyncio.create_task(self._serve(SocketStream(arrival.stream)))
        self._clients.add(client)
        client.add_done_callback(self._clients.discard)

    async def close(self) -> None:
        await cancel_and_wait(*self._clients)

    async def _serve(self, stream: SocketStream) -> None:
        """Each message has its length in two bytes before it."""
        data = b""
        with stream.socket, contextlib.suppress(OSError):
            async with asyncio.timeout(_TIMEOUT):
                while more := await stream.read():
                    data += more
                    while len(data) >= (end := 2 + int.from_bytes(data[:2])):
                        if not (reply := self._answer(data[2:end])):
                            return
                        await stream.write(len(reply).to_bytes(2) + reply)
                        data = data[end:]
                        await asyncio.sleep(0)  # a flood of queries must not hold up the loop
