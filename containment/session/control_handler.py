"""Carries out the calls that reach a running session's control socket."""

import asyncio
import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from containment.errors import ContainmentError
from containment.events import Event
from containment.gateway.doors import Refusal
from containment.host import system
from containment.host.agents.redaction import redact
from containment.host.config import always_allow
from containment.inside.messages import Message
from containment.inside.workspace.entries import parents_of
from containment.policy.hatches import Kind, net_pattern, parse_kind
from containment.policy.left_out import LeftOut
from containment.policy.policy import Policy
from containment.policy.rules import Reason, Rule
from containment.sandbox.base import Process, Sandbox, TerminalSize
from containment.session import memos, messages
from containment.session.activity.tracker import ActivityTracker
from containment.session.connection_monitor import ConnectionMonitor
from containment.session.hatches.grants import Grant, Request
from containment.session.hatches.hatches import Hatches
from containment.session.hatches.network import is_within
from containment.session.locked_session import LockedSession
from containment.session.record import State
from containment.session.spend.meter import SessionMeter
from containment.session.start_notices import journal_left_out
from containment.session.usage_monitor import UsageMonitor
from containment.session.views import GrantView, Preview, RequestView, Status
from containment.workspace.checkout import Checkout

_LOCAL_KINDS = frozenset({Kind.PATH, Kind.PACKAGE})


