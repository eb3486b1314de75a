"""The resumable wire: its two ends alone, and then with a real relay behind it."""

import asyncio
import contextlib
import hashlib
import os
import random
import signal
import socket
import sys

import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

from containment.directories import PACKAGE
from containment.errors import ContainmentError
from containment.inside import wire
from containment.inside.loop import EpollLoop
from containment.inside.mux import INWARD
from containment.inside.relay_messages import FROM_RELAY, Acknowledge, DnsPacket, GoOn
from containment.inside.remote_passer import HELLO
from containment.inside.remote_relay import ABANDONED
from containment.inside.resumable_mux import SILENT_TICKS, ResumableMux
from containment.sandbox.base import TerminalSize
from containment.sandbox.remote import reconnecting
from containment.sandbox.storage import Unreachable
from tests.containers.bare import read_all, read_until
from tests.remote.nearby import started, until

EXPIRED = Unreachable("The login has expired.", "Log in again.")


class End:
    """One end of a wire, with a stream. The test holds the other side of both."""

    def __init__(self, stack):
        self._stack, self._loop = stack, EpollLoop()
        self.mux = ResumableMux(self._loop, None, self, FROM_RELAY, 1 << 20, (INWARD, INWARD))
        self.stream, ours = socket.socketpair()
        stack.enter_context(self.stream).setblocking(False)
        self.mux.join(1, ours.detach())
        self.messages, self.error = [], None
        self.received = self.messages.append

    def connect(self, count):
        self.wire, ours = map(self._stack.enter_context, socket.socketpair())
        self.wire.setblocking(False)
        self._stack.callback(self.mux.close)
        self.mux.resume((ours.fileno(), ours.fileno()), count)

    def lost(self, error):
        self.error = error

    def turn(self):
        self._loop.run_once(0)

    def hear(self, message):
        body = FROM_RELAY.encode(message)
        self.wire.sendall(wire.header(wire.MESSAGE, 0, len(body)) + body)
        self.turn()


def take(source, limit=1 << 20):
    with contextlib.suppress(BlockingIOError):
        return source.recv(limit)
    return b""


@pytest.fixture
def end():
    with contextlib.ExitStack() as stack:
        end = End(stack)
        end.connect(0)
        yield end


@settings(max_examples=40)
@given(st.lists(st.integers(1, 20) | st.integers(1, 60_000) | st.sampled_from(["cut", "tick"]), max_size=60))
def test_nothing_is_lost_or_repeated_wherever_the_cuts_fall(steps):
    with contextlib.ExitStack() as stack:
        ends = End(stack), End(stack)
        data = {end: random.Random(index).randbytes(700_000) for index, end in enumerate(ends)}
        unsent, arrived = dict(data), dict.fromkeys(ends, b"")
        for number, step in enumerate(["cut", *steps, *[60_000] * 60]):
            for end, other in (ends, ends[::-1]):
                end.mux.send(DnsPacket(b"", ("", number)))
                if step == "cut":
                    end.mux.cut()
                    end.connect(other.mux.received)
                    continue
                if step == "tick" and steps.count(step) <= SILENT_TICKS:
                    end.mux.tick()
                with contextlib.suppress(BlockingIOError):
                    unsent[end] = unsent[end][end.stream.send(unsent[end][:50_000]) :]
                end.turn()
                other.wire.sendall(take(end.wire, 1 if step == "tick" else step))
                other.turn()
                arrived[end] += take(other.stream)
        assert arrived == data
        for end in ends:
            numbers = [message.client[1] for message in end.messages]
            assert numbers == list(range(len(numbers))) and len(numbers) > len(steps)


def test_silence_is_a_cut_and_a_trickle_is_not(end):
    end.wire.sendall(wire.header(wire.DATA, 1, 1000))
    for _ in range(3 * SILENT_TICKS):
        end.wire.sendall(b"x")
        end.turn()
        end.mux.tick()
    assert end.mux.is_attached
    assert take(end.wire).count(b"acknowledge") == SILENT_TICKS
    for _ in range(SILENT_TICKS):
        end.mux.tick()
    assert end.mux.is_open and not end.mux.is_attached


def test_a_peer_that_never_acknowledges_cannot_fill_memory(end):
    for _ in range(100):
        end.mux.send(DnsPacket(bytes(1 << 19), ("", 0)))
        while take(end.wire):
            end.turn()
    assert "stopped acknowledging" in str(end.error)


