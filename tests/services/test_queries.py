"""The relay of a service's connections stays awake between queries, and only between them."""

import asyncio
import socket

import pytest

from containment.gateway import tunnel


@pytest.mark.parametrize(
    ("carries_queries", "load", "cores", "stays_awake"),
    [(True, 0, 1, True), (True, 1e6, 1, False), (True, 0, 0.5, False), (False, 0, 1, False)],
)
def test_it_stays_awake_only_for_queries_with_a_core_to_spare(
    monkeypatch, carries_queries, load, cores, stays_awake
):
    monkeypatch.setattr("os.getloadavg", lambda: (load, 0, 0))
    monkeypatch.setattr(tunnel, "_QUICK_SECONDS", 1e6)
    monkeypatch.setattr(tunnel, "_CORES", cores)
    monkeypatch.setattr(tunnel, "_wakefulness", tunnel._Wakefulness())

    async def converse():
        loop, (client, near), (far, server) = (
            asyncio.get_running_loop(),
            socket.socketpair(),
            socket.socketpair(),
        )
        with client, near, far, server:
            for each in (client, near, far, server):
                each.setblocking(False)
            pumping = loop.create_task(
                tunnel.pump(near, far, tunnel.ByteCounts(), carries_queries=carries_queries)
            )
            for source, sink in [(client, server), (server, client)] * 20:
                source.send(b"turn")
                assert await loop.sock_recv(sink, 100) == b"turn"
            assert (tunnel._wakefulness._awake is loop) == stays_awake
            monkeypatch.setattr(tunnel, "_QUICK_SECONDS", 0)  # as after a pause
            for each in (client, server):
                each.shutdown(socket.SHUT_WR)
            await pumping
            assert tunnel._wakefulness._awake is not loop

    asyncio.run(converse())
