"""A socket that stays registered with the loop costs nothing while nobody reads it, and can be let go."""

import asyncio
import socket

import uvloop

from containment.gateway.streams import SocketStream
from tests.support.gateway import allow, ask
from tests.support.person import eventually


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
