"""Serves `containment request` from inside the sandbox. A client can ask and wait, and nothing else."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from containment.errors import ContainmentError
from containment.gateway.doors import Refusal
from containment.host.agents.redaction import redact
from containment.inside.channel import Channel
from containment.inside.request import (
    TO_LISTENER,
    AskForGrant,
    HostCommandOutput,
    RequestGranted,
    RequestRefused,
    RequestWaiting,
)
from containment.policy.hatches import Kind, parse_kind
from containment.policy.rules import Reason, Rule
from containment.sandbox.async_channel import AsyncChannel, first_of
from containment.sandbox.base import Arrival, Sandbox
from containment.session.hatches.grants import Grant, Proposal, Request
from containment.session.hatches.host_commands import HostCommands
from containment.session.hatches.registry import MAX_WAITING_PER_KIND, GrantRegistry
from containment.units import format_duration, parse_duration

MAX_CLIENTS = 64
BURST, PER_SECOND = 30, 2
_MAX_MESSAGE_SIZE = 1 << 15
_RECEIVE_TIMEOUT = 10


class RequestListener:
    """Turns each connection into a request, within a rate limit, and sends back the decision."""

    def __init__(
        self,
        registry: GrantRegistry,
        sandbox: Sandbox,
        commands: HostCommands,
        propose: Callable[[Kind, str], Awaitable[Proposal]],
    ) -> None:
        self._registry = registry
        self._sandbox = sandbox
        self._commands = commands
        self._propose = propose
        self._clients: set[asyncio.Task[None]] = set()
        self._tokens, self._refilled = float(BURST), registry.clock()

    def accept(self, arrival: Arrival) -> None:
        if len(self._clients) >= MAX_CLIENTS:
            arrival.stream.close()
            return
        client = asyncio.create_task(self._serve(arrival))
        self._clients.add(client)
        client.add_done_callback(self._clients.discard)

    async def _serve(self, arrival: Arrival) -> None:
        client = AsyncChannel(
            Channel(arrival.stream, TO_LISTENER, limit=_MAX_MESSAGE_SIZE, descriptors=False)
        )
        with contextlib.closing(client), contextlib.suppress(OSError):
            if isinstance(message := await asyncio.wait_for(client.receive(), _RECEIVE_TIMEOUT), AskForGrant):
                await first_of(self._answer(client, message, arrival), client.receive())  # until it hangs up

    async def _answer(self, client: AsyncChannel, message: AskForGrant, arrival: Arrival) -> None:
        try:
            answer: Grant | Request | Rule | Refusal = await self._ask(message, arrival)
            if isinstance(answer, Request):
                await client.send(RequestWaiting(answer.id))
                await answer.answered.wait()
                assert answer.answer
                answer = answer.answer
            if isinstance(answer, Refusal):
                raise _refused(answer)
            if isinstance(answer, Rule):
                await client.send(RequestGranted(str(answer), f"connect to {answer.pattern} as usual"))
            else:
                await self._send_grant(client, answer)
        except ContainmentError as error:
            await client.send(RequestRefused(error.cause, error.fix))

    async def _ask(self, message: AskForGrant, arrival: Arrival) -> Grant | Request | Refusal:
        now = self._registry.clock()
        self._tokens = min(BURST, self._tokens + (now - self._refilled) * PER_SECOND)
        self._refilled = now
        if self._tokens < 1:
            raise ContainmentError(f"More than {PER_SECOND} requests a second.", "Wait, and ask again.")
        self._tokens -= 1
        kind, seconds = parse_kind(message.kind), parse_duration(message.time) if message.time else None
        proposal = await self._propose(kind, message.target)
        for grant in self._registry.grants.values():
            same = (grant.kind, grant.target) == (kind, proposal.target)
            if (
                same
                and grant.is_available
                and (kind is not Kind.COMMAND or self._commands.is_claimable(grant))
            ):
                proposal.release()
                return grant
        process = (
            self._sandbox.process_behind(arrival) if self._registry.would_add(kind, proposal.target) else None
        )
        return self._registry.request(proposal, reason=message.reason or "", process=process, seconds=seconds)

    async def _send_grant(self, client: AsyncChannel, grant: Grant) -> None:
        if grant.kind is not Kind.COMMAND:
            time = "the session" if grant.remaining is None else format_duration(grant.remaining)
            lasting = "one connection" if grant.once else time
            why = self._registry.why_shortened(grant)
            granted = f"{grant.kind} {grant.target} for {lasting}{why and '. '}{why}"
            await client.send(RequestGranted(granted, grant.usage))
            return
        if not self._commands.is_claimable(grant):
            raise ContainmentError("That grant has ended.", "Ask again.")
        result = await self._commands.result(grant)
        await client.send(HostCommandOutput(result.status, result.stdout, result.stderr, not grant.is_open))
        self._commands.delivered(grant, result)


def _refused(refusal: Refusal) -> ContainmentError:
    if refusal.reason is Reason.TOO_MANY_REQUESTS:
        return ContainmentError(
            f"{MAX_WAITING_PER_KIND} requests of this kind are waiting already.",
            "Wait for the person's answers.",
        )
    if refusal.reason is Reason.DENIED:
        return ContainmentError("The person said no.", refusal.note and f"Their note: {refusal.note}")
    if refusal.reason is Reason.FAILED:
        return ContainmentError("The person said yes, but it failed.", redact(refusal.note))
    return ContainmentError("Nobody answered.")
