"""Reads a container's attach stream, where stdout and stderr alternate, each piece behind a header."""

import contextlib
import io
import os
import socket
import struct
from typing import Any

_HEADER = struct.Struct(">B3xI")
_STDOUT = 1
_MAX_STDERR = 2000


class OutputSplitter:
    """Extracts stdout from the stream, in chunks of any size, and keeps the tail of stderr.

    With `stdout_too`, both go to that tail.
    """

    def __init__(self, *, stdout_too: bool = False) -> None:
        self._passed_on = None if stdout_too else _STDOUT
        self._header = self._stderr = b""
        self._kind = self._left = 0

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace")

    def __call__(self, data: bytes | memoryview) -> bytes:
        rest, output = memoryview(data), []
        while rest:
            piece = rest[: self._left or _HEADER.size - len(self._header)]
            rest = rest[len(piece) :]
            if self._left:
                self._left -= len(piece)
                if self._kind == self._passed_on:
                    output.append(piece)
                else:
                    self._stderr = (self._stderr + piece)[-_MAX_STDERR:]
            elif len(header := self._header + piece) == _HEADER.size:
                self._header, (self._kind, self._left) = b"", _HEADER.unpack(header)
            else:
                self._header = header
        return b"".join(output)


class StdoutReader(io.RawIOBase):
    def __init__(self, stream: socket.socket, splitter: OutputSplitter) -> None:
        self._stream = stream
        self._splitter = splitter

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while data := self._stream.recv(len(buffer)):
            if output := self._splitter(data):
                buffer[: len(output)] = output
                return len(output)
        return 0

    def close(self) -> None:
        self._stream.close()
        super().close()


def take_socket(attached: Any) -> socket.socket:
    """Make what the Docker SDK returns for an attachment a plain, blocking socket with no other holder."""
    with contextlib.closing(attached._response):  # private, and the only way to close the SDK's own copy
        stream = socket.socket(fileno=os.dup(attached.fileno()))
    stream.setblocking(True)
    return stream
