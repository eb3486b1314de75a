"""Flow control, with the test on the wire's other end."""

import contextlib
import os
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from containment.inside import wire
from containment.inside.loop import EpollLoop
from containment.inside.messages import Message, Schema
from containment.inside.mux import FlowWindow, Mux
from containment.inside.write_buffer import WriteBuffer
from tests.containers.hostile import frame, message

WINDOW = FlowWindow(4000, 4000)


class Note(Message, method="note"):
    text: str


SCHEMA = Schema(1, Note)


class Side:
    def __init__(self, stack):
        self._stack, self._loop, self._parser = stack, EpollLoop(), wire.FrameParser(1 << 21)
        self.wire, ours = map(stack.enter_context, socket.socketpair())
        self.wire.setblocking(False)
        self.mux = Mux(self._loop, (ours.fileno(), ours.fileno()), self, SCHEMA, 1000, (WINDOW, WINDOW))
        stack.callback(self.mux.close)
        self._loop.add_writer(stack.enter_context(socket.socket()).fileno(), tuple)  # so that no turn waits

    def received(self, message):
        raise {"bug": KeyError, "again": BlockingIOError}[message.text]

    def lost(self, error):
        self.error = error

    def join(self, number):
        theirs, ours = socket.socketpair()
        self.mux.join(number, ours.detach())
        return self._stack.enter_context(theirs)

    def settle(self):
        for _ in range(3):
            self._loop.run_once()

    def said(self):
        """All frames but messages, until there are no more."""
        frames = []
        with contextlib.suppress(BlockingIOError):
            while True:
                self.settle()
                frames += self._parser.feed(self.wire.recv(1 << 20))
        return [(kind, bytes(payload)) for kind, _, payload in frames if kind != wire.MESSAGE]


@pytest.fixture
def side():
    with contextlib.ExitStack() as stack:
        yield Side(stack)


def test_credit_is_given_only_when_it_is_asked_for(side):
    stream = side.join(1)
    for _ in range(2):
        side.wire.send(frame(wire.DATA, 1, b"key"))
        assert (side.said(), stream.recv(9)) == ([], b"key")
        side.wire.send(frame(wire.ASK, 1) * 3)
        assert side.said() == [(wire.CREDIT, wire.COUNT.pack(3))]


def test_credit_is_asked_for_long_before_the_window_is_full(side):
    stream = side.join(1)
    stream.send(quarter := bytes(WINDOW.each // 4))
    assert side.said() == [(wire.DATA, quarter)]
    stream.send(b"x")
    assert side.said() == [(wire.DATA, b"x"), (wire.ASK, b"")]


@pytest.mark.parametrize("is_wire_busy", [False, True])
def test_a_stream_whose_window_shrinks_goes_on(side, is_wire_busy):
    stream = side.join(1)
    stream.send(quarter := bytes(WINDOW.each // 4))
    side.said()
    stream.send(b"more")
    if is_wire_busy:
        side.mux.send(Note("x" * (1 << 20)))
        side.settle()
        assert side.mux.parked
    for number in range(2, 9):
        side.join(number)
    assert side.said() == [(wire.ASK, b"")]
    side.wire.send(frame(wire.CREDIT, 1, wire.COUNT.pack(len(quarter))))
    assert side.said() == [(wire.DATA, b"more")]


@pytest.mark.parametrize("asks", [True, False])
def test_a_window_holds_even_where_all_is_read_at_once(side, asks):
    stream = side.join(1)
    for _ in range(2):
        side.wire.send(frame(wire.DATA, 1, bytes(WINDOW.each)) + frame(wire.ASK, 1) * asks)
        side.settle()
    assert side.mux.is_open == asks
    assert asks or isinstance(side.error, wire.BadFrame)
    assert len(stream.recv(9999)) == WINDOW.each * (1 + asks)


@pytest.mark.parametrize("fault", ["bug", "again"])
def test_a_fault_amid_a_batch_ends_the_wire_and_garbles_no_stream(side, fault):
    stream = side.join(1)
    side.wire.send(frame(wire.DATA, 1, b"mine") + message("note", v=1, text=fault))
    with contextlib.suppress(KeyError):
        side.settle()
    side.wire.send(frame(wire.DATA, 9, b"other") + frame(wire.DATA, 1, b"!"))
    side.settle()
    assert (stream.recv(99), side.mux.is_open) == (b"", False)


def test_more_pieces_than_one_call_takes_all_arrive(side):
    stream, payload = side.join(1), os.urandom(3000)
    side.wire.send(b"".join(frame(wire.DATA, 1, bytes([byte])) for byte in payload))
    side.settle()
    assert stream.recv(4000) == payload


def test_what_waits_for_a_stalled_reader_outlasts_later_reads_of_the_wire(side):
    stream = side.join(1)
    filled = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            filled += os.write(side.mux.streams[1].descriptor, bytes(4096))
    for word in (b"one", b"two", b"six"):
        side.wire.send(frame(wire.DATA, 1, word))
        side.settle()
    stream.recv(filled, socket.MSG_WAITALL)
    side.settle()
    assert stream.recv(99) == b"onetwosix"


@given(
    st.lists(st.tuples(st.lists(st.integers(0, 50_000), max_size=4), st.booleans(), st.integers(0, 50_000)))
)
def test_a_backlog_keeps_what_a_slow_reader_has_not_taken(steps):
    backlog, sent, received = WriteBuffer(), b"", b""
    source, sink = os.pipe2(os.O_NONBLOCK)
    with open(source, "rb", 0) as reader, open(sink, "wb", 0):
        for sizes, writes, wanted in steps:
            pieces = [bytearray(os.urandom(size)) for size in sizes]
            for piece in pieces:
                backlog.append_view(memoryview(piece))
                sent += piece
            backlog.write(sink) if writes else backlog.copy_views()
            for piece in pieces:
                piece[:] = bytes(len(piece))
            received += reader.read(wanted) or b""
        while backlog:
            backlog.write(sink)
            received += reader.read() or b""
        assert received + (reader.read() or b"") == sent
