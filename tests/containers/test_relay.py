import asyncio
import errno
import functools
import os
import resource
import signal
import socket
import sys
from pathlib import Path

import pytest
import uvloop

from containment.errors import ContainmentError
from containment.inside.mux import INWARD, OUTWARD
from containment.sandbox.base import TerminalSize
from tests.containers.bare import read_all, read_until, relayed
from tests.support.person import eventually

NEWLINE = b"\n"
# Port 53 is free there, and may be bound.
OWN_NETWORK = (
    "bwrap",
    "--dev-bind",
    "/",
    "/",
    "--unshare-user",
    "--unshare-net",
    "--uid",
    "0",
    "--cap-add",
    "ALL",
)


def on_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **options):
        uvloop.run(test(*arguments, **options))

    return run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


async def connected(sandbox):
    """A connection made inside, and the same as it arrives."""
    port, arrivals = free_port(), asyncio.Queue()
    await sandbox.listen("127.0.0.1", port, arrivals.put_nowait)
    inner = await asyncio.open_connection("127.0.0.1", port)
    arrival = await arrivals.get()
    assert (arrival.address, arrival.port) == ("127.0.0.1", port)
    assert arrival.peer_port == inner[1].get_extra_info("sockname")[1]
    return inner, await asyncio.open_connection(sock=arrival.stream)


@on_a_loop
async def test_pipes_carry_every_byte_and_the_status():
    sent = os.urandom(3 * INWARD.each)
    async with relayed("sh", "-c", "cat; echo remark >&2; exit 7") as sandbox:
        feed, results, remarks = sandbox.process.streams
        sandbox.process.streams = (results, remarks)
        await sandbox.start()

        def send():
            with open(feed, "wb") as file:
                file.write(sent)

        _, output = await asyncio.gather(asyncio.to_thread(send), read_all(results))
        assert output == sent
        assert await read_all(remarks) == b"remark\n"
        assert await sandbox.process.wait() == 7


@pytest.mark.parametrize("size", [None, TerminalSize(80, 24)])
@on_a_loop
async def test_closing_right_after_the_exit_loses_no_output(size):
    async with relayed("head", "-c", "700000", "/dev/zero", size=size) as sandbox:
        await sandbox.start()
        output = asyncio.create_task(read_all(sandbox.process.streams[0 if size else 1]))
        assert await sandbox.process.wait() == 0
        await sandbox.close()
        assert len(await output) == 700000


@pytest.mark.parametrize("writer", ["yes &", "echo little;"])
@on_a_loop
async def test_a_child_that_keeps_the_output_open_does_not_hide_the_exit(writer):
    async with relayed("sh", "-c", f"{writer} sleep 100 & exit 3") as sandbox:
        await sandbox.start()
        output = asyncio.create_task(read_all(sandbox.process.streams[1]))
        assert await asyncio.wait_for(sandbox.process.wait(), 50) == 3  # while the child still sleeps
        await sandbox.close()
        await output


@on_a_loop
async def test_a_reader_that_leaves_ends_the_writer():
    async with relayed("true") as sandbox:
        process = await sandbox.exec(["yes"], None)
        for stream in process.streams:
            os.close(stream)
        assert await process.wait() == 128 + signal.SIGPIPE


@on_a_loop
async def test_a_terminal_resizes_and_interrupts():
    script = "trap 'stty size' WINCH; stty size; while :; do sleep 0.02; done"
    async with relayed("sh", "-c", script, size=TerminalSize(80, 24)) as sandbox:
        (terminal,) = sandbox.process.streams
        await sandbox.start()
        await read_until(terminal, b"24 80")
        await sandbox.process.resize(TerminalSize(100, 30))
        await read_until(terminal, b"30 100")
        os.write(terminal, b"\x03")
        assert await sandbox.process.wait() == 128 + signal.SIGINT


@on_a_loop
async def test_signals_arrive_and_a_missing_command_is_named():
    async with relayed("sleep", "100") as sandbox:
        await sandbox.start()
        with pytest.raises(ContainmentError, match="no-such-thing") as caught:
            await sandbox.exec(["no-such-thing"], None)
        assert caught.value.status == 127
        await sandbox.process.signal(signal.SIGTERM)
        assert await sandbox.process.wait() == 128 + signal.SIGTERM


@on_a_loop
async def test_a_stalled_connection_holds_up_no_other():
    async with relayed("true") as sandbox:
        (stalled, _kept), (_, flood) = await connected(sandbox)
        flood.write(bytes(32 << 20))
        (reader, writer), (outer_reader, outer_writer) = await connected(sandbox)
        outer_writer.write(payload := os.urandom(4 << 20))
        outer_writer.write_eof()
        assert await reader.read() == payload
        writer.write(b"the other half is still open")
        writer.close()
        assert await outer_reader.read() == b"the other half is still open"
        assert flood.transport.get_write_buffer_size() > 0
        assert await stalled.readexactly(32 << 20) == bytes(32 << 20)


