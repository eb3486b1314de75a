"""A message channel for asyncio, and two helpers for waiting."""

import asyncio
import socket
from collections.abc import Awaitable, Sequence
from typing import TypeVar

from containment.inside.channel import Channel
from containment.inside.messages import Message

T = TypeVar("T")


async def readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


async def first_of(*works: Awaitable[T]) -> T:
    """Run all of them, return the result of the first to end, and cancel the others."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class AsyncChannel:
    """Sends and receives on a `Channel` without blocking the event loop."""

    def __init__(self, channel: Channel) -> None:
        channel.stream.setblocking(False)
        self.channel = channel
        self._sending = asyncio.Lock()

    async def receive(self) -> Message | None:
        while (message := self.channel.buffered()) is None:
            try:
                if not self.channel.fill():
                    break
            except BlockingIOError:
                await readable(self.channel.stream.fileno())
        return message

    async def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        line = self.channel.schema.encode(message)
        async with self._sending:
            sent = socket.send_fds(self.channel.stream, [line], descriptors) if descriptors else 0
            if sent < len(line):
                await asyncio.get_running_loop().sock_sendall(self.channel.stream, line[sent:])

    def close(self) -> None:
        self.channel.close()
