"""A stream socket that carries messages, with file descriptors beside them."""

import json
import os
import socket
from collections.abc import Sequence
from typing import Any

from .messages import BadMessage as BadMessage
from .messages import Schema

Message = dict[str, Any]
MAX_DESCRIPTORS = 3


def encode(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def decode(line: bytes) -> Message:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        raise BadMessage("a message is not JSON") from None
    if not isinstance(message, dict):
        raise BadMessage("a message is not a JSON object")
    return message


class Channel:
    """One end of a channel. It receives what `schema` accepts, in lines of up to `limit` bytes."""

    def __init__(
        self,
        stream: socket.socket,
        schema: Schema | None = None,
        *,
        limit: int = 1 << 24,
        descriptors: bool = True,
    ) -> None:
        self.stream = stream
        self.encode: Any = schema.encode if schema else encode
        self._decode = schema.decode if schema else decode
        self._limit = limit
        self._most_descriptors = MAX_DESCRIPTORS if descriptors else 0
        self._buffer = bytearray()
        self._descriptors: list[int] = []

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        line = self.encode(message)
        sent = socket.send_fds(self.stream, [line], descriptors) if descriptors else 0
        if sent < len(line):
            self.stream.sendall(line[sent:])

    def receive(self) -> Any:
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

    def buffered(self) -> Any:
        end = self._buffer.find(b"\n")
        if (len(self._buffer) if end < 0 else end) > self._limit:
            raise BadMessage(f"a message is longer than {self._limit} bytes")
        if end < 0:
            return None
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return self._decode(line)

    def take_descriptors(self, count: int) -> tuple[int, ...]:
        taken = tuple(self._descriptors[:count])
        del self._descriptors[:count]
        return taken

    def close(self) -> None:
        self.stream.close()
        while self._descriptors:
            os.close(self._descriptors.pop())
