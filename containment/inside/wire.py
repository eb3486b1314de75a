"""The relay's frames: a kind, a stream's number, a length, and that many bytes. Neither side is trusted."""

import struct

MESSAGE = 1  # a JSON object; it belongs to no stream
DATA = 2
CREDIT = 3  # so many bytes of DATA were passed on, and as many more may be sent
END = 4  # no more DATA will come
STOP = 5  # no more DATA is wanted

READY = "[relay ready]"  # written to the relay's own terminal, if it has one
CHUNK = 256 << 10  # the most DATA in one frame
COUNT = struct.Struct(">I")
_HEADER = struct.Struct(">BII")

Frame = tuple[int, int, bytearray]


class BadFrame(ConnectionError):
    pass


def header(kind: int, number: int, length: int) -> bytes:
    return _HEADER.pack(kind, number, length)


class Parser:
    """It never holds more than one unfinished frame, and refuses a bad one by its header alone."""

    def __init__(self, longest_message: int) -> None:
        self._buffer = bytearray()
        self._lengths = {
            MESSAGE: range(2, longest_message + 1),
            DATA: range(1, CHUNK + 1),
            CREDIT: range(COUNT.size, COUNT.size + 1),
            END: range(1),
            STOP: range(1),
        }

    def feed(self, data: bytes) -> list[Frame]:
        buffer, frames = self._buffer, []
        buffer += data
        while len(buffer) >= _HEADER.size:
            kind, number, length = _HEADER.unpack_from(buffer)
            if length not in self._lengths.get(kind, ()):
                raise BadFrame(f"a frame of kind {kind} and length {length}")
            if len(buffer) < (end := _HEADER.size + length):
                break
            frames.append((kind, number, buffer[_HEADER.size : end]))
            del buffer[:end]
        return frames
