"""Where `containment request` asks from inside. It can ask and wait, and do nothing else."""

import asyncio
import base64
import contextlib
from collections.abc import Callable

from containment.errors import ContainmentError
from containment.gateway.doors import Refusal
from containment.inside.channel import Channel, Message
from containment.policy.hatches import Kind, parse_kind
from containment.policy.rules import Reason, Rule
from containment.sandbox.async_channel import AsyncChannel
from containment.sandbox.base import Arrival, Sandbox
from containment.session.control import failure
from containment.session.hatches.grants import Grant, Proposal, Request
from containment.session.hatches.host_commands import HostCommands
from containment.session.hatches.registry import MAX_WAITING_PER_KIND, GrantRegistry
from containment.units import format_duration, parse_duration

MAX_CLIENTS = 64
BURST, PER_SECOND = 30, 2
_MAX_MESSAGE_SIZE = 1 << 15
_RECEIVE_TIMEOUT = 10


class RequestListener:
    def __init__(
        self,
        registry: GrantRegistry,
        sandbox: Sandbox,
        commands: HostCommands,
        propose: Callable[[Kind, str], Proposal],
    ) -> None:
        self._registry = registry
        self._sandbox = sandbox
        self._commands = commands
        self._propose = propose
        self._clients: set[asyncio.Task[None]] = set()
        self._allowance, self._counted = float(BURST), registry.clock()

    def accept(self, arrival: Arrival) -> None:
        if len(self._clients) >= MAX_CLIENTS:
            arrival.stream.close()
            return
        client = asyncio.create_task(self._serve(arrival))
        self._clients.add(client)
        client.add_done_callback(self._clients.discard)

    async def _serve(self, arrival: Arrival) -> None:
        link = AsyncChannel(Channel(arrival.stream, limit=_MAX_MESSAGE_SIZE, descriptors=False))
        with contextlib.closing(link), contextlib.suppress(OSError):
            if (message := await asyncio.wait_for(link.receive(), _RECEIVE_TIMEOUT)) is not None:
                await link.while_connected(self._answer(link, message, arrival))

    async def _answer(self, link: AsyncChannel, message: Message, arrival: Arrival) -> None:
        try:
            answer: Grant | Request | Rule | Refusal = self._ask(message, arrival)
            if isinstance(answer, Request):
                await link.send({"waiting": answer.id})
                await answer.answered.wait()
                assert answer.answer
                answer = answer.answer
            if isinstance(answer, Refusal):
                raise _refused(answer)
            if isinstance(answer, Rule):
                await link.send({"granted": str(answer), "usage": f"connect to {answer.pattern} as usual"})
            else:
                await self._send_grant(link, answer)
        except ContainmentError as error:
            await link.send(failure(error))

    def _ask(self, message: Message, arrival: Arrival) -> Grant | Request | Refusal:
        now = self._registry.clock()
        self._allowance = min(BURST, self._allowance + (now - self._counted) * PER_SECOND)
        self._counted = now
        if self._allowance < 1:
            raise ContainmentError(f"More than {PER_SECOND} requests a second.", "Wait, and ask again.")
        self._allowance -= 1
        kind_text, target, time, reason = (
            str(message.get(key) or "") for key in ("kind", "target", "for", "reason")
        )
        kind, seconds = parse_kind(kind_text), parse_duration(time) if time else None
        proposal = self._propose(kind, target)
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
        return self._registry.request(proposal, reason=reason, process=process, seconds=seconds)

    async def _send_grant(self, link: AsyncChannel, grant: Grant) -> None:
        if grant.kind is not Kind.COMMAND:
            time = "the session" if grant.remaining is None else format_duration(grant.remaining)
            lasting = "one connection" if grant.once else time
            await link.send({"granted": f"{grant.kind} {grant.target} for {lasting}", "usage": grant.usage})
            return
        if not self._commands.is_claimable(grant):
            raise ContainmentError("That grant has ended.", "Ask again.")
        result = await self._commands.result(grant)
        outputs = {"stdout": result.stdout, "stderr": result.stderr}
        encoded = {name: base64.b64encode(output).decode() for name, output in outputs.items()}
        await link.send({"status": result.status, "cut": not grant.is_open, **encoded})
        self._commands.delivered(grant, result)


def _refused(refusal: Refusal) -> ContainmentError:
    if refusal.reason is Reason.TOO_MANY_REQUESTS:
        return ContainmentError(
            f"{MAX_WAITING_PER_KIND} requests of this kind are waiting already.",
            "Wait for the person's answers.",
        )
    if refusal.reason is Reason.DENIED:
        return ContainmentError("The person said no.", refusal.note and f"Their note: {refusal.note}")
    return ContainmentError("Nobody answered.")
