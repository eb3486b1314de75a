"""Bytes that wait for a descriptor. Those that it takes at once are never copied."""

import os

_MOST_PIECES = 512  # a call takes 1,024


class Backlog:
    def __init__(self) -> None:
        self._kept = bytearray()
        self._lent: list[memoryview] = []
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def lend(self, piece: memoryview) -> None:
        """It must not change until the next `write` or `keep`."""
        self._lent.append(piece)
        self._size += len(piece)

    def write(self, descriptor: int) -> int:
        written = 0
        try:
            written = os.writev(descriptor, [self._kept, *self._lent[:_MOST_PIECES]])
        except BlockingIOError:
            pass
        finally:
            self.keep(written)
        return written

    def keep(self, skipped: int = 0) -> None:
        """Copy what was lent, but for the backlog's first bytes, which are dropped."""
        self._size -= skipped
        beyond = skipped - len(self._kept)
        del self._kept[:skipped]
        for piece in self._lent:
            self._kept += piece[max(beyond, 0) :]
            beyond -= len(piece)
        self._lent.clear()
