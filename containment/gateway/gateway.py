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
from containment.gateway.doors import Door, Doors
from containment.gateway.ledger import Ledger
from containment.gateway.names import Names
from containment.gateway.refusals import too_many_connections
from containment.gateway.secrets import Secrets
from containment.gateway.streams import reset, stop
from containment.policy.credentials import Credential
from containment.policy.hosts import Target
from containment.policy.rules import Pin, Rule

if TYPE_CHECKING:
    from containment.gateway.client import Client
    from containment.gateway.passage import Checkpost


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
        self._ledger = Ledger(emit, clock)
        self._rate = limits.Allowance(limits.REQUEST_BURST, limits.REQUESTS_A_SECOND, clock)
        self._names = Names()
        self._clients: dict[asyncio.Task[None], Client] = {}
        self._secrets = Secrets(clock)
        self._closed = False

    def answer_dns(self, packet: bytes) -> bytes | None:
        return self._names.answer(packet)

    def accept_proxied(self, stream: socket.socket, peer: object) -> None:
        """Take over a connection to the proxy."""
        self._accept(stream, peer, lambda client: client.serve_proxied())

    def accept_direct(self, stream: socket.socket, address: str, port: int, peer: object) -> None:
        """Take over a connection to a made-up address. One to any other address is reset."""
        if host := self._names.host_at(address):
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
            client.reconsider()

    async def close(self) -> None:
        self._closed = True
        await stop(*self._clients)
        await asyncio.sleep(0)  # for the callbacks that close the last sockets
        self._secrets.close()
        self._parser.shutdown(wait=False, cancel_futures=True)
        self._ledger.close()

    @cached_property
    def _checkpost(self) -> "Checkpost":
        from containment.gateway.dialer import Dialer
        from containment.gateway.passage import Checkpost

        return Checkpost(
            rules=self._rules,
            credentials=self._credentials,
            offline=self._offline,
            doors=self._doors,
            hold=self._hold,
            rate=self._rate,
            ledger=self._ledger,
            dialer=Dialer(self._pins, self._environment, self._authority.added_roots),
            identity=self._authority.context_for,
            secrets=self._secrets,
            judge_indirect=self._judge_indirect,
            provider_tools=self._provider_tools,
            model_ports=self._model_ports,
            parser=self._parser,
        )

    def _accept(
        self, link: socket.socket, peer: object, serve: Callable[["Client"], Coroutine[Any, Any, None]]
    ) -> None:
        from containment.gateway.client import Client

        if self._closed:
            reset(link)
        elif len(self._clients) >= limits.CONNECTIONS:
            refusal = too_many_connections()
            self._ledger.limit("connections", refusal.text)
            with link, suppress(OSError):
                link.send(refusal.as_response())
        else:
            client = Client(self._checkpost, link, peer)
            task = asyncio.create_task(serve(client))
            self._clients[task] = client
            task.add_done_callback(self._release)

    def _release(self, task: asyncio.Task[None]) -> None:
        link = self._clients.pop(task).socket
        if task.cancelled() or task.exception():
            reset(link)
        link.close()
        with suppress(asyncio.CancelledError, OSError):
            task.result()  # any other error is a fault of ours, which the loop reports
