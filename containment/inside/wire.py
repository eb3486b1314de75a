"""The relay's frames: a kind, a stream's number, a length, and that many bytes. Neither side is trusted."""

import struct

MESSAGE = 1  # a JSON object; it belongs to no stream
DATA = 2
CREDIT = 3  # so many bytes of DATA were passed on, and as many more may be sent
END = 4  # no more DATA will come
STOP = 5  # no more DATA is wanted
ASK = 6  # for CREDIT, which is otherwise sent only after END

READY = "[relay ready]"  # written to the relay's own terminal, if it has one
CHUNK = 256 << 10  # the most DATA in one frame
COUNT = struct.Struct(">I")
_HEADER = struct.Struct(">BII")
_NEXT_HEADER = (0, 0, _HEADER.size)

Frame = tuple[int, int, memoryview]


class BadFrame(ConnectionError):
    pass


def header(kind: int, number: int, length: int) -> bytes:
    return _HEADER.pack(kind, number, length)


class FrameParser:
    """It refuses a bad frame by its header alone. DATA is given as it comes, in views of what was fed."""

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