class ControlHandler:
    """Applies each call to the session's grants, sandbox or work."""

    def __init__(
        self,
        locked: LockedSession,
        hatches: Hatches,
        sandbox: Sandbox,
        policy: Policy,
        stop: Callable[[str], None],
        home: Path,
        left_out: list[LeftOut],
        checkout: Checkout,
        tracker: ActivityTracker,
        meter: SessionMeter,
    ) -> None:
        self._locked = locked
        self._hatches = hatches
        self._registry = hatches.registry
        self._sandbox = sandbox
        self._policy = policy
        self._stop = stop
        self._home = home  # as the sandbox sees it
        self._left_out, self._checkout = left_out, checkout
        self._name = locked.folder.name
        self._emit = locked.journal.emit
        self.tracker = tracker
        self._meter = meter
        self.is_frozen = False
        self.monitor = UsageMonitor(sandbox, locked, policy, stop)
        self._connection = ConnectionMonitor(self._registry, tracker, self._emit, policy.reconnect_timeout)
        sandbox.connection_watcher = self._connection

    async def answer(self, call: Message) -> object:
        """Carry out one call, and return its result."""
        registry = self._registry
        match call:
            case messages.WorkCall():
                return await asyncio.to_thread(self._locked.answer, call)
            case messages.GetStatus():
                return await self._live_status()
            case messages.GetListedStatus():
                stored = await asyncio.to_thread(memos.checked_status, self._locked.folder)
                return stored | await self._live_status()
            case messages.ClaimAlert():
                return self.tracker.alerts.claim()
            case messages.ListRequests():
                return list(map(self._view_request, registry.requests.values()))
            case messages.ListGrants():
                return [self._view_grant(grant) for grant in registry.grants.values() if grant.is_open]
            case messages.PreviewGrant():
                return await self._preview(call.kind, call.target)
            case messages.ApproveRequest(by=by, once=once, confirmed=confirmed):
                grant = await registry.approve(
                    call.request, call.seconds, by=by, once=once, confirmed=confirmed
                )
                return self._granted(grant, by)
            case messages.ApproveBudget():
                return self._view_grant(
                    await self._meter.approve_amount(call.request, call.amount, by=call.by)
                )
            case messages.MakeGrant():
                return await self._grant(call)
            case messages.ExtendGrant():
                return self._view_decided(registry.extend(call.grant, call.seconds, by=call.by))
            case messages.CopyIn():
                return await self._copy_in(call.name, call.content)
            case messages.ApplyRevealAndCarry():
                return await self._reveal_and_carry()
            case messages.DenyRequest():
                registry.deny(call.request, by=call.by, note=call.note, for_session=call.for_session)
            case messages.RevokeGrant():
                await registry.revoke(call.grant, by=call.by)
            case messages.AlwaysAllowHost():
                await self._always_allow(call.target, call.by, call.downloads_only)
            case messages.BlockHost():
                await self._block(call.target, call.by)
            case messages.FreezeSession():
                await self._freeze(call.by)
            case messages.ThawSession():
                await self._thaw(call.by)
            case messages.StopSession():
                self._stop("stopped")
            case _:
                raise ContainmentError(f"{call.method!r} is not a call.", "Please report this.")
        return None

    async def exec(self, command: Sequence[str], size: TerminalSize | None) -> Process:
        if self.is_frozen:
            raise ContainmentError(f"Session {self._name} is frozen.", "Let it go on first.")
        command = command or [system.shell()]
        self._emit(Event.EXEC, command=list(map(redact, command)))
        await self._reveal_and_carry()
        return await self._sandbox.exec(command, size)

    async def _live_status(self) -> Status:
        spend = await self._meter.view()
        return self._status() | Status(title=self._locked.record.title, spend=spend)

    def _status(self) -> Status:
        status: Status = {
            "state": State.RUNNING,
            "enforced": list(self._sandbox.strength.enforced),
            "lacking": list(self._sandbox.strength.lacking),
            "frozen": self.is_frozen,
            "waiting": len(self._registry.requests),
            "activity": self.tracker.activity,
            "attached": self.tracker.is_attached,
            "hatches": sorted(
                {*self._registry.kinds} - _LOCAL_KINDS if self._policy.is_remote else self._registry.kinds
            ),
            "limits": dataclasses.asdict(self._policy.limits),
            "usage": self.monitor.usage,
        }
        if self._connection.problem:
            status |= Status(disconnected=self._connection.problem)
        return status

    async def _reveal_and_carry(self) -> bool:
        before = self._locked.store.state
        await asyncio.to_thread(self._locked.reveal_and_carry, self._policy.ceiling)
        after = self._locked.store.state
        was_hidden, is_hidden = (set(it.omitted.hidden if it.omitted else ()) for it in (before, after))
        if added := (was_hidden - is_hidden) | (set(after.carried) - set(before.carried)):
            self._left_out = [
                it for it in self._left_out if added.isdisjoint((it.what, *parents_of(it.what)))
            ]
            journal_left_out(self._left_out, self._checkout, self._emit)
        return bool(added)

    async def _preview(self, kind: str, target: str) -> Preview:
        proposal = await self._hatches.propose(parse_kind(kind), target)
        proposal.release()
        return Preview(
            kind=proposal.kind,
            target=proposal.target,
            detail=proposal.detail,
            warnings=list(proposal.warnings),
            contents=list(proposal.contents),
        )

    async def _grant(self, call: messages.MakeGrant) -> GrantView:
        proposal = await self._hatches.propose(parse_kind(call.kind), call.target)
        if call.confirmed and proposal.kind is Kind.PATH and proposal.target != call.target:
            proposal.release()
            raise ContainmentError(
                f"{call.target} now leads to {proposal.target}.", "Look at that, and grant it by name."
            )
        if call.contents is not None and list(proposal.contents) != call.contents:
            proposal.release()
            raise ContainmentError(
                f"{proposal.kind} {proposal.target} has changed since it was shown.", "Grant it again."
            )
        grant = await self._registry.grant(
            proposal, call.seconds, by=call.by, once=call.once, confirmed=call.confirmed
        )
        return self._granted(grant, call.by)

    async def _always_allow(self, target: str, by: str, downloads_only: bool) -> None:
        if self._policy.ceiling.forbids_all("network.allow"):
            raise self._policy.ceiling.refusal("allows no rule for a host, only a grant for a time")
        target = (await self._hatches.propose(Kind.NET, target)).target
        rule = always_allow(target, downloads_only=downloads_only)
        await self._hatches.add_rule(rule)
        self._emit(Event.NOTICE, text=f"From now on: {rule}", by=by)
        for request in filter(
            None, (self._registry.waiting_for(Kind.NET, target), *self._requests_within(rule))
        ):
            self._registry.answer(request, rule, by=by)

    async def _block(self, target: str, by: str) -> None:
        rule = Rule(net_pattern(target), allow=False, origin="for this session")
        await self._hatches.add_rule(rule)
        self._emit(Event.NOTICE, text=f"From now on: {rule}", by=by, blocked=str(rule.pattern))
        for request in self._requests_within(rule):
            self._registry.answer(request, Refusal(Reason.DENIED, request.id), by=by)

    async def _freeze(self, by: str) -> None:
        if not self.is_frozen:
            self.is_frozen = True
            await self._sandbox.freeze()
            self.tracker.set_frozen(True)
            self._emit(Event.FREEZE, by=by)
        await self._registry.revoke_all("frozen", by=by)

    async def _thaw(self, by: str) -> None:
        if self.is_frozen:
            await self._hatches.open_standing_grants()
            await self._sandbox.thaw()
            self.is_frozen = False
            self.tracker.set_frozen(False)
            self._emit(Event.THAW, by=by)

    async def _copy_in(self, name: str, content: bytes) -> str:
        simple_name = re.sub(r"[^A-Za-z0-9._-]", "_", name)[-100:].lstrip(".") or "file"
        place = f"dropped/{os.urandom(3).hex()}/{simple_name}"
        await asyncio.to_thread(self._locked.workspace.write_home, place, content)
        self._emit(Event.NOTICE, text=f"Copied {name} into the sandbox.")
        return str(self._home / place)

    def _requests_within(self, rule: Rule) -> list[Request]:
        waiting = self._registry.requests.values()
        return [request for request in waiting if is_within(request.proposal, rule.pattern)]

    def _granted(self, grant: Grant, by: str) -> GrantView:
        self._hatches.doors.answer_covered(grant, by=by)
        return self._view_decided(grant)

    def _view_decided(self, grant: Grant) -> GrantView:
        """The answer to the person's decision. It says so if they got less time than they gave."""
        view = self._view_grant(grant)
        view["usage"] = "\n".join(filter(None, [grant.usage, self._registry.why_shortened(grant)]))
        return view

    def _view_request(self, request: Request) -> RequestView:
        return RequestView(
            id=request.id,
            session=self._name,
            kind=request.proposal.kind,
            target=request.proposal.target,
            detail=request.proposal.detail,
            reason=request.reason,
            process=request.process,
            seconds=request.seconds,
            waited=self._registry.clock() - request.asked,
            count=request.count,
            warnings=list(request.proposal.warnings),
            contents=list(request.proposal.contents),
            preparing=self._registry.is_preparing(request.proposal),
        )

    def _view_grant(self, grant: Grant) -> GrantView:
        return GrantView(
            id=grant.id,
            session=self._name,
            kind=grant.kind,
            target=grant.target,
            remaining=grant.remaining,
            once=grant.once,
            request=grant.request,
            usage=grant.usage,
        )
