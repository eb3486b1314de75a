"""Bytes that wait for a descriptor. Those that it takes at once are never copied."""

import os

_MAX_VIEWS = 512  # a call takes 1,024


class WriteBuffer:
    def __init__(self) -> None:
        self._copied = bytearray()
        self._views: list[memoryview] = []
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def append_view(self, piece: memoryview) -> None:
        """It must not change until the next `write` or `copy_views`."""
        self._views.append(piece)
        self._size += len(piece)

    def write(self, descriptor: int) -> int:
        written = 0
        try:
            written = os.writev(descriptor, [self._copied, *self._views[:_MAX_VIEWS]])
        except BlockingIOError:
            pass
        finally:
            self.copy_views(written)
        return written

    def copy_views(self, skipped: int = 0) -> None:
        """Copy what was lent, but for the backlog's first bytes, which are dropped."""
        self._size -= skipped
        beyond = skipped - len(self._copied)
        del self._copied[:skipped]
        for piece in self._views:
            self._copied += piece[max(beyond, 0) :]
            beyond -= len(piece)
        self._views.clear()
