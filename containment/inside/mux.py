"""Multiplexes many streams over the wire. The host and the relay each run this, on their own event loop.

A stream joins a descriptor here to one at the other end. Each direction has a window of bytes that may be
under way, so the wire is always read, and a stream that nobody reads holds up no other.
"""

import contextlib
import os
import socket
import stat
from collections.abc import Callable
from typing import Protocol

from . import wire
from .messages import Message, Schema
from .write_buffer import WriteBuffer

Unwrap = Callable[[memoryview], bytes | memoryview]


class EventLoop(Protocol):
    def add_reader(self, descriptor: int, callback: Callable[[], None], /) -> object: ...
    def add_writer(self, descriptor: int, callback: Callable[[], None], /) -> object: ...
    def remove_reader(self, descriptor: int, /) -> object: ...
    def remove_writer(self, descriptor: int, /) -> object: ...


class MuxOwner(Protocol):
    """Takes the messages that a `Mux` receives, and is told when the wire ends."""

    def received(self, message: Message) -> None: ...
    def lost(self, error: OSError | None) -> None: ...


class FlowWindow:
    """Limits the bytes under way, per stream and in all, so that stalled streams cannot fill memory."""

    def __init__(self, each: int, shared: int) -> None:
        self.each, self.shared = each, shared

    def share(self, streams: int) -> int:
        return min(self.each, self.shared // streams)


OUTWARD = FlowWindow(512 << 10, 16 << 20)  # small, since Ctrl+C waits behind a terminal's output
INWARD = FlowWindow(4 << 20, 32 << 20)  # large, so that a download keeps every stage of an engine busy
MAX_STREAMS = 1024
MAX_BUFFERED = 80 << 20  # by the host: more than the shares of all outward streams add up to
_WORTH_ANOTHER_READ, _BATCH = 32 << 10, 1 << 20
_BUSY = 128 << 10  # with this much waiting for the wire, streams are not read: a keystroke queues behind it
_MAX_OUTGOING = 32 << 20  # with this much, the other side has stopped reading
_MAX_PIPE_SIZE = 1 << 20


class MuxStream:
    """One stream. It owns its descriptor, and closes it once both directions have ended and are delivered."""

    def __init__(self, mux: "Mux", number: int, descriptor: int, reads: bool, writes: bool) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self._mux, self._loop, self._number = mux, mux.loop, number
        self._reads, self._writes = reads, writes
        self._sent = self._asked = self._credited = self._owed = 0
        self._pending = WriteBuffer()
        self._is_ending = self._was_asked = self._is_watched = self._is_blocked = False
        self._waiter: tuple[int, Callable[[], None]] | None = None
        self.write_filter: Callable[[bytes], bytes] | None = None  # removes bytes before they are written
        self.resume()

    def take(self, kind: int, payload: memoryview) -> None:
        if kind == wire.DATA and self._writes:
            uncredited = self._owed + len(self._pending) + len(payload)
            if self._is_ending or uncredited > self._mux.receiving.each:
                raise wire.BadFrame("more data than was allowed")
            kept = memoryview(self.write_filter(bytes(payload))) if self.write_filter else payload
            self._pending.append_view(kept)
            self._owed += len(payload) - len(kept)
        elif kind == wire.CREDIT:
            self._credited += wire.COUNT.unpack(payload)[0]
            if self._credited > self._sent:
                raise wire.BadFrame("credit for data that was not sent")
        elif kind == wire.ASK:
            self._was_asked = True
        elif kind == wire.END:
            self._is_ending = True
        elif kind == wire.STOP:
            self._reads, self._credited = False, self._sent

    def advance(self) -> None:
        """Act on the frames that `take` has recorded."""
        if self._writes and not self._is_blocked:
            self._write()
        self._pending.copy_views()
        if self._waiter:
            self._read()
        self.resume()

    def when_delivered(self, callback: Callable[[], None]) -> None:
        """Call back once all that can be read now has been written on the other side, or is not wanted."""
        self._waiter = (self._sent + _MAX_PIPE_SIZE, callback)
        self._read()

    def resume(self) -> None:
        if self.descriptor < 0:
            return
        if self._reads and self._sent - self._asked > (0 if self._waiter else self._window() // 4):
            self._asked = self._sent
            self._mux.queue(wire.ASK, self._number)
        self._watch(self._reads and self._room() > 0)
        if not (self._reads or self._writes) and self._credited == self._sent:
            self.close()

    def close(self) -> None:
        if self.descriptor >= 0:
            self._watch(False)
            self._block(False)
            os.close(self.descriptor)
            self.descriptor, self._reads, self._writes = -1, False, False
            del self._mux.streams[self._number]
            self._notify()

    @property
    def buffered(self) -> int:
        return len(self._pending)

    def _window(self) -> int:
        return self._mux.sending.share(len(self._mux.streams) or 1)

    def _room(self) -> int:
        return self._window() - (self._sent - self._credited)

    def _read(self) -> None:
        is_drained = not self._reads
        if self._reads and self._room() > 0:
            try:
                data = os.read(self.descriptor, min(self._room(), wire.CHUNK))
            except BlockingIOError:
                is_drained = True
            except OSError:  # a reset, or a terminal that nobody holds any more
                is_drained = self._end_reading()
            else:
                self._sent += len(data)
                is_drained = not data and self._end_reading()
                if data:
                    self._mux.queue(wire.DATA, self._number, data)
        if self._waiter:
            if is_drained:
                self._waiter = (min(self._waiter[0], self._sent), self._waiter[1])
            if self._credited >= self._waiter[0]:
                self._notify()
        self.resume()

    def _end_reading(self) -> bool:
        self._reads = False
        self._mux.queue(wire.END, self._number)
        return True

    def _notify(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter:
            waiter[1]()

    def _write(self) -> None:
        try:
            if self._pending:
                self._owed += self._pending.write(self.descriptor)
        except OSError:
            self._writes, self._owed = False, 0
            self._pending = WriteBuffer()
            self._mux.queue(wire.STOP, self._number)
        if self._owed and (self._was_asked or self._is_ending):
            self._mux.queue(wire.CREDIT, self._number, wire.COUNT.pack(self._owed))
            self._owed = 0
        self._was_asked &= bool(self._pending)
        self._block(bool(self._pending))
        if self._is_ending and self._writes and not self._pending:
            self._end_writing()

    def _end_writing(self) -> None:
        self._writes = False
        if stat.S_ISSOCK(os.fstat(self.descriptor).st_mode):
            with contextlib.suppress(OSError), socket.socket(fileno=os.dup(self.descriptor)) as same:
                same.shutdown(socket.SHUT_WR)
        elif self._reads:  # a terminal cannot be half closed, so it is hung up
            self._end_reading()

    def _on_readable(self) -> None:
        if self._mux.is_busy:
            self._watch(False)
            self._mux.parked[self.resume] = None
        else:
            self._read()
            self._mux.flush()

    def _on_writable(self) -> None:
        self._write()
        self.resume()
        self._mux.flush()

    def _watch(self, wanted: bool) -> None:
        if wanted and not self._is_watched:
            self._loop.add_reader(self.descriptor, self._on_readable)
        elif self._is_watched and not wanted:
            self._loop.remove_reader(self.descriptor)
        self._is_watched = wanted

    def _block(self, wanted: bool) -> None:
        if wanted and not self._is_blocked:
            self._loop.add_writer(self.descriptor, self._on_writable)
        elif self._is_blocked and not wanted:
            self._loop.remove_writer(self.descriptor)
        self._is_blocked = wanted


class Mux:
    """One end of the wire. Its source and sink, which may be one descriptor, stay the caller's to close.

    `windows` are for sending and receiving. `unwrap` strips any framing that a container engine adds.
    Without `descriptors`, it waits for a subclass to attach some.
    """

    def __init__(
        self,
        loop: EventLoop,
        descriptors: tuple[int, int] | None,
        owner: MuxOwner,
        schema: Schema,
        max_message: int,
        windows: tuple[FlowWindow, FlowWindow],
        unwrap: Unwrap = memoryview,
    ) -> None:
        self.loop = loop
        self.sending, self.receiving = windows
        self.streams: dict[int, MuxStream] = {}
        self.parked: dict[Callable[[], None], None] = {}  # readers paused by a busy wire, oldest first
        self.max_buffered = 0  # of what was received; 0 is no limit
        self.ends_in_zero = False  # for an engine that holds back what may begin its detach keys
        self.is_open = True
        self.is_attached = False
        self._owner, self._schema = owner, schema
        # Once glibc has freed so large a block, it reuses smaller ones instead of mapping each anew.
        bytes(4 * INWARD.each)  # saves 15% of the CPU time of a download through Docker
        self._parser = wire.FrameParser(max_message)
        self._incoming = memoryview(bytearray(_BATCH))
        self._outgoing = bytearray()
        self._is_blocked = False
        if descriptors:
            self._attach(descriptors, unwrap)

    def _attach(self, descriptors: tuple[int, int], unwrap: Unwrap) -> None:
        (self._source, self._sink), self._unwrap = descriptors, unwrap
        for descriptor in descriptors:
            os.set_blocking(descriptor, False)
        self.loop.add_reader(self._source, self._on_readable)
        self.is_attached = True

    def _detach(self) -> None:
        if self.is_attached:
            self.is_attached = self._is_blocked = False
            self._outgoing.clear()
            self.loop.remove_reader(self._source)
            self.loop.remove_writer(self._sink)

    @property
    def is_busy(self) -> bool:
        return len(self._outgoing) > _BUSY

    @property
    def is_full(self) -> bool:
        return len(self.streams) >= MAX_STREAMS

    def join(self, number: int, descriptor: int, *, reads: bool = True, writes: bool = True) -> MuxStream:
        self.streams[number] = MuxStream(self, number, descriptor, reads, writes)
        return self.streams[number]

    def refuse(self, number: int) -> None:
        """End a stream that the other side has joined and this one will not."""
        self.queue(wire.END, number)
        self.queue(wire.STOP, number)

    def send(self, message: Message) -> None:
        self.queue(wire.MESSAGE, 0, self._schema.encode(message))
        self.flush()

    def queue(self, kind: int, number: int, payload: bytes = b"") -> None:
        if self.is_open:
            self._outgoing += wire.header(kind, number, len(payload))
            self._outgoing += payload

    def flush(self) -> None:
        if self.ends_in_zero and any(self._outgoing[-1:]):
            self.queue(wire.END, 0)  # there is no such stream
        if len(self._outgoing) > _MAX_OUTGOING:
            self.close(wire.BadFrame("the other side has stopped reading"))
        elif self._outgoing and not self._is_blocked:
            self._write()

    def close(self, error: OSError | None = None) -> None:
        if self.is_open:
            self.is_open = False
            self._detach()
            for stream in list(self.streams.values()):
                stream.close()
            self._owner.lost(error)

    def feed(self, data: bytes | memoryview) -> None:
        touched = {}
        for kind, number, payload in self._parser.feed(data):
            if not self.is_open:
                return
            if kind == wire.MESSAGE:
                self._take_message(self._schema.decode(bytes(payload)))
            elif stream := self.streams.get(number):  # frames may cross the end of their stream
                stream.take(kind, payload)
                touched[number] = stream
        for stream in touched.values():
            stream.advance()
        has_grown = self.max_buffered and any(stream.buffered for stream in touched.values())
        if has_grown and sum(stream.buffered for stream in self.streams.values()) > self.max_buffered:
            raise wire.BadFrame("more data than was allowed")
        self.flush()

    def _take_message(self, message: Message) -> None:
        self._owner.received(message)

    def _on_write_error(self) -> None:
        self._outgoing.clear()  # the other side has gone; what it sent is still to be read

    def _on_readable(self) -> None:
        try:
            if batch := self._read_batch():
                self.feed(self._unwrap(batch))
            elif batch is not None:
                self.close()
        except OSError as error:
            self.close(error)
        except Exception:  # frames are lost, and the next read would overwrite the streams' views
            self.close()
            raise

    def _read_batch(self) -> memoryview | None:
        """Read all that waits, since an engine's pipe is small and gVisor's calls are slow. Empty at EOF."""
        try:
            size = last = os.readv(self._source, [self._incoming])
        except BlockingIOError:
            return None
        with contextlib.suppress(OSError):  # what was read counts, and the wire is still watched
            while last >= _WORTH_ANOTHER_READ and size < _BATCH:
                size += (last := os.readv(self._source, [self._incoming[size:]]))
        return self._incoming[:size]

    def _write(self) -> None:
        try:
            del self._outgoing[: os.write(self._sink, self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._on_write_error()
        if not self.is_busy:
            parked, self.parked = self.parked, {}
            for resume in parked:
                resume()  # which may queue a frame
        if self._outgoing and not self._is_blocked:
            self.loop.add_writer(self._sink, self._write)
        elif self._is_blocked and not self._outgoing:
            self.loop.remove_writer(self._sink)
        self._is_blocked = bool(self._outgoing)
