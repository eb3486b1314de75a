"""A channel for asyncio."""

import asyncio
import socket
from collections.abc import Sequence

from containment.inside.channel import Channel, Message, encode


async def readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


class Link:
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
        line = encode(message)
        async with self._sending:
            sent = socket.send_fds(self.channel.stream, [line], descriptors) if descriptors else 0
            if sent < len(line):
                await asyncio.get_running_loop().sock_sendall(self.channel.stream, line[sent:])

    def close(self) -> None:
        self.channel.close()
