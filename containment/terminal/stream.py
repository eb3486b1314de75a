"""Non-blocking reads and writes of the program's PTY, on the event loop."""

import asyncio
import os
import time
from collections.abc import Callable

from containment.terminal.tokenizer import MAX_PASTE_BYTES

_READ_SECONDS = 0.004  # seconds of reading before the keyboard gets its turn
_READ_SIZE = 16384
_FULL_READ = 1024  # a shorter read has most likely taken all there was
_MAX_BACKLOG = MAX_PASTE_BYTES + (1 << 20)


class PtyStream:
    def __init__(
        self, descriptor: int, received: Callable[[bytes], None], paused: Callable[[int], None]
    ) -> None:
        """`received` gets the bytes. After each burst of reads, `paused` gets their number."""
        os.set_blocking(descriptor, False)
        self._descriptor, self._received, self._paused = descriptor, received, paused
        self._loop = asyncio.get_running_loop()
        self._backlog = bytearray()
        self.ended = False

    def start(self) -> None:
        self._loop.add_reader(self._descriptor, self._read)

    def send(self, data: bytes) -> None:
        """Queue input. It is dropped if the backlog is full, as when a program never reads its replies."""
        if self.ended or len(self._backlog) + len(data) > _MAX_BACKLOG:
            return
        waiting = bool(self._backlog)
        self._backlog += data
        if not waiting and not self._write():
            self._loop.add_writer(self._descriptor, self._write_more)

    def finish(self) -> None:
        """Read the program's last output, and stop."""
        deadline = time.monotonic() + 1  # something that it left behind may write for ever
        while not self.ended and self._read_once() and time.monotonic() < deadline:
            pass
        self._end()

    def _end(self) -> None:
        self.ended = True
        self._loop.remove_reader(self._descriptor)
        self._loop.remove_writer(self._descriptor)

    def _write(self) -> bool:
        try:
            del self._backlog[: os.write(self._descriptor, self._backlog)]
        except BlockingIOError:
            pass
        except OSError:
            self._backlog.clear()
        return not self._backlog

    def _write_more(self) -> None:
        if self._write():
            self._loop.remove_writer(self._descriptor)

    def _read_once(self) -> int:
        try:
            data = os.read(self._descriptor, _READ_SIZE)
        except BlockingIOError:
            return 0
        except OSError:
            data = b""
        if data:
            self._received(data)
        else:
            self._end()
        return len(data)

    def _read(self) -> None:
        deadline, total = time.monotonic() + _READ_SECONDS, 0
        while size := self._read_once():
            total += size
            if size < _FULL_READ or time.monotonic() > deadline:
                break
        self._paused(total)
