"""The gateway of one session. It owns no listener: it is given connections and DNS queries."""

import asyncio
import socket
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from containment.events import Emit
from containment.gateway import limits
from containment.gateway.authority import Authority
from containment.gateway.dns import FakeDns
from containment.gateway.doors import Door, Doors
from containment.gateway.refusals import too_many_connections
from containment.gateway.secrets import SecretCache
from containment.gateway.streams import cancel_and_wait, reset
from containment.gateway.traffic_log import TrafficLog
from containment.policy.credentials import Credential
from containment.policy.hosts import Target
from containment.policy.rules import Pin, Rule

if TYPE_CHECKING:
    from containment.gateway.client import ClientConnection
    from containment.gateway.connection import GatewayContext


class Gateway:
    def __init__(
        self,
        *,
        rules: Iterable[Rule],
        pins: Iterable[Pin],
        credentials: Iterable[Credential],
        offline: bool,
        environment: Mapping[str, str],
        authority: Authority,
        doors: Doors,
        emit: Emit,
        judge_indirect: bool = False,
        provider_tools: Iterable[str] = (),
        model_ports: Iterable[int] = (),
        clock: limits.Clock = time.monotonic,
        hold: float = limits.HOLD_SECONDS,
    ) -> None:
        self._rules = list(rules)
        self._pins = tuple(pins)
        self._credentials = tuple(credentials)
        self._offline = offline
        self._environment = dict(environment)
        self._authority = authority
        self._doors = doors
        self._hold = hold
        self._judge_indirect = judge_indirect
        self._provider_tools = frozenset(provider_tools)
        self._model_ports = frozenset(model_ports)
        self._parser = ThreadPoolExecutor(1, "parser")
        self._log = TrafficLog(emit, clock)
        self._rate = limits.TokenBucket(limits.REQUEST_BURST, limits.REQUESTS_PER_SECOND, clock)
        self._dns = FakeDns()
        self._clients: dict[asyncio.Task[None], ClientConnection] = {}
        self._secrets = SecretCache(clock)
        self._closed = False

    def answer_dns(self, packet: bytes) -> bytes | None:
        return self._dns.answer(packet)

    def accept_proxied(self, stream: socket.socket, peer: object) -> None:
        """Take over a connection to the proxy."""
        self._accept(stream, peer, lambda client: client.serve_proxied())

    def accept_direct(self, stream: socket.socket, address: str, port: int, peer: object) -> None:
        """Take over a connection to a made-up address. One to any other address is reset."""
        if host := self._dns.host_at(address):
            self.accept_for(stream, Target(host, port), peer)
        else:
            reset(stream)

    def accept_for(self, stream: socket.socket, target: Target, peer: object) -> None:
        """Take over a connection whose target is known."""
        self._accept(stream, peer, lambda client: client.serve_direct(target))

    def brokers_host_port(self, port: int) -> bool:
        """Whether requests to this port of the host's loopback are read: to add a key, or to judge them."""
        is_judged = self._judge_indirect and port in self._model_ports
        return is_judged or any(each.is_for(Target("localhost", port)) for each in self._credentials)

    def accept_host_port(self, stream: socket.socket, port: int, door: Door) -> None:
        """Take over a connection that a `host-port` grant lets through, to broker it."""
        self._accept(stream, None, lambda client: client.serve_direct(Target("localhost", port), door))

    def add_rule(self, rule: Rule) -> None:
        """It holds from now on. A deny cuts what is open."""
        self._rules.append(rule)
        for client in tuple(self._clients.values()):
            client.reapply_rules()

    async def close(self) -> None:
        self._closed = True
        await cancel_and_wait(*self._clients)
        await asyncio.sleep(0)  # for the callbacks that close the last sockets
        self._secrets.close()
        self._parser.shutdown(wait=False, cancel_futures=True)
        self._log.close()

    @cached_property
    def _context(self) -> "GatewayContext":
        from containment.gateway.connection import GatewayContext
        from containment.gateway.dialer import Dialer

        return GatewayContext(
            rules=self._rules,
            credentials=self._credentials,
            offline=self._offline,
            doors=self._doors,
            hold=self._hold,
            rate=self._rate,
            log=self._log,
            dialer=Dialer(self._pins, self._environment, self._authority.added_roots),
            server_context=self._authority.context_for,
            secrets=self._secrets,
            judge_indirect=self._judge_indirect,
            provider_tools=self._provider_tools,
            model_ports=self._model_ports,
            parser=self._parser,
        )

    def _accept(
        self,
        sock: socket.socket,
        peer: object,
        serve: Callable[["ClientConnection"], Coroutine[Any, Any, None]],
    ) -> None:
        from containment.gateway.client import ClientConnection

        if self._closed:
            reset(sock)
        elif len(self._clients) >= limits.CONNECTIONS:
            refusal = too_many_connections()
            self._log.limit("connections", refusal.text)
            with sock, suppress(OSError):
                sock.send(refusal.as_response())
        else:
            client = ClientConnection(self._context, sock, peer)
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
