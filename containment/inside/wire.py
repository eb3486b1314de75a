"""The frames on the wire: a kind, a stream's number, a length, and the payload. Neither side is trusted."""

import struct

MESSAGE = 1  # one of `relay_messages`; it belongs to no stream
DATA = 2
CREDIT = 3  # this many bytes of DATA were passed on, and as many more may be sent
END = 4  # no more DATA will come
STOP = 5  # no more DATA is wanted
ASK = 6  # asks for CREDIT, which is otherwise sent only after END

READY = "[relay ready]"  # written to the relay's own terminal, if it has one
CHUNK = 256 << 10  # the most DATA in one frame
COUNT = struct.Struct(">I")
_HEADER = struct.Struct(">BII")
_NEXT_HEADER = (0, 0, _HEADER.size)

Frame = tuple[int, int, memoryview]


class BadFrame(ConnectionError):
    """The peer broke the framing or the flow control."""


def header(kind: int, number: int, length: int) -> bytes:
    return _HEADER.pack(kind, number, length)


class FrameParser:
    """Splits bytes into frames, and refuses a bad one by its header. DATA comes as views of what was fed."""

    def __init__(self, max_message: int) -> None:
        self._buffer = bytearray()
        self._kind, self._number, self._left = _NEXT_HEADER
        self._lengths = {
            MESSAGE: range(2, max_message + 1),
            DATA: range(1, CHUNK + 1),
            CREDIT: range(COUNT.size, COUNT.size + 1),
            END: range(1),
            STOP: range(1),
            ASK: range(1),
        }

    def feed(self, data: bytes | memoryview) -> list[Frame]:
        rest, frames = memoryview(data), []
        while rest or not self._left:
            piece, rest = rest[: self._left], rest[self._left :]
            self._left -= len(piece)
            if self._kind != DATA:
                self._buffer += piece
                if self._left:
                    break
                piece, self._buffer = memoryview(self._buffer), bytearray()
            if not self._kind:
                self._begin(*_HEADER.unpack(piece))
                continue
            frames.append((self._kind, self._number, piece))
            if not self._left:
                self._kind, self._number, self._left = _NEXT_HEADER
        return frames

    def _begin(self, kind: int, number: int, length: int) -> None:
        if length not in self._lengths.get(kind, ()):
            raise BadFrame(f"a frame of kind {kind} and length {length}")
        self._kind, self._number, self._left = kind, number, length
