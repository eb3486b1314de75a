"""Non-blocking reads and writes of a PTY or a socket, on the event loop."""

import asyncio
import contextlib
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
        self,
        descriptor: int,
        received: Callable[[bytes], None],
        paused: Callable[[int], None],
        max_backlog: int = _MAX_BACKLOG,
    ) -> None:
        """`received` gets the bytes. After each burst of reads, `paused` gets their number."""
        os.set_blocking(descriptor, False)
        self.descriptor, self._received, self._paused = descriptor, received, paused
        self._loop = asyncio.get_running_loop()
        self._backlog, self._max_backlog = bytearray(), max_backlog
        self.ended = False
        self._on_drain: list[Callable[[], None]] = []

    @property
    def backlog(self) -> int:
        return len(self._backlog)

    def start(self) -> None:
        self._loop.add_reader(self.descriptor, self._read)

    def send(self, data: bytes) -> None:
        """Queue input. It is dropped if the backlog is full, as when a program never reads its replies."""
        if self.ended or len(self._backlog) + len(data) > self._max_backlog:
            return
        waiting = bool(self._backlog)
        self._backlog += data
        if not waiting and not self._write():
            self._loop.add_writer(self.descriptor, self._write_more)

    def when_drained(self, callback: Callable[[], None]) -> None:
        """Call back once there is no backlog, or the stream has ended."""
        self._on_drain.append(callback) if self._backlog else callback()

    def _drained(self) -> None:
        callbacks, self._on_drain = self._on_drain, []
        for callback in callbacks:
            self.when_drained(callback)  # the one before may have sent more

    async def drain(self, timeout: float) -> bool:
        """Wait until the backlog has been written, or the stream has ended. False after the timeout."""
        if self._backlog:
            done = asyncio.Event()
            self.when_drained(done.set)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), timeout)
        return not self._backlog

    def finish(self) -> None:
        """Read the program's last output, and stop."""
        deadline = time.monotonic() + 1  # something that it left behind may write for ever
        while not self.ended and self._read_once() and time.monotonic() < deadline:
            pass
        self.close()

    def close(self) -> None:
        """Stop reading and writing. The descriptor stays open."""
        if not self.ended:
            self.ended = True
            self._loop.remove_reader(self.descriptor)
            self._loop.remove_writer(self.descriptor)
            self._backlog.clear()
            self._drained()

    def _write(self) -> bool:
        try:
            del self._backlog[: os.write(self.descriptor, self._backlog)]
        except BlockingIOError:
            pass
        except OSError:
            self._backlog.clear()
        return not self._backlog

    def _write_more(self) -> None:
        if self._write():
            self._loop.remove_writer(self.descriptor)
            self._drained()

    def _read_once(self) -> int:
        try:
            data = os.read(self.descriptor, _READ_SIZE)
        except BlockingIOError:
            return 0
        except OSError:
            data = b""
        if data:
            self._received(data)
        else:
            self.close()
        return len(data)

    def _read(self) -> None:
        deadline, total = time.monotonic() + _READ_SECONDS, 0
        while size := self._read_once():
            total += size
            if size < _FULL_READ or time.monotonic() > deadline:
                break
        self._paused(total)
