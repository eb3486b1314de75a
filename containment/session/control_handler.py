"""What the person can ask of a running session. `Session` has a method for each call."""

import asyncio
import base64
import dataclasses
import inspect
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from containment.errors import ContainmentError
from containment.events import Event
from containment.gateway.doors import Refusal
from containment.host import system
from containment.host.agents.redaction import redact
from containment.inside.workspace.entries import parents_of
from containment.policy.hatches import Kind, net_pattern, parse_kind
from containment.policy.left_out import LeftOut
from containment.policy.policy import Policy
from containment.policy.rules import Reason, Rule
from containment.sandbox.base import Process, Sandbox, TerminalSize
from containment.session.hatches.grants import Grant, Request
from containment.session.hatches.hatches import Hatches
from containment.session.hatches.network import is_within
from containment.session.locked_session import LockedSession
from containment.session.record import State
from containment.session.start_notices import journal_left_out
from containment.session.usage_monitor import UsageMonitor
from containment.session.views import GrantView, Preview, RequestView, Status
from containment.workspace.checkout import Checkout

_KEEPER_CALLS = ("changes", "checkpoint", "rollback", "sync", "merged", "discard", "note", "export")


class ControlHandler:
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
        self.is_frozen = False
        self.monitor = UsageMonitor(sandbox, locked, policy.limits, stop)

    async def call(self, method: str, params: dict[str, Any]) -> Any:
        is_keepers = method in _KEEPER_CALLS
        try:
            function = getattr(self._locked, method) if is_keepers else getattr(self, f"_on_{method}")
            inspect.signature(function).bind(**params)
        except (AttributeError, TypeError):
            raise ContainmentError(
                f"This session's supervisor does not understand that call of {method[:40]!r}.",
                "Another version of containment started it: stop it and resume it.",
            ) from None
        return await (asyncio.to_thread(function, **params) if is_keepers else function(**params))

    async def exec(self, command: Sequence[str], size: TerminalSize | None) -> Process:
        if self.is_frozen:
            raise ContainmentError(f"Session {self._name} is frozen.", "Let it go on first.")
        command = command or [system.shell()]
        self._emit(Event.EXEC, command=list(map(redact, command)))
        await self._on_let_in()
        return await self._sandbox.exec(command, size)

    async def end_grants(self) -> None:
        await self._registry.close()

    async def _on_status(self) -> Status:
        return {
            "state": State.RUNNING,
            "enforced": list(self._sandbox.strength.enforced),
            "lacking": list(self._sandbox.strength.lacking),
            "frozen": self.is_frozen,
            "waiting": len(self._registry.requests),
            "hatches": sorted(self._registry.kinds),
            "limits": dataclasses.asdict(self._policy.limits),
            "usage": self.monitor.usage,
        }

    async def _on_let_in(self) -> bool:
        """Bring in what `reveal` and `carry` have come to name. Returns whether anything came."""
        if not (come := await asyncio.to_thread(self._let_in)):
            return False
        self._left_out = [it for it in self._left_out if come.isdisjoint((it.what, *parents_of(it.what)))]
        journal_left_out(self._left_out, self._checkout, self._emit)
        return True

    def _let_in(self) -> set[str]:
        before = self._locked.store.state
        self._locked.let_in()
        after = self._locked.store.state
        was_hidden, is_hidden = (set(it.omitted.hidden if it.omitted else ()) for it in (before, after))
        return (was_hidden - is_hidden) | (set(after.carried) - set(before.carried))

    async def _on_stop(self) -> None:
        self._stop("stopped")

    async def _on_requests(self) -> list[RequestView]:
        return list(map(self._view_request, self._registry.requests.values()))

    async def _on_grants(self) -> list[GrantView]:
        return [self._view_grant(grant) for grant in self._registry.grants.values() if grant.is_open]

    async def _on_approve(
        self, request: str, seconds: float | None, by: str, once: bool, confirmed: bool
    ) -> GrantView:
        grant = await self._registry.approve(request, seconds, by=by, once=once, confirmed=confirmed)
        return self._granted(grant, by)

    async def _on_deny(self, request: str, by: str, note: str, for_session: bool) -> None:
        self._registry.deny(request, by=by, note=note, for_session=for_session)

    async def _on_preview(self, kind: str, target: str) -> Preview:
        proposal = self._hatches.propose(parse_kind(kind), target)
        proposal.release()
        return Preview(
            kind=proposal.kind,
            target=proposal.target,
            detail=proposal.detail,
            warnings=list(proposal.warnings),
        )

    async def _on_grant(
        self, kind: str, target: str, seconds: float | None, by: str, once: bool, confirmed: bool
    ) -> GrantView:
        proposal = self._hatches.propose(parse_kind(kind), target)
        if confirmed and proposal.kind is Kind.PATH and proposal.target != target:
            proposal.release()
            raise ContainmentError(
                f"{target} now leads to {proposal.target}.", "Look at that, and grant it by name."
            )
        return self._granted(
            await self._registry.grant(proposal, seconds, by=by, once=once, confirmed=confirmed), by
        )

    async def _on_extend(self, grant: str, seconds: float, by: str) -> GrantView:
        return self._view_grant(self._registry.extend(grant, seconds, by=by))

    async def _on_revoke(self, grant: str, by: str) -> None:
        await self._registry.revoke(grant, by=by)

    async def _on_always_allow(self, target: str, by: str, downloads_only: bool) -> None:
        from containment.host.config import always_allow

        target = self._hatches.propose(Kind.NET, target).target
        rule = always_allow(target, downloads_only=downloads_only)
        await self._hatches.add_rule(rule)
        self._emit(Event.NOTICE, text=f"From now on: {rule}", by=by)
        for request in filter(
            None, (self._registry.waiting_for(Kind.NET, target), *self._requests_within(rule))
        ):
            self._registry.answer(request, rule, by=by)

    async def _on_block(self, target: str, by: str) -> None:
        rule = Rule(net_pattern(target), allow=False, origin="for this session")
        await self._hatches.add_rule(rule)
        self._emit(Event.NOTICE, text=f"From now on: {rule}", by=by)
        for request in self._requests_within(rule):
            self._registry.answer(request, Refusal(Reason.DENIED, request.id), by=by)

    async def _on_freeze(self, by: str) -> None:
        if not self.is_frozen:
            self.is_frozen = True
            await self._sandbox.freeze()
            self._emit(Event.FREEZE, by=by)
        await self._registry.revoke_all("frozen", by=by)

    async def _on_thaw(self, by: str) -> None:
        if self.is_frozen:
            await self._hatches.open_standing_grants()
            await self._sandbox.thaw()
            self.is_frozen = False
            self._emit(Event.THAW, by=by)

    async def _on_copy_in(self, name: str, content: str) -> str:
        simple_name = re.sub(r"[^A-Za-z0-9._-]", "_", name)[-100:].lstrip(".") or "file"
        place = f"dropped/{os.urandom(3).hex()}/{simple_name}"
        await asyncio.to_thread(self._locked.workspace.write_home, place, base64.b64decode(content))
        self._emit(Event.NOTICE, text=f"Copied {name} into the sandbox.")
        return str(self._home / place)

    def _requests_within(self, rule: Rule) -> list[Request]:
        waiting = self._registry.requests.values()
        return [request for request in waiting if is_within(request.proposal, rule.pattern)]

    def _granted(self, grant: Grant, by: str) -> GrantView:
        self._hatches.doors.answer_covered(grant, by=by)
        return self._view_grant(grant)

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
