"""Reads the messages in one direction of a WebSocket (RFC 6455), compressed ones too (RFC 7692)."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from containment.gateway.metering.replies import inflate

TEXT, CLOSE = 0x1, 0x8
_FINAL, _COMPRESSED, _CONTROL, _MASKED = 0x80, 0x40, 0x08, 0x80
_LENGTH_BYTES = {126: 2, 127: 8}
_DEFLATE_TAIL = b"\0\0\xff\xff"  # senders leave it off each message


class FramePiece(NamedTuple):
    raw: bytes = b""  # as it was sent
    content: bytes = b""  # of a text or binary message
    ends_message: bool = False


class FrameReader:
    """It holds no more than a frame's head. Damaged compressed data raises `zlib.error`."""

    def __init__(self) -> None:
        self.is_in_message = False
        self._head = b""
        self._left: int | None = None  # of the frame's payload; None while its head is read
        self._mask = b""
        self._is_compressed = False
        # One that keeps its window also reads a sender that does not, so the handshake need not be read.
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)

    @property
    def is_between_messages(self) -> bool:
        return not (self.is_in_message or self._head)

    def feed(self, data: bytes) -> Iterator[FramePiece]:
        at = 0
        while at < len(data):
            size = self._head_size() - len(self._head) if self._left is None else self._left
            raw = data[at : at + size]
            at += len(raw)
            if self._left is None:
                self._extend_head(raw)
            else:
                self._left -= len(raw)
                yield from self._content(raw)
            yield FramePiece(raw)
            if self._left == 0:
                yield from self._end_frame()

    def _head_size(self) -> int:
        if len(self._head) < 2:
            return 2
        return 2 + _LENGTH_BYTES.get(self._head[1] & ~_MASKED, 0) + (4 if self._head[1] & _MASKED else 0)

    def _extend_head(self, raw: bytes) -> None:
        head = self._head = self._head + raw
        if len(head) < self._head_size():
            return
        length = head[1] & ~_MASKED
        self._left = (
            int.from_bytes(head[2 : 2 + _LENGTH_BYTES[length]]) if length in _LENGTH_BYTES else length
        )
        self._mask = head[-4:] if head[1] & _MASKED else b""
        if not head[0] & _CONTROL and not self.is_in_message:
            self.is_in_message, self._is_compressed = True, bool(head[0] & _COMPRESSED)

    def _content(self, payload: bytes) -> Iterator[FramePiece]:
        if self._head[0] & _CONTROL:
            return
        if mask := self._mask:
            size = len(payload)
            payload = (int.from_bytes(payload) ^ int.from_bytes((mask * (size // 4 + 1))[:size])).to_bytes(
                size
            )
            self._mask = mask[size % 4 :] + mask[: size % 4]
        yield from self._inflated(payload) if self._is_compressed else [FramePiece(content=payload)]

    def _inflated(self, payload: bytes) -> Iterator[FramePiece]:
        if not self._inflater.eof:
            yield from (FramePiece(content=piece) for piece in inflate(self._inflater, payload))

    def _end_frame(self) -> Iterator[FramePiece]:
        first, self._head, self._left = self._head[0], b"", None
        if first & _FINAL and not first & _CONTROL:
            if self._is_compressed:
                yield from self._inflated(_DEFLATE_TAIL)
            if self._inflater.eof:
                self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            self.is_in_message = False
            yield FramePiece(ends_message=True)


def server_frame(opcode: int, payload: bytes) -> bytes:
    """A whole message of under 64 KiB, as a server sends it."""
    length = bytes([len(payload)]) if len(payload) < 126 else b"\x7e" + len(payload).to_bytes(2)
    return bytes([_FINAL | opcode]) + length + payload
