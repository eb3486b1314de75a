"""What the host makes of a relay that does not keep to the protocol."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from containment.inside import wire
from containment.inside.mux import MAX_BUFFERED, MAX_STREAMS, OUTWARD
from containment.sandbox.containers.attached import OutputSplitter
from tests.containers.hostile import GOOD, LISTENER, arrival, frame, hear, message

BAD = {
    "unknown kind": frame(9, 0),
    "huge message": wire.header(wire.MESSAGE, 0, 1 << 31),
    "huge data": wire.header(wire.DATA, 2, wire.CHUNK + 1),
    "a question with a body": frame(wire.ASK, 2, b"x"),
    "short credit": frame(wire.CREDIT, 2, b"x"),
    "not JSON": frame(wire.MESSAGE, 0, b"\xff\xfe{"),
    "not an object": frame(wire.MESSAGE, 0, b"[]"),
    "deep": frame(wire.MESSAGE, 0, b"[" * 16000),
    "unknown message": message("hello"),
    "other version": message("ready", v=1),
    "a request of the host's": message("signal", command=1, number=9),
    "answer to nothing": message("reply", id=99, errno=0),
    "unhashable id": message("reply", id=[], errno=0),
    "status out of range": message("exited", id=1, status=-1),
    "status of another type": message("exited", id=1, status=True),
    "the host's number": arrival(1),
    "a number twice": arrival(2) + arrival(2),
    "a number too large to frame": arrival(1 << 32),
    "markup for an address": arrival(2, address="\x1b[2J"),
    "past the window": arrival(2) + frame(wire.DATA, 2, bytes(wire.CHUNK)) * (OUTWARD.each // wire.CHUNK + 4),
    "data after the end": arrival(2) + frame(wire.END, 2) + frame(wire.DATA, 2, b"x"),
    "credit for nothing": arrival(2) + frame(wire.CREDIT, 2, wire.COUNT.pack(1)),
    "an address of no family": arrival(2, address="AQID"),
    "a port out of range": arrival(2, peer_port=1 << 16),
    "query not base64": message("dns", packet="!!", client=["127.0.0.1", 9]),
}


def test_a_good_conversation_is_heard():
    heard = hear(GOOD)
    assert (heard.error, heard.received, heard.queries, heard.status) == (None, [b"hello"], [b"\x01"], 3)


@pytest.mark.parametrize("name", BAD)
def test_a_bad_frame_ends_the_sandbox_and_says_so(name):
    heard = hear(BAD[name])
    assert heard.error
    assert "broke the protocol" in heard.status.cause


def test_connections_count_only_for_a_port_that_is_open():
    heard = hear(arrival(2, listener=LISTENER + 2) + frame(wire.DATA, 2, b"x") + arrival(4))
    assert (heard.error, heard.received) == (None, [b""])


def test_connections_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr("containment.inside.mux.MAX_STREAMS", limit := MAX_STREAMS // 32)
    heard = hear(b"".join(arrival(2 * n + 2) for n in range(3 * limit)))
    assert (heard.error, len(heard.received)) == (None, limit - 3)  # the command has three


@pytest.mark.parametrize(("streams", "is_too_much"), [(1, False), (8, True)])
def test_what_all_stalled_streams_hold_together_is_bounded(monkeypatch, streams, is_too_much):
    monkeypatch.setattr("containment.sandbox.relay.connection.MAX_BUFFERED", OUTWARD.each)
    full = (arrival(n) + frame(wire.DATA, n, bytes(wire.CHUNK)) * 2 for n in range(2, 2 * streams + 2, 2))
    assert bool(hear(b"".join(full)).error) == is_too_much


def test_a_relay_that_keeps_to_its_share_is_within_the_bound():
    assert sum(OUTWARD.share(n) for n in range(1, MAX_STREAMS + 1)) < MAX_BUFFERED


@given(st.integers(0, len(GOOD) - 1), st.binary(min_size=1, max_size=3))
def test_damage_anywhere_is_survived(place, damage):
    hear(GOOD[:place] + damage + GOOD[place + len(damage) :])


def test_frames_are_the_same_however_they_are_cut():
    parser = wire.FrameParser(1000)
    one_by_one = [each for byte in GOOD for each in parser.feed(bytes([byte]))]
    whole = wire.FrameParser(1000).feed(GOOD + b"\x02\x00")
    assert b"".join(frame(*each) for each in whole) == GOOD
    assert one_by_one == [
        (kind, number, piece)
        for kind, number, payload in whole
        for piece in ([bytes([byte]) for byte in payload] if kind == wire.DATA else [payload])
    ]


@given(st.lists(st.tuples(st.sampled_from([1, 2]), st.binary(max_size=20)), max_size=6), st.integers(1, 30))
def test_an_engines_stdout_and_stderr_are_told_apart(pieces, step):
    sent = b"".join(bytes([kind, 0, 0, 0]) + len(data).to_bytes(4) + data for kind, data in pieces)
    splitter = OutputSplitter()
    output = b"".join(splitter(sent[at : at + step]) for at in range(0, len(sent), step))
    stdout, stderr = (b"".join(data for kind, data in pieces if kind == wanted) for wanted in (1, 2))
    assert (output, splitter.stderr) == (stdout, stderr.decode(errors="replace"))
