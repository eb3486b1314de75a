"""A wire that outlives the connections that carry it.

Each end counts the bytes that it has received, and keeps those that it has sent until they are acknowledged.
On a new connection both say their counts, and each sends the rest again. A cut may fall within a frame.
"""

import collections
from collections.abc import Callable
from typing import Any

from . import wire
from .messages import Message
from .mux import Mux, Unwrap
from .relay_messages import Acknowledge

TICK = 1.0  # seconds
SILENT_TICKS = 10  # Ticks are counted, not seconds, so that a machine's own stall is no silence.
_HEARTBEAT_TICKS = 3
_ACKNOWLEDGE_EVERY = 512 << 10
_BUSY = 8 << 20  # with this much unacknowledged, streams are not read
_MAX_UNACKNOWLEDGED = 40 << 20
_SMALL = 4 << 10


class ResumableMux(Mux):
    """Its owner calls `resume` with each connection, and `tick` every TICK. `on_cut` is told of each loss."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.on_cut: Callable[[], object] = tuple
        self.received = 0
        self._reported = 0  # the last count that the other end was sent
        self._queued = self.acknowledged = 0
        # What is queued and not yet acknowledged. A large payload is kept as it came, to save a copy.
        self._kept: collections.deque[bytearray | memoryview] = collections.deque()
        self._ticks = self._silent_ticks = 0

    @property
    def is_busy(self) -> bool:
        return not self.is_attached or super().is_busy or self._queued - self.acknowledged > _BUSY

    def resume(self, descriptors: tuple[int, int], count: int, unwrap: Unwrap = memoryview) -> None:
        """Go on over a new connection. The other end has received `count` bytes."""
        if count < self.acknowledged:
            raise wire.BadFrame("an acknowledgement was taken back")
        self._forget(count)
        self._attach(descriptors, unwrap)
        self._outgoing = bytearray().join(self._kept)
        self._silent_ticks = 0
        self._write()

    def cut(self) -> None:
        if self.is_attached:
            self._detach()
            self.on_cut()

    def tick(self) -> None:
        self._ticks += 1
        self._silent_ticks += 1
        if self._silent_ticks > SILENT_TICKS:
            self.cut()
        elif self.is_attached and self._ticks % _HEARTBEAT_TICKS == 0:
            self._acknowledge()

    def queue(self, kind: int, number: int, payload: bytes = b"") -> None:
        if self.is_attached:
            super().queue(kind, number, payload)
        if self.is_open:
            self._keep(wire.header(kind, number, len(payload)))
            self._keep(payload)

    def flush(self) -> None:
        if self._queued - self.acknowledged > _MAX_UNACKNOWLEDGED:
            self.close(wire.BadFrame("the other side has stopped acknowledging"))
        super().flush()

    def feed(self, data: bytes | memoryview) -> None:
        self.received += len(data)
        self._silent_ticks = 0
        super().feed(data)
        if self.received - self._reported >= _ACKNOWLEDGE_EVERY:
            self._acknowledge()

    def _acknowledge(self) -> None:
        self._reported = self.received
        self.send(Acknowledge(self.received))

    def _keep(self, data: bytes) -> None:
        self._queued += len(data)
        if len(data) > _SMALL:
            self._kept.append(memoryview(data))
        elif self._kept and isinstance(last := self._kept[-1], bytearray) and len(last) < _SMALL:
            last += data
        else:
            self._kept.append(bytearray(data))

    def _forget(self, count: int) -> None:
        if count > self._queued - len(self._outgoing):
            raise wire.BadFrame("an acknowledgement of data that was not sent")
        while self.acknowledged < count:
            piece = self._kept.popleft()
            size = min(len(piece), count - self.acknowledged)
            self.acknowledged += size
            if size < len(piece):
                self._kept.appendleft(piece[size:])

    def _take_message(self, message: Message) -> None:
        if not isinstance(message, Acknowledge):
            super()._take_message(message)
            return
        self._forget(message.count)
        if self.parked and not self.is_busy:
            self._write()

    def _on_write_error(self) -> None:
        self.cut()

    def _read_batch(self) -> memoryview | None:
        try:
            batch = super()._read_batch()
        except OSError:
            batch = memoryview(b"")
        if batch is not None and not batch:
            self.cut()
        return batch or None