@on_a_loop
async def test_many_stalled_uploads_share_a_window():
    async with relayed("true") as sandbox:
        pairs = [await connected(sandbox) for _ in range(64)]
        for (_, writer), (_, outer) in pairs:
            outer.transport.pause_reading()
            writer.write(bytes(2 * OUTWARD.each))
        streams = sandbox.connection.mux.streams.values()
        while sum(stream.buffered for stream in streams) < OUTWARD.shared // 2:
            await asyncio.sleep(0.01)
        for _, (reader, outer) in pairs:
            assert sum(stream.buffered for stream in streams) <= OUTWARD.shared
            outer.transport.resume_reading()
            await reader.readexactly(2 * OUTWARD.each)


@on_a_loop
async def test_downloads_that_are_read_late_all_arrive():
    """With this many, each has less than its own window."""
    async with relayed("true") as sandbox:
        pairs = [await connected(sandbox) for _ in range(64)]
        payload = os.urandom(2 * INWARD.share(len(pairs)))
        for (_, inner), (_, outer) in pairs:
            inner.transport.pause_reading()
            outer.write(payload)
            outer.write_eof()
        for (reader, inner), _ in pairs:
            inner.transport.resume_reading()
            assert await reader.read() == payload


@on_a_loop
async def test_a_port_that_was_given_up_on_stays_shut():
    async with relayed("true") as sandbox:
        listening = asyncio.create_task(sandbox.listen("127.0.0.1", port := free_port(), print))
        await asyncio.sleep(0)
        listening.cancel()
        await asyncio.wait([listening])
        await sandbox.listen("127.0.0.1", port, print)


@on_a_loop
async def test_a_port_is_free_again_after_the_undo():
    async with relayed("true") as sandbox:
        undo = await sandbox.listen("127.0.0.1", port := free_port(), print)
        with pytest.raises(OSError) as caught:
            await sandbox.listen("127.0.0.1", port, print)
        assert caught.value.errno == errno.EADDRINUSE
        await undo()
        await sandbox.listen("127.0.0.1", port, print)


@pytest.mark.parametrize(("family", "address"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
@on_a_loop
async def test_dialling_finds_either_loopback(family, address):
    async with relayed("true") as sandbox:
        with socket.create_server((address, 0), family=family) as server:
            port = server.getsockname()[1]
            reader, _writer = await asyncio.open_connection(sock=await sandbox.dial(port))
            with server.accept()[0] as served:
                served.sendall(b"hello")
            assert await reader.read() == b"hello"
        with pytest.raises(ConnectionRefusedError):
            await sandbox.dial(port)


@on_a_loop
async def test_dns_is_answered_by_the_host():
    ask = (
        "import socket; s = socket.socket(type=socket.SOCK_DGRAM);"
        "s.sendto(b'query', ('127.0.0.1', 53)); print(s.recv(99).decode())"
    )
    async with relayed(sys.executable, "-c", ask, before=OWN_NETWORK) as sandbox:
        await sandbox.serve_dns(bytes.upper)
        await sandbox.start()
        assert await read_all(sandbox.process.streams[1]) == b"QUERY\n"


@on_a_loop
async def test_a_flood_of_queries_waits_for_a_busy_host(tmp_path):
    flood = """
import socket, sys, time
s = socket.socket(type=socket.SOCK_DGRAM)
for n in range(8000):
    s.sendto(bytes(4000), ('127.0.0.1', 53))
    n % 10 or time.sleep(0.001)
open(sys.argv[1], 'w')
"""
    async with relayed(sys.executable, "-c", flood, str(tmp_path / "sent"), before=OWN_NETWORK) as sandbox:
        queries = []
        await sandbox.serve_dns(queries.append)
        await sandbox.start()
        eventually((tmp_path / "sent").exists)  # the loop stands still meanwhile
        assert await sandbox.process.wait() == 0
        assert 0 < len(queries) < 4000


@on_a_loop
async def test_commands_end_when_the_relay_does():
    async with relayed("cat") as sandbox:
        await sandbox.start()
        sandbox.child.kill()
        assert await sandbox.process.wait() == 128 + signal.SIGKILL
        with pytest.raises(OSError):
            await sandbox.dial(1)


@on_a_loop
async def test_the_relay_goes_on_when_it_may_open_no_more_files():
    async with relayed("cat") as sandbox:
        feed, results, _ = sandbox.process.streams
        await sandbox.start()  # first, since starting a command takes descriptors
        resource.prlimit(sandbox.child.pid, resource.RLIMIT_NOFILE, (0, 0))
        for word in (b"one", b"two"):
            os.write(feed, word)
            await read_until(results, word)
        assert sandbox.connection.mux.is_open


@on_a_loop
async def test_a_freeze_holds_until_the_thaw():
    async with relayed("sh", "-c", "echo $$; read word; echo $word") as sandbox:
        feed, results, _ = sandbox.process.streams
        await sandbox.start()
        status = Path(f"/proc/{int(await read_until(results, NEWLINE))}/status")
        await sandbox.freeze()
        await asyncio.to_thread(eventually, lambda: "T (stopped)" in status.read_text())
        os.write(feed, b"later" + NEWLINE)
        assert (await asyncio.to_thread(sandbox.usage)).pids > 0
        assert "T (stopped)" in status.read_text()
        await sandbox.thaw()
        assert (await read_all(results), await sandbox.process.wait()) == (b"later" + NEWLINE, 0)
