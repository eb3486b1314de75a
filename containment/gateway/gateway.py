"""The gateway's entry point: takes connections and DNS queries, and runs a task for each connection."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from containment.gateway import limits
from containment.gateway.context import GatewayContext
from containment.gateway.doors import Door, ServiceRoute
from containment.gateway.refusals import Refused
from containment.gateway.streams import cancel_and_wait, reset
from containment.policy.hosts import Target
from containment.policy.rules import Reason, Rule

if TYPE_CHECKING:
    from containment.gateway.client import ClientConnection
    from containment.gateway.dns import FakeDns

_Serve = Callable[["ClientConnection"], Coroutine[Any, Any, None]]


class Gateway(GatewayContext):
    """One session's proxy and DNS server. It has no listener: its owner passes it sockets and queries."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._clients: dict[asyncio.Task[None], ClientConnection] = {}
        self._closed = False

    def answer_dns(self, packet: bytes) -> bytes | None:
        return self._dns.answer(packet)

    def answer_dns_for_services(self, packet: bytes) -> bytes | None:
        """Answer as if no other name existed."""
        return self._dns.answer(packet, lambda host: bool(self.service_at(Target(host, 1))))

    def accept_proxied(self, stream: socket.socket, peer: object) -> None:
        """Take over a connection to the proxy."""
        self._accept(stream, peer, lambda client: client.serve_proxied())

    def accept_direct(self, stream: socket.socket, address: str, port: int, peer: object) -> None:
        """Take over a connection to an address from the fake DNS. One to any other address is reset."""
        if host := self._dns.host_at(address):
            self.accept_for(stream, Target(host, port), peer)
        else:
            reset(stream)

    def accept_for(self, stream: socket.socket, target: Target, peer: object) -> None:
        """Take over a connection whose target is known."""
        if route := self.service_at(target):
            self.accept_service(stream, target, route)
        else:
            self._accept(stream, peer, lambda client: client.serve_direct(target))

    def accept_service(self, stream: socket.socket, target: Target, route: ServiceRoute) -> None:
        self._accept(stream, None, lambda client: client.serve_service(target, route))

    def brokers_host_port(self, port: int) -> bool:
        """Whether requests to this port of the host's loopback are read: for a key, or as model calls."""
        has_key = any(each.is_for(Target("localhost", port)) for each in self.credentials)
        return has_key or port in self.model_ports

    def accept_host_port(self, stream: socket.socket, port: int, door: Door) -> None:
        """Take over a connection that a `host-port` grant lets through, to broker it."""
        self._accept(stream, None, lambda client: client.serve_direct(Target("localhost", port), door))

    def add_rule(self, rule: Rule) -> None:
        """Apply a rule from now on. A deny also cuts the open connections that it matches."""
        self.rules = (*self.rules, rule)
        for client in tuple(self._clients.values()):
            if client.conn:
                client.conn.reapply_rules()

    async def close(self) -> None:
        self._closed = True
        await cancel_and_wait(*self._clients)
        await asyncio.sleep(0)  # for the callbacks that close the last sockets
        self.secrets.close()
        self.parser.shutdown(wait=False, cancel_futures=True)
        self.log.close()

    @cached_property
    def _dns(self) -> "FakeDns":
        from containment.gateway.dns import FakeDns

        return FakeDns()

    def _accept(self, sock: socket.socket, peer: object, serve: _Serve) -> None:
        from containment.gateway.client import ClientConnection

        if self._closed:
            reset(sock)
        elif len(self._clients) >= limits.CONNECTIONS:
            text = f"At most {limits.CONNECTIONS:,} connections can be open at once. Close some."
            self.log.limit("connections", text)
            with sock, suppress(OSError):
                sock.send(Refused(Reason.LIMIT, text, status=503).as_response())
        else:
            client = ClientConnection(self, sock, peer)
            task = asyncio.create_task(serve(client))
            self._clients[task] = client
            task.add_done_callback(self._release)

    def _release(self, task: asyncio.Task[None]) -> None:
        sock = self._clients.pop(task).socket
        if task.cancelled() or task.exception():
            reset(sock)
        sock.close()
        with suppress(asyncio.CancelledError, OSError):
            task.result()  # any other error is a fault of ours, which the loop reports
