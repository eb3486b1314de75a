"""Splits the body of a model's reply into its messages. It skips what it cannot parse."""

import json
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from containment.gateway.metering.outline import JsonOutline
from containment.gateway.metering.pacing import Reading, effort_of
from containment.gateway.streams import CHUNK

DONE = "[DONE]"  # the last message of a stream of chat completions
MAX_MESSAGE_EFFORT = 2 * 1024 * 1024  # of what is parsed at once
_DATA = b"data:"


class MessageBuffer:
    """Collects the text of one message, or of a list of them. Past a size, it keeps only outlines."""

    def __init__(self, read: Callable[[Any], None]) -> None:
        self._read = read
        self._text = bytearray()
        self._effort = 0
        self._outline: JsonOutline | None = None

    def add(self, data: bytes) -> None:
        self._text += data
        self._effort += effort_of(data)
        if self._effort > MAX_MESSAGE_EFFORT:
            self._outline = self._outline or JsonOutline(self._read)
            self._outline.feed(bytes(self._text))
            self._text.clear()

    def end(self) -> None:
        text, self._text, self._effort, self._outline = self._text, bytearray(), 0, None
        if not text:
            return
        try:
            content = json.loads(text.decode())
        except (ValueError, RecursionError):
            if text.strip() == DONE.encode():
                self._read(DONE)
            else:  # a list that was cut short, or an object on each line
                JsonOutline(self._read).feed(bytes(text))
            return
        for message in content if isinstance(content, list) else [content]:
            self._read(message)


class ReplyDecoder:
    """Reads server-sent events or JSON, plain or compressed with gzip or deflate."""

    def __init__(self, read: Callable[[Any], None], encoding: str = "") -> None:
        self._buffer = MessageBuffer(read)
        self._encoding = encoding.strip().lower().removeprefix("x-").removeprefix("identity")
        self.is_readable = self._encoding in ("", "gzip", "deflate")
        self._inflater: zlib._Decompress | None = None
        self._is_document: bool | None = None
        self._line = b""  # the start of the current line, enough to tell its field

    def reading(self, data: bytes) -> Reading:
        if not self.is_readable:
            return
        try:
            for piece in self._inflated(data) if self._encoding else [data]:
                self._feed_plain(piece)
                yield effort_of(piece)
        except zlib.error:
            self.is_readable = False

    def finish(self) -> None:
        self._buffer.end()

    def _inflated(self, data: bytes) -> Iterator[bytes]:
        while data:
            if not self._inflater or self._inflater.eof:  # gzip may have several members
                has_header = self._encoding == "gzip" or data[0] & 0x0F == zlib.DEFLATED
                self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS)
            yield from inflate(self._inflater, data)
            data = self._inflater.unused_data

    def _feed_plain(self, data: bytes) -> None:
        if self._is_document is None and data.strip():
            self._is_document = data.lstrip()[:1] in b"{["
        if self._is_document:
            self._buffer.add(data)
            return
        *lines, rest = data.split(b"\n")
        for line in lines:
            self._extend_line(line)
            if not self._line.startswith((_DATA, b":")):  # an event's data may take several lines
                self._buffer.end()
            self._line = b""
        self._extend_line(rest)

    def _extend_line(self, data: bytes) -> None:
        missing = len(_DATA) - len(self._line)
        self._line += data[:missing]
        if self._line == _DATA:
            self._buffer.add(data[missing:])


def inflate(inflater: "zlib._Decompress", data: bytes) -> Iterator[bytes]:
    """All that `data` inflates to, in small pieces."""
    while piece := inflater.decompress(data, CHUNK):
        yield piece
        if inflater.eof:
            return
        data = inflater.unconsumed_tail