def test_a_false_acknowledgement_ends_the_wire(end):
    end.mux.send(DnsPacket(b"", ("", 0)))
    sent = len(take(end.wire))
    end.hear(Acknowledge(sent))
    assert end.mux.is_open
    end.mux.cut()
    for count in (sent - 1, sent + 1):
        with pytest.raises(wire.BadFrame):
            end.connect(count)
    end.connect(sent)
    end.hear(Acknowledge(sent + 1))
    assert "not sent" in str(end.error)


async def cut_off(nearby, watcher):
    nearby.cut(EXPIRED)
    await until(lambda: watcher.problem is EXPIRED and set(nearby.states().values()) <= {"T", "Z"})


async def mend(nearby, watcher):
    nearby.problem = None
    await until(lambda: not watcher.problem)


async def output_of(sandbox, *command):
    process = await sandbox.exec(command, None)
    output = await read_all(process.streams[1])
    for stream in process.streams:
        os.close(stream)
    await process.wait()
    return output.decode()


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(reconnecting, "_LONGEST_PAUSE", 0.05)


def test_streams_and_the_status_arrive_whole_through_many_cuts():
    data = random.Random(0).randbytes(24 << 20)

    async def main():
        async with started("cat; exit 7") as (nearby, sandbox, watcher):
            stdin, stdout, _ = sandbox.process.streams
            writing = asyncio.create_task(asyncio.to_thread(os.write, stdin, data))
            digest, size = hashlib.sha256(), 0
            while size < len(data):
                digest.update(piece := await asyncio.to_thread(os.read, stdout, 1 << 20))
                if size >> 22 != (size := size + len(piece)) >> 22:
                    nearby.cut()
            await writing
            os.dup2(stdout, stdin)  # closes it, and leaves a descriptor for the fixture
            assert await sandbox.process.wait() == 7
            assert digest.digest() == hashlib.sha256(data).digest() and watcher.reconnections

    uvloop.run(main())


def test_the_agent_waits_until_the_session_has_caught_up_and_keys_arrive_once():
    async def main():
        script = 'stty -echo; echo ready; read -r line; echo "<$line>"; read -r line; echo "<$line>"'
        async with started(script, size=TerminalSize(80, 24)) as (nearby, sandbox, watcher):
            (terminal,) = sandbox.process.streams
            await read_until(terminal, b"ready\r\n")
            await cut_off(nearby, watcher)
            os.write(terminal, b"one\n")
            assert sandbox.usage() is None
            with pytest.raises(Unreachable, match="no connection to the next room"):
                await sandbox.exec(["true"], None)
            watcher.may_go_on.clear()
            nearby.problem = None
            await until(lambda: watcher.is_catching_up)
            assert nearby.states() == {"bash": "T"}
            watcher.may_go_on.set()
            os.write(terminal, b"two\n")
            assert await read_until(terminal, b"<two>\r\n") == b"<one>\r\n<two>\r\n"
            assert await sandbox.process.wait() == 0

    uvloop.run(main())


def test_the_agent_waits_until_its_copy_of_the_grants_is_right(monkeypatch):
    async def main():
        async with started("exec cat") as (nearby, sandbox, watcher):
            await until(lambda: "cat" in nearby.states())
            uploads = []

            def fail():
                raise EXPIRED

            monkeypatch.setattr(sandbox, "_upload_grants", fail)
            await sandbox.refresh_grants()
            await until(lambda: watcher.problem is EXPIRED and nearby.states() == {"cat": "T"})
            monkeypatch.setattr(sandbox, "_upload_grants", lambda: uploads.append(nearby.states()))
            await until(lambda: nearby.states() == {"cat": "S"})
            assert uploads == [{"cat": "T"}]

    uvloop.run(main())


def test_leave_to_go_on_that_is_replayed_from_an_earlier_connection_counts_for_nothing(monkeypatch):
    async def main():
        async with started("exec cat") as (nearby, sandbox, watcher):
            await cut_off(nearby, watcher)
            monkeypatch.setattr(reconnecting, "GoOn", lambda attempt: GoOn(1))
            await mend(nearby, watcher)
            await sandbox.connection.act("measure")
            assert set(nearby.states().values()) == {"T"}

    uvloop.run(main())


