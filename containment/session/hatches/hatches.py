"""Connects the grant registry, the gateway and every kind of hatch for one session."""

import asyncio
import contextlib
import functools
import os
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from containment.events import Emit, Event
from containment.gateway.authority import Authority
from containment.gateway.gateway import Gateway
from containment.host.provisions import Provisions
from containment.host.within_ceiling import model_hosts
from containment.policy.hatches import Kind, canonical_target
from containment.policy.hosts import Target
from containment.policy.plan import DIRECT_PORTS, PROXY_PORT, REQUEST_PORT
from containment.policy.policy import Policy
from containment.policy.rules import Rule
from containment.sandbox import listeners
from containment.sandbox.base import Arrival, Sandbox
from containment.session.hatches import network, ports
from containment.session.hatches.context import HatchContext
from containment.session.hatches.grants import Proposal, Request
from containment.session.hatches.host_commands import HostCommands
from containment.session.hatches.paths import PathHatch
from containment.session.hatches.port_router import LOOPBACK, PortRouter
from containment.session.hatches.registry import GrantRegistry
from containment.session.hatches.request_listener import RequestListener
from containment.session.hatches.standing import StandingGrants
from containment.session.journal import JournalReader
from containment.session.locked_session import LockedSession
from containment.session.past_access import writable_paths
from containment.session.start_request import StartRequest
from containment.text import plain

if TYPE_CHECKING:
    from containment.session.hatches.on_demand import OnDemandHatches


