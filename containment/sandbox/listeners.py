"""asyncio helpers to accept, answer and connect on existing sockets, which may belong to a sandbox."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from containment.sandbox.async_channel import readable
from containment.sandbox.base import Arrival

_ACCEPT_RETRY_DELAY = 0.1


async def accept_streams(listener: socket.socket, accept: Callable[[socket.socket], None]) -> None:
    """Pass each new connection to `accept` until cancelled, then close the listener."""
    listener.setblocking(False)
    with listener:
        while True:
            await readable(listener.fileno())
            try:
                stream, _ = listener.accept()
            except (BlockingIOError, ConnectionError):
                continue
            except OSError:
                await asyncio.sleep(_ACCEPT_RETRY_DELAY)
                continue
            stream.setblocking(False)
            accept(stream)


async def accept_arrivals(listener: socket.socket, accept: Callable[[Arrival], None]) -> None:
    def describe(stream: socket.socket) -> None:
        try:
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            address, port = stream.getsockname()[:2]
            arrival = Arrival(stream, address, port, stream.getpeername()[1])
        except OSError:
            stream.close()
        else:
            accept(arrival)

    await accept_streams(listener, describe)


async def answer_datagrams(server: socket.socket, answer: Callable[[bytes], bytes | None]) -> None:
    server.setblocking(False)
    with server:
        while True:
            await readable(server.fileno())
            with contextlib.suppress(OSError):
                packet, sender = server.recvfrom(4096)
                if reply := answer(packet):
                    server.sendto(reply, sender)


async def dial_loopback(port: int, make: Callable[[socket.AddressFamily], socket.socket]) -> socket.socket:
    """Connect to localhost, by IPv4 or else IPv6, in the network that `make`'s sockets belong to."""
    try:
        return await dial(make(socket.AF_INET), ("127.0.0.1", port))
    except ConnectionError:
        return await dial(make(socket.AF_INET6), ("::1", port))


async def dial(stream: socket.socket, address: tuple[str, int] | str) -> socket.socket:
    stream.setblocking(False)
    try:
        await asyncio.get_running_loop().sock_connect(stream, address)
    except BaseException:
        stream.close()
        raise
    return stream


async def cancel(task: "asyncio.Task[object]") -> None:
    task.cancel()
    await asyncio.wait([task])