def test_a_freeze_and_a_suspended_job_outlast_a_cut():
    async def main():
        script = "sleep 999 & until [ $(cat /proc/$!/comm) = sleep ]; do :; done; kill -STOP $!; exec cat"
        async with started(script) as (nearby, sandbox, watcher):
            await until(lambda: nearby.states() == {"cat": "S", "sleep": "T"})
            await cut_off(nearby, watcher)
            await sandbox.freeze()
            await mend(nearby, watcher)
            await sandbox.connection.act("measure")
            assert nearby.states() == {"cat": "T", "sleep": "T"}
            await cut_off(nearby, watcher)
            await sandbox.thaw()
            await mend(nearby, watcher)
            await sandbox.connection.act("measure")
            assert nearby.states()["cat"] != "T" and nearby.states()["sleep"] == "T"

    uvloop.run(main())


def test_neither_the_agent_nor_an_overtaken_attempt_gets_the_wire():
    async def main():
        async with started("exec cat") as (_, sandbox, watcher):
            passer = [sys.executable, "-I", "-S", str(PACKAGE / "inside"), "remote_passer"]

            async def answer_to(secret, attempt):
                process = await sandbox.exec(passer, None)
                os.write(process.streams[0], HELLO.pack(secret, attempt, sandbox.connection.mux.received))
                answer = await read_all(process.streams[1])
                for stream in process.streams:
                    os.close(stream)
                return answer

            secret = sandbox._reconnector._secret
            assert await answer_to(bytes(32), 99) == await answer_to(secret, 1) == b""
            assert not watcher.reconnections and not watcher.problem
            taking = asyncio.create_task(answer_to(secret, 2))  # the control
            await until(lambda: watcher.reconnections)
            await taking

    uvloop.run(main())


def test_the_session_goes_on_when_the_agent_kills_the_passer():
    async def main():
        async with started("read; kill -9 -1; echo alive") as (_, sandbox, _):
            os.write(sandbox.process.streams[0], b"\n")
            assert await read_all(sandbox.process.streams[1]) == b"alive\n"
            assert await sandbox.process.wait() == 0

    uvloop.run(main())


def test_waking_from_sleep_makes_a_new_connection(monkeypatch):
    async def main():
        async with started("exec cat") as (_, sandbox, watcher):
            clock = reconnecting._time_with_sleep
            monkeypatch.setattr(reconnecting, "_time_with_sleep", lambda: clock() + 3600)
            await until(lambda: watcher.reconnections)
            assert await output_of(sandbox, "echo", "awake") == "awake\n"

    uvloop.run(main())


def test_a_relay_that_nobody_reconnects_to_ends_by_itself_and_has_logged_nothing():
    async def main():
        async with started("echo out; echo err >&2; exec cat", timeout=0.1) as (nearby, sandbox, _):
            nearby.cut(EXPIRED)
            await until(lambda: nearby.first.poll() is not None)
            assert nearby.first.stdout.read() == b""
            nearby.problem = None
            with pytest.raises(
                ContainmentError, match=f"(?s)exited with {ABANDONED}.*containment resume far"
            ):
                await sandbox.process.wait()

    uvloop.run(main())


def test_the_host_gives_up_with_the_last_cause():
    async def main():
        async with started("exec cat") as (nearby, sandbox, _):
            sandbox._reconnector.timeout = 0.1
            nearby.cut(EXPIRED)
            with pytest.raises(ContainmentError, match=r"(?s)login has expired.*Log in again.*resume far"):
                await sandbox.process.wait()

    uvloop.run(main())


def test_connections_that_last_but_carry_nothing_to_the_relay_are_given_up(monkeypatch):
    async def main():
        async with started("exec cat") as (nearby, sandbox, watcher):
            monkeypatch.setattr(reconnecting, "_STEADY", -1)
            monkeypatch.setattr(sandbox._mux, "_write", tuple)
            monkeypatch.setattr(watcher, "reconnected", lambda: loop.call_soon(nearby.cut))
            sandbox._reconnector.timeout, loop = 0.1, asyncio.get_running_loop()
            nearby.cut()
            await until(lambda: sandbox._reconnector.failure)

    uvloop.run(main())


def test_an_interrupt_does_not_wait_for_a_cut_to_mend():
    async def main():
        async with started("exec cat") as (nearby, sandbox, watcher):
            await cut_off(nearby, watcher)
            await sandbox.process.signal(signal.SIGINT)
            assert await sandbox.process.wait() == 130

    uvloop.run(main())


def test_closing_ends_every_process():
    async def main():
        async with started("trap '' HUP TERM; setsid sleep 999 & exec cat") as (nearby, sandbox, _):
            await until(lambda: nearby.states().keys() == {"cat", "sleep"})
            await sandbox.close()
            assert not nearby.states()
            await until(lambda: nearby.first.poll() == 0)

    uvloop.run(main())
