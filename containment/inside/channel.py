"""A stream socket that carries messages, with file descriptors beside them."""

import os
import socket
from collections.abc import Sequence

from .messages import BadMessage, Message, Schema

MAX_DESCRIPTORS = 3


class Channel:
    """One end of a channel. It receives what `schema` accepts, in lines of up to `limit` bytes."""

    def __init__(
        self, stream: socket.socket, schema: Schema, *, limit: int = 1 << 24, descriptors: bool = True
    ) -> None:
        self.stream = stream
        self.schema = schema
        self._limit = limit
        self._most_descriptors = MAX_DESCRIPTORS if descriptors else 0
        self._buffer = bytearray()
        self._descriptors: list[int] = []

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        line = self.schema.encode(message)
        sent = socket.send_fds(self.stream, [line], descriptors) if descriptors else 0
        if sent < len(line):
            self.stream.sendall(line[sent:])

    def receive(self) -> Message | None:
        """The next message, or None at the end of the stream."""
        while (message := self.buffered()) is None:
            if not self.fill():
                break
        return message

    def fill(self) -> bool:
        """Read once. False at the end of the stream."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.stream, 65536, self._most_descriptors)
        except ConnectionResetError:
            return False
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self._descriptors += descriptors
        self._buffer += data
        return bool(data)

    def add(self, data: bytes) -> None:
        """Take bytes of the stream that something else has read."""
        self._buffer += data

    def unread(self) -> bytes:
        return bytes(self._buffer)

    def buffered(self) -> Message | None:
        """The next message among the bytes that were already read, if there is a whole one."""
        end = self._buffer.find(b"\n")
        if (len(self._buffer) if end < 0 else end) > self._limit:
            raise BadMessage(f"a message is longer than {self._limit} bytes")
        if end < 0:
            return None
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return self.schema.decode(line)

    def take_descriptors(self, count: int) -> tuple[int, ...]:
        taken = tuple(self._descriptors[:count])
        del self._descriptors[:count]
        return taken

    def close(self) -> None:
        self.stream.close()
        while self._descriptors:
            os.close(self._descriptors.pop())
