"""Limits refuse quickly, and a flood costs neither memory nor disk."""

import asyncio
import contextlib
import os
import random
import resource
import socket
import subprocess
import sys
import threading
import tracemalloc

import pytest
import uvloop

from containment.events import Event
from containment.gateway import limits
from containment.gateway.traffic_log import TrafficLog
from containment.gateway.tunnel import ByteCounts, join
from containment.policy.hosts import Target
from containment.policy.rules import Outcome, Reason
from tests.support.gateway import allow, ask, echoes, read_exactly, read_rest, receive
from tests.support.person import PROJECT, eventually


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_a_thousand_open_connections_take_little_memory(start, many_files):
    with socket.create_server(("127.0.0.1", 0), backlog=8) as listener:
        target = f"127.0.0.1:{listener.getsockname()[1]}"
        rig = start(allow(target, vouched=True))

        def pair():
            near = rig.tunnel(target)
            near.sendall(bytes(20_000))
            far = listener.accept()[0]
            assert read_exactly(far, 20_000) == bytes(20_000)
            return near, far

        pairs = [pair()]
        tracemalloc.start()
        pairs += [pair() for _ in range(999)]
        used, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        for near, far in pairs:
            with far:
                far.sendall(b"!")
                assert near.recv(1) == b"!"
    assert used < 20 * 2**20


def test_past_the_connection_limit_comes_a_503_until_one_closes(start, echo, monkeypatch):
    monkeypatch.setattr(limits, "CONNECTIONS", 3)
    rig = start(allow("a.test"), servers={"a.test": echo})
    links = [rig.tunnel("a.test:443") for _ in range(3)]
    assert [receive(rig.proxied()).status for _ in range(5)] == [503] * 5
    assert len(rig.events("limit", limit="connections")) == 1
    links[0].close()
    eventually(lambda: rig.events("traffic", closed=True))
    rig.call(asyncio.sleep, 0)
    assert echoes(rig.tunnel("a.test:443"))


def test_past_the_request_rate_comes_a_429_until_time_passes(start, web, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_BURST", 4)
    now = [0.0]
    rig = start(allow("a.test"), servers={"a.test": web}, clock=lambda: now[0])
    link = rig.direct("a.test", 80)
    assert [ask(link, "a.test").status for _ in range(4)] == [200, 200, 200, 429]
    assert receive(rig.connect("a.test:443")).status == 429
    now[0] += 1
    assert ask(rig.direct("a.test", 80), "a.test").status == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ([("A", "a" * 60_000)], 200),
        ([("A", "a" * limits.HEAD_BYTES)], 431),
        ([("A", "a")] * limits.HEADERS, 431),
    ],
)
def test_header_limits(start, web, headers, status):
    rig = start(allow("a.test"), servers={"a.test": web})
    assert ask(rig.proxied(), "a.test", "http://a.test/", headers=headers).status == status


def test_a_head_that_never_ends_is_refused_without_waiting(start):
    assert receive(start().proxied(b"GET /" + b"a" * 2 * limits.HEAD_BYTES)).status == 431


def test_a_client_that_never_finishes_its_request_is_dropped(start, monkeypatch):
    monkeypatch.setattr("containment.gateway.client.HANDSHAKE_SECONDS", 0.05)
    assert read_rest(start().proxied(b"CONNECT a.te")) == b""


def test_a_flood_is_summed_up_and_hides_no_other_kind_of_event():
    journal = []

    async def flood():
        log = TrafficLog(lambda event, **fields: journal.append({"event": event, **fields}), lambda: 0.0)
        for number in range(50_000):
            log.connection(
                log.new_record(Target(f"{number}.test", 443)), Outcome.DENY, reason=Reason.UNLISTED
            )
        log.connection(log.new_record(Target("a.test", 443)), Outcome.ALLOW, reason=Reason.RULE)
        log.close()

    uvloop.run(flood())
    *refused, allowed, summary = journal
    assert (allowed["host"], summary["event"]) == ("a.test", Event.LIMIT)
    assert len(refused) + sum(summary["left_out"]["refused"].values()) == 50_000
    assert len(str(journal)) < 300_000


def test_traffic_is_reported_while_a_connection_is_open(start, echo, monkeypatch):
    monkeypatch.setattr("containment.gateway.traffic_log._TRAFFIC_SECONDS", 0.01)
    rig = start(allow("a.test"), servers={"a.test": echo})
    assert echoes(rig.direct("a.test", 443), bytes(777))
    eventually(lambda: sum(each["received"] for each in rig.events("traffic", closed=False)) == 777)


@pytest.mark.parametrize("pipes", [True, False])
def test_join_moves_bulk_with_half_close_whether_or_not_it_can_splice(monkeypatch, pipes):
    if not pipes:
        monkeypatch.setattr(os, "pipe2", lambda _: os.close(-1))
    (left, a), (b, right) = socket.socketpair(), socket.socketpair()
    data, results = random.Random(1).randbytes(20_000_000), []

    def upload():
        left.sendall(data)
        left.shutdown(socket.SHUT_WR)
        results.append(read_rest(left))

    def answer():
        with right:
            right.sendall(b"same" if read_rest(right) == data else b"changed")

    threads = [threading.Thread(target=job) for job in (upload, answer)]
    for thread in threads:
        thread.start()
    assert uvloop.run(join(a, b)) == (len(data), 4)
    threads[0].join()
    left.close()
    assert results == [b"same"] and a.fileno() == b.fileno() == -1


def test_a_stalled_join_holds_the_sender_back_and_can_be_cancelled():
    (left, a), (b, right) = socket.socketpair(), socket.socketpair()
    counts = ByteCounts()

    async def stall():
        task = asyncio.create_task(join(a, b, counts))
        left.setblocking(False)
        for _ in range(1000):
            with contextlib.suppress(BlockingIOError):
                left.send(bytes(65536))
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    with left, right:
        uvloop.run(stall())
        assert 0 < counts.sent == len(read_rest(right)) < 2**22


def test_starting_imports_no_parser():
    program = (
        "import sys; from containment.gateway.authority import Authority;"
        "from containment.gateway.gateway import Gateway;"
        "Gateway(rules=(), pins=(), credentials=(), offline=False, environment={}, "
        "authority=Authority({}), doors=None, emit=None);"
        "print(*{'h11', 'dnslib', 'idna', 'cryptography', 'cryptography.x509'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=PROJECT) == b"cryptography\n"