class Hatches:
    """Owns a session's registry and gateway, and makes the proposal for each kind of request."""

    def __init__(
        self,
        locked: LockedSession,
        policy: Policy,
        provisions: Provisions,
        authority: Authority,
        emit: Emit,
        *,
        ask: bool,
        first_number: int,
    ) -> None:
        folder = locked.folder
        self._locked = locked
        self._name = folder.name
        self._slots = folder.grants
        self._journal = JournalReader(folder.journal)
        self._ever_writable: list[Path] = []
        self._policy = policy
        self._provisions = provisions
        self._emit = emit
        self._rules = [*policy.rules, *provisions.rules]
        self.registry = GrantRegistry(policy.hatches, emit, first_number=first_number, ceiling=policy.ceiling)
        self.registry.unlimited = {
            (Kind.HOST_PORT, str(port))
            for port in provisions.model_ports
            if policy.ceiling.lists(Target("localhost", port))
        }
        self.registry.on_request = self._notify
        self.doors = network.GatewayDoors(self.registry, self._propose_net, ask=ask)
        self.gateway = Gateway(
            rules=self._rules,
            pins=[*policy.pins, *provisions.pins],
            credentials=provisions.credentials,
            offline=policy.offline,
            environment=os.environ,
            authority=authority,
            doors=self.doors,
            emit=emit,
            judge_indirect=policy.judge_indirect,
            provider_tools=policy.provider_tools,
            model_ports=provisions.model_ports,
            model_hosts=model_hosts(policy.ceiling),
            ceiling=policy.ceiling,
        )

    @contextlib.asynccontextmanager
    async def serving(
        self, sandbox: Sandbox, request: StartRequest, progress: Callable[[str], Awaitable[object]]
    ) -> AsyncIterator[None]:
        """Listen on the sandbox's ports for the length of the block. At its end, every grant ends."""
        checkout = request.checkout
        self._sandbox = self.doors.sandbox = sandbox
        self._router = PortRouter(sandbox, self._accept_direct)
        self._paths = PathHatch(sandbox, self._slots, checkout, self._emit, self._policy)
        self._commands = HostCommands(checkout.root, self._agent_writable)
        listener = RequestListener(
            self.registry, sandbox, self._commands, functools.partial(self.propose, by_agent=True)
        )
        async with contextlib.AsyncExitStack() as stack:
            self._stack = stack
            stack.push_async_callback(self.gateway.close)
            if sandbox.has_udp:
                await sandbox.serve_dns(self.gateway.answer_dns)
            else:
                await self._serve_dns_over_tcp()
            await sandbox.listen("127.0.0.1", PROXY_PORT, self._accept_proxied)
            await sandbox.listen("127.0.0.1", REQUEST_PORT, listener.accept)
            for port in DIRECT_PORTS:
                await stack.enter_async_context(self._router.listening(port))
            for rule in self._rules:
                await self._listen_for(rule)
            stack.push_async_callback(
                listeners.cancel, asyncio.create_task(self.registry.enforce_deadlines())
            )
            self._context = HatchContext(
                self._locked,
                self._policy,
                self._provisions,
                checkout,
                sandbox,
                self._router,
                self.gateway,
                self.registry,
                self._emit,
                await stack.enter_async_context(contextlib.AsyncExitStack()),
            )
            stack.push_async_callback(self.registry.close)
            self._standing = StandingGrants(self._context, functools.partial(self._propose, is_standing=True))
            await self._standing.open_at_start(request.flag_grants, progress)
            if request.check:
                self.registry.kinds = ()  # nobody could answer
            yield

    async def _serve_dns_over_tcp(self) -> None:
        from containment.session.services import tcp_dns  # late: few sandboxes need it

        resolver = tcp_dns.TcpResolver(self.gateway.answer_dns)
        self._stack.push_async_callback(resolver.close)
        await self._sandbox.listen("127.0.0.1", tcp_dns.PORT, resolver.accept)

    async def propose(self, kind: Kind, target: str, *, by_agent: bool = False) -> Proposal:
        self.registry.check_kind(kind)
        return await self._propose(kind, canonical_target(kind, target), by_agent)

    async def add_rule(self, rule: Rule) -> None:
        self._rules.append(rule)
        self.gateway.add_rule(rule)
        await self._listen_for(rule)

    async def _propose(
        self, kind: Kind, target: str, by_agent: bool = False, is_standing: bool = False
    ) -> Proposal:
        ceiling = self._policy.ceiling
        match kind:
            case Kind.NET:
                return self._propose_net(target, "")
            case Kind.OPEN_NET:
                return network.propose_open_net(ceiling)
            case Kind.CREDENTIAL:
                return network.propose_credential(target, self._provisions.credentials, ceiling)
            case Kind.HOST_PORT:
                if not ceiling.permits(local := Target("localhost", int(target))):
                    raise ceiling.refusal(f"does not permit {local}")
                return ports.propose_host_port(int(target), self._router, self.gateway, self._emit)
            case Kind.PUBLISH:
                return ports.propose_publish(int(target), self._sandbox, self._emit)
            case Kind.PATH:
                return self._paths.propose(target, by_agent=by_agent)
            case Kind.COMMAND:
                return self._commands.propose(target)
            case Kind.PACKAGE | Kind.SERVICE | Kind.INSTALL_SCRIPT:
                return await self._on_demand.propose(kind, target, is_standing=is_standing)

    @functools.cached_property
    def _on_demand(self) -> "OnDemandHatches":
        from containment.session.hatches.on_demand import OnDemandHatches  # late: see preload.py

        return OnDemandHatches(self._context)

    def _propose_net(self, target: str, doing: str) -> Proposal:
        credentials, ceiling = self._provisions.credentials, self._policy.ceiling
        return network.propose_net(target, self._router, self._rules, credentials, doing, ceiling)

    async def open_standing_grants(self) -> None:
        """Open what the agent needs at any level, such as a local model's port, and what a freeze ended."""
        await self._standing.open_again()

    async def _listen_for(self, rule: Rule) -> None:
        """Listen on a rule's ports, so that a program that ignores the proxy reaches them too."""
        is_local = rule.pattern.host in ("localhost", *LOOPBACK)
        local = functools.partial(self._accept_local, rule.pattern.host) if is_local else None
        for port in (rule.allow and rule.pattern.ports) or ():
            with contextlib.suppress(OSError):
                await self._stack.enter_async_context(self._router.listening(port, local))

    def _accept_proxied(self, arrival: Arrival) -> None:
        self.gateway.accept_proxied(arrival.stream, arrival)

    def _accept_direct(self, arrival: Arrival) -> None:
        self.gateway.accept_direct(arrival.stream, arrival.address, arrival.port, arrival)

    def _accept_local(self, host: str, arrival: Arrival) -> None:
        self.gateway.accept_for(arrival.stream, Target(host, arrival.port), arrival)

    def _agent_writable(self) -> list[Path]:
        self._ever_writable += map(Path, writable_paths(self._journal))
        return self._ever_writable

    def _notify(self, request: Request) -> None:
        """Run the `notify` command. Text from the agent goes in variables, never in its arguments."""
        if not self._policy.notify:
            return
        about = {"SESSION": self._name, "REQUEST": request.id}
        about |= {"KIND": request.proposal.kind, "TARGET": plain(request.proposal.target, limit=200)}
        environment = os.environ | {f"CONTAINMENT_{name}": value for name, value in about.items()}
        try:
            quiet = subprocess.DEVNULL
            subprocess.Popen(
                self._policy.notify, stdin=quiet, stdout=quiet, stderr=quiet, env=environment, cwd="/"
            )
        except OSError as error:
            self._emit(Event.NOTICE, text=f"The notify command did not start: {error.strerror}.")
