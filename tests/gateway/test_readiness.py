"""A socket that stays registered with the loop costs nothing while nobody reads it, and can be let go."""

import asyncio
import contextlib
import os
import socket
import threading

import uvloop

from containment.gateway.streams import SocketStream, reset
from tests.support.gateway import allow, ask, read_head, receive, send
from tests.support.person import eventually
from tests.support.servers import Reply, TcpServer


async def read_once(near, far):
    near.setblocking(False)
    stream = SocketStream(near)
    stream.watch.is_kept = True
    asyncio.get_running_loop().call_soon(far.send, b"a")
    assert await asyncio.wait_for(stream.read(), 60) == b"a"
    return stream


def test_bytes_that_nobody_waits_for_do_not_keep_the_loop_busy():
    async def run():
        near, far = socket.socketpair()
        with near, far:
            stream = await read_once(near, far)
            far.send(b"b")
            for _ in range(3):
                await asyncio.sleep(0)
            assert not asyncio.get_running_loop().remove_reader(near.fileno())
            assert await stream.read() == b"b"

    uvloop.run(run())


def test_a_call_back_comes_at_once_for_bytes_that_were_read_ahead():
    stream, calls = SocketStream(None), []
    stream.unread(b"a")
    stream.call_when_readable(lambda: calls.append(1))
    assert calls


def test_no_socket_stays_registered_once_it_is_closed(start, web):
    rig = start(allow("a.test"), servers={"a.test": web})
    watched = set()

    def track():
        loop = asyncio.get_running_loop()
        add, remove = loop.add_reader, loop.remove_reader
        loop.add_reader = lambda descriptor, call: (watched.add(descriptor), add(descriptor, call))
        loop.remove_reader = lambda descriptor: (watched.discard(descriptor), remove(descriptor))

    rig.call(track)
    assert ask(rig.direct("a.test", 80), "a.test").status == 200
    eventually(lambda: watched)
    rig.call(rig.gateway.close)
    assert not watched


def test_an_upload_that_is_answered_early_stops_waiting_before_its_socket_is_closed(start):
    is_blocked, is_over, were_open = threading.Event(), threading.Event(), []

    def answer(connection):
        read_head(connection)
        is_blocked.wait(60)
        connection.sendall(b"HTTP/1.1 413 Too large\r\nContent-Length: 0\r\n\r\n")
        is_over.wait(60)

    def track():
        loop = asyncio.get_running_loop()
        remove = loop.remove_writer
        loop.remove_writer = lambda it: (were_open.append(os.path.exists(f"/dev/fd/{it}")), remove(it))

    with TcpServer(answer) as server:
        rig = start(allow("a.test"), servers={"a.test": server})
        rig.call(track)
        link = rig.direct("a.test", 80)
        send(link, "a.test", method="PUT", headers={"Content-Length": 1 << 30})
        link.settimeout(0.3)
        with contextlib.suppress(TimeoutError):  # until every buffer on the way is full
            for _ in range(1024):
                link.sendall(bytes(1 << 16))
        link.settimeout(60)
        is_blocked.set()
        assert receive(link).status == 413
        rig.call(rig.gateway.close)
        is_over.set()
    assert were_open and all(were_open)


def test_a_reset_that_arrives_together_with_its_request_ends_the_exchange(start, web):
    web.handle = lambda request: Reply(b"") if request.path == "/" else request.connection.recv(1) or None
    rig = start(allow("a.test"), servers={"a.test": web})
    link = rig.direct("a.test", 80)
    assert ask(link, "a.test").status == 200
    rig.call(lambda: (send(link, "a.test", "/never-answered"), reset(link)))  # while the loop is busy
    eventually(lambda: not web.open and rig.events("http", status=None))
