"""The `host-port` and `publish` hatches: forward a loopback port into the sandbox, or out of it."""

import asyncio
import contextlib
import errno
import functools
import itertools
import socket
from collections.abc import Awaitable, Callable

from containment.errors import ContainmentError
from containment.events import Emit, Event
from containment.gateway.gateway import Gateway
from containment.gateway.tunnel import ByteCounts, join
from containment.policy.hatches import Kind
from containment.policy.plan import PROXY_PORT, REQUEST_PORT
from containment.policy.rules import Outcome, Reason
from containment.sandbox import listeners
from containment.sandbox.base import Arrival, Sandbox
from containment.session.hatches.grants import Grant, Proposal
from containment.session.hatches.port_router import PortRouter

MAX_CONNECTIONS = 256  # at once, for each grant
MAX_JOURNALLED = 1000  # connections, for each grant
_DOCKER_PORTS = (2375, 2376)

Dial = Callable[[], Awaitable[socket.socket]]


class Bridge:
    """Forwards each accepted connection to a newly dialled one, for as long as a grant lasts."""

    def __init__(self, grant: Grant, dial: Dial, emit: Emit, host: str, port: int) -> None:
        self._grant = grant
        self._dial = dial
        self._emit = functools.partial(emit, host=host, port=port)
        self._open: set[asyncio.Task[None]] = set()
        self._numbers = itertools.count(1)

    def accept(self, stream: socket.socket) -> None:
        if len(self._open) >= MAX_CONNECTIONS or not self._grant.take():
            stream.close()
            return
        task = asyncio.create_task(self._forward(stream))
        self._open.add(task)
        task.add_done_callback(self._open.discard)

    async def _forward(self, stream: socket.socket) -> None:
        number, counts, task = next(self._numbers), ByteCounts(), asyncio.current_task()
        assert task

        def emit(event: Event, **fields: object) -> None:
            if number <= MAX_JOURNALLED:
                self._emit(event, id=f"{self._grant.id}.{number}", **fields)

        def cut() -> None:
            task.cancel()

        with stream, self._grant.admit(cut), contextlib.suppress(OSError):
            emit(Event.CONNECTION, verdict=Outcome.ALLOW, reason=Reason.GRANT, grant=self._grant.id)
            try:
                await join(stream, await self._dial(), counts)
            finally:
                was_cut = bool(task.cancelling())
                emit(Event.TRAFFIC, sent=counts.sent, received=counts.received, closed=True, cut=was_cut)


def propose_host_port(port: int, router: PortRouter, gateway: Gateway, emit: Emit) -> Proposal:
    async def open_(grant: Grant) -> str:
        bridge = Bridge(grant, lambda: listeners.dial_loopback(port, socket.socket), emit, "localhost", port)

        def accept(arrival: Arrival) -> None:
            if gateway.brokers_host_port(port) and grant.take():
                gateway.accept_host_port(arrival.stream, port, grant)
            else:
                bridge.accept(arrival.stream)

        try:
            await grant.stack.enter_async_context(router.listening(port, accept))
        except OSError:
            raise ContainmentError(
                f"Port {port} is in use inside the sandbox.",
                "Stop what listens on it there or revoke the service that has it, and try again.",
            ) from None
        return f"connect to localhost:{port}"

    warnings = ("This is Docker's port: who reaches it can become root.",) if port in _DOCKER_PORTS else ()
    return Proposal(Kind.HOST_PORT, str(port), open_, "a port of the host's loopback", warnings)


def propose_publish(port: int, sandbox: Sandbox, emit: Emit) -> Proposal:
    if port in (PROXY_PORT, REQUEST_PORT):
        raise ContainmentError(f"Port {port} is the gateway's own.", "Start the server on another port.")

    async def open_(grant: Grant) -> str:
        bridge = Bridge(grant, lambda: sandbox.dial(port), emit, "sandbox", port)
        servers = _listen_on_host(port) or _listen_on_host(0)
        if not servers:
            raise ContainmentError("No port of the host's loopback is free.", "Try again.")
        for server in servers:
            grant.stack.enter_context(server)
            serving = asyncio.create_task(listeners.accept_streams(server, bridge.accept))
            grant.stack.push_async_callback(listeners.cancel, serving)
        return f"http://localhost:{servers[0].getsockname()[1]} on the host leads to port {port} inside"

    return Proposal(Kind.PUBLISH, str(port), open_, "on the host's loopback only")


def _listen_on_host(port: int) -> list[socket.socket]:
    """Listen on both loopback addresses, so that "localhost" can never mean someone else's server."""
    try:
        servers = [socket.create_server(("127.0.0.1", port))]
    except OSError:
        return []
    try:
        servers.append(socket.create_server(("::1", servers[0].getsockname()[1]), family=socket.AF_INET6))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            servers.pop().close()
    return servers
