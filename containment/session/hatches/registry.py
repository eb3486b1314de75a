"""Holds a session's waiting requests and open grants, and ends each grant at its deadline.

Invariants: an id is used once, and its target never changes. A grant is open only between a person's approval
and its deadline. Each request gets one answer, and each grant one end, in the journal.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Collection

from containment.errors import ContainmentError
from containment.events import Emit, Event
from containment.gateway.doors import Refusal
from containment.policy.ceiling import NO_CEILING, Ceiling
from containment.policy.hatches import BUDGET, Kind
from containment.policy.rules import Reason, Rule
from containment.session.hatches.grants import Clock, Grant, Proposal, Request, time_since_boot
from containment.units import format_duration

MAX_WAITING_PER_KIND = 8
MAX_REASON_LENGTH = 500
ONCE_TIMEOUT = 300
_DEADLINE_CHECK_INTERVAL = 0.1  # deadlines are polled, since timers stop while the machine sleeps
_ONE_CONNECTION_KINDS = (Kind.NET, Kind.OPEN_NET, Kind.HOST_PORT)


class GrantRegistry:
    def __init__(
        self,
        kinds: Collection[Kind],
        emit: Emit,
        *,
        clock: Clock = time_since_boot,
        first_number: int = 1,
        ceiling: Ceiling = NO_CEILING,
    ) -> None:
        self.kinds = kinds
        self.ceiling = ceiling
        self.unlimited: set[tuple[Kind, str]] = set()  # what `hatches.longest` spares: a listed local model
        self.requests: dict[str, Request] = {}
        self.grants: dict[str, Grant] = {}
        self.on_request: Callable[[Request], None] = lambda request: None
        self.on_requests_change: Callable[[Collection[Request]], None] = lambda requests: None
        self.on_grant_change: Callable[[Grant, str | None], None] = lambda grant, end_reason: None
        self.on_fault: Callable[[], None] = lambda: None
        self.clock = clock
        self._emit = emit
        self._request_numbers = itertools.count(first_number)
        self._grant_numbers = itertools.count(first_number)
        self._standing_refusals: dict[tuple[Kind, str], Refusal] = {}
        self._changed = asyncio.Event()
        self._decision_lock = asyncio.Lock()
        self._preparing: dict[tuple[Kind, str], asyncio.Future[None]] = {}
        self._undoing: set[asyncio.Future[list[None]]] = set()
        self._is_closed = False

    @property
    def unanswered(self) -> list[Request]:
        """The requests that wait for the person, and not for a download."""
        return [request for request in self.requests.values() if not self.is_preparing(request.proposal)]

    def why_shortened(self, grant: Grant) -> str:
        """A message, if the team's policy gave this grant less time than the person did."""
        return self.ceiling.says(self._time_limit) if grant.is_shortened else ""

    @property
    def _time_limit(self) -> str:
        return f"ends every grant within {format_duration(self.ceiling.longest or 0)}"

    def check_kind(self, kind: Kind) -> None:
        if not self.ceiling.permits_kind(kind):
            raise self.ceiling.refusal(f"allows no {kind} grant")
        if kind not in self.kinds:
            possible = ", ".join(sorted(self.kinds)) or "none"
            raise ContainmentError(
                f"This session allows no {kind} grant.", f"The kinds that its settings allow: {possible}."
            )

    def request(
        self,
        proposal: Proposal,
        *,
        reason: str = "",
        process: str | None = None,
        seconds: float | None = None,
    ) -> Request | Refusal:
        if refusal := self._standing_refusals.get((proposal.kind, proposal.target)):
            proposal.release()
            return refusal
        if same := self.waiting_for(proposal.kind, proposal.target):
            proposal.release()
            same.count += 1
            same.reason = same.reason or reason[:MAX_REASON_LENGTH]
            return same
        if self._is_full(proposal.kind):
            proposal.release()
            return Refusal(Reason.TOO_MANY_REQUESTS)
        number = next(self._request_numbers)
        request = Request(f"r{number}", proposal, reason[:MAX_REASON_LENGTH], process, seconds, self.clock())
        self.requests[request.id] = request
        self._emit(
            Event.REQUEST,
            id=request.id,
            kind=proposal.kind,
            target=proposal.target,
            reason=request.reason,
            detail=proposal.detail,
            process=process,
            seconds=seconds,
            warnings=proposal.warnings,
            **({"contents": proposal.contents} if proposal.contents else {}),
        )
        self.on_request(request)
        self.on_requests_change(self.unanswered)
        return request

    def waiting_for(self, kind: Kind, target: str) -> Request | None:
        waiting = self.requests.values()
        return next(
            (each for each in waiting if (each.proposal.kind, each.proposal.target) == (kind, target)), None
        )

    def would_add(self, kind: Kind, target: str) -> bool:
        return not (
            self.waiting_for(kind, target) or self._is_full(kind) or (kind, target) in self._standing_refusals
        )

    def _is_full(self, kind: Kind) -> bool:
        return sum(each.proposal.kind is kind for each in self.requests.values()) >= MAX_WAITING_PER_KIND

    def find_request(self, id: str) -> Request:
        if request := self.requests.get(id):
            return request
        raise ContainmentError(f"No request {id!r} is waiting.", "List them with: containment requests")

    def find_grant(self, id: str) -> Grant:
        if (grant := self.grants.get(id)) and grant.is_open:
            return grant
        raise ContainmentError(f"No grant {id!r} is open.", "List them with: containment grants")

    async def approve(self, id: str, seconds: float | None, *, by: str, once: bool, confirmed: bool) -> Grant:
        request = self.find_request(id)
        async with self._opening(request.proposal, confirmed) as grant:
            self.find_request(id)  # it may have been answered meanwhile
            await self._open(grant, request.proposal, seconds, once)
            grant.request = request.id
            self.answer(request, grant, by=by)
            self._journal_grant(grant, by)
            return grant

    async def grant(
        self,
        proposal: Proposal,
        seconds: float | None,
        *,
        by: str,
        once: bool = False,
        confirmed: bool = False,
    ) -> Grant:
        try:
            async with self._opening(proposal, confirmed) as grant:
                await self._open(grant, proposal, seconds, once)
                self._journal_grant(grant, by)
                if same := self.waiting_for(grant.kind, grant.target):
                    self.answer(same, grant, by=by)
                return grant
        finally:
            proposal.release()

    def is_preparing(self, proposal: Proposal) -> bool:
        return (proposal.kind, proposal.target) in self._preparing

    def deny(self, id: str, *, by: str, note: str = "", for_session: bool = False) -> None:
        request = self.find_request(id)
        refusal = Refusal(Reason.DENIED, request.id, note[:MAX_REASON_LENGTH])
        if for_session:
            self._standing_refusals[request.proposal.kind, request.proposal.target] = refusal
        self.answer(request, refusal, by=by)

    def answer(self, request: Request, answer: Grant | Rule | Refusal, *, by: str) -> None:
        if self.requests.pop(request.id, None) is None:
            return
        if preparing := self._preparing.pop((request.proposal.kind, request.proposal.target), None):
            preparing.cancel()
        request.proposal.release()
        request.answer = answer
        request.answered.set()
        self._emit(
            Event.DECISION,
            request=request.id,
            kind=request.proposal.kind,
            target=request.proposal.target,
            approved=not isinstance(answer, Refusal),
            by=by,
            note=answer.note if isinstance(answer, Refusal) else "",
        )
        self.on_requests_change(self.unanswered)

    def extend(self, id: str, seconds: float, *, by: str) -> Grant:
        grant = self.find_grant(id)
        if grant.once:
            raise ContainmentError(
                f"Grant {id} is for one connection.", "Make a new grant for a time instead."
            )
        if grant.deadline is not None:
            if (room := grant.latest_end - grant.deadline) <= 0:
                raise self.ceiling.refusal(f"{self._time_limit}, so {id} cannot be extended")
            if seconds > room:
                seconds = room
                self._note_shortened(grant)
            grant.deadline = min(grant.deadline + seconds, grant.latest_end)
            self._emit(Event.EXTEND, id=id, seconds=seconds, by=by)
            self.on_grant_change(grant, None)
        return grant

    async def revoke(self, id: str, *, by: str) -> None:
        await self._end({self.find_grant(id): "revoked"}, by)

    async def revoke_all(self, reason: str, *, by: str) -> None:
        cancelled = [self._preparing.pop(key) for key in list(self._preparing)]
        for preparing in cancelled:
            preparing.cancel()
        async with self._decision_lock:
            await self._end(dict.fromkeys(self.grants.values(), reason), by)
        await asyncio.gather(*cancelled, return_exceptions=True)

    async def close(self) -> None:
        self.kinds, self._is_closed = (), True
        await self.revoke_all("stopped", by="session")
        for request in list(self.requests.values()):
            self.answer(request, Refusal(Reason.NO_ANSWER, request.id), by="session")

    async def end_due_grants(self) -> None:
        await self._end({grant: due for grant in self.grants.values() if (due := grant.end_due)}, "clock")

    async def catch_up(self) -> None:
        """End the grants that are due, and wait until all that have ended are undone."""
        await self.end_due_grants()
        while self._undoing:
            await asyncio.wait(self._undoing)

    async def enforce_deadlines(self) -> None:
        async with asyncio.TaskGroup() as endings:  # a slow end must not delay the next
            while True:
                self._changed.clear()
                if any(grant.end_due for grant in self.grants.values()):
                    endings.create_task(self.end_due_grants())
                left = [grant.remaining or 0 for grant in self.grants.values() if grant.deadline is not None]
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(_DEADLINE_CHECK_INTERVAL, *left) if left else None):
                        await self._changed.wait()

    @contextlib.asynccontextmanager
    async def _opening(self, proposal: Proposal, confirmed: bool) -> AsyncIterator[Grant]:
        """Prepare a grant, and hold the lock for the block that opens it. If either fails, all is undone."""
        self._check_not_closed()
        if proposal.warnings and not confirmed:
            raise ContainmentError(
                " ".join(proposal.warnings), "To grant it all the same, confirm with --yes."
            )
        grant = Grant(f"g{next(self._grant_numbers)}", proposal, None, self.clock, self._changed.set)
        try:
            async with contextlib.AsyncExitStack() as opening:
                if proposal.prepare:
                    await opening.enter_async_context(self._prepared(grant, proposal.prepare))
                await opening.enter_async_context(self._decision_lock)
                self._check_not_closed()
                yield grant
        except BaseException:
            if grant.id not in self.grants:
                await grant.stack.aclose()
            raise

    def _check_not_closed(self) -> None:
        if self._is_closed:
            raise ContainmentError("The session is stopping.", "Resume it, and grant that again.")

    @contextlib.asynccontextmanager
    async def _prepared(
        self, grant: Grant, prepare: Callable[[Grant], Awaitable[None]]
    ) -> AsyncIterator[None]:
        """Take the slow step without the lock, so that it delays no other decision and no freeze.

        It counts as under way until the block ends. A failure answers the request, which may be out of date.
        """
        key, name = (grant.kind, grant.target), f"{grant.kind} {grant.target}"
        if key in self._preparing:
            raise ContainmentError(f"{name} is being prepared already.", "Wait for it, or deny the request.")
        preparing = self._preparing[key] = asyncio.ensure_future(prepare(grant))
        self._note_preparation(grant, "start")
        try:
            await asyncio.gather(preparing, return_exceptions=True)
            if self._preparing.get(key) is not preparing:
                raise ContainmentError(
                    f"{name} was not granted: a denial, a freeze or a stop came first.", "Grant it again."
                )
            try:
                preparing.result()
                yield
            except ContainmentError as error:
                if request := self.waiting_for(*key):
                    self.answer(request, Refusal(Reason.FAILED, request.id, error.cause), by="session")
                raise
        finally:
            if self._preparing.get(key) is preparing:
                del self._preparing[key]
            self._note_preparation(grant, "end")

    def _note_preparation(self, grant: Grant, phase: str) -> None:
        self._emit(Event.PREPARE, kind=grant.kind, target=grant.target, phase=phase)
        self.on_requests_change(self.unanswered)

    async def _open(self, grant: Grant, proposal: Proposal, seconds: float | None, once: bool) -> None:
        if once:
            seconds = min(seconds or ONCE_TIMEOUT, ONCE_TIMEOUT)
        now = self.clock()
        grant.deadline = None if seconds is None else now + seconds
        is_spared = grant.kind == BUDGET or (grant.kind, grant.target) in self.unlimited
        if self.ceiling.longest and not is_spared:
            grant.latest_end = now + self.ceiling.longest
            if self.ceiling.shortens(seconds):
                grant.deadline = grant.latest_end
                self._note_shortened(grant)
        grant.once = once and proposal.kind in _ONE_CONNECTION_KINDS
        grant.usage = await proposal.open(grant)
        self.grants[grant.id] = grant
        self._changed.set()

    def _note_shortened(self, grant: Grant) -> None:
        grant.is_shortened = True
        self._emit(
            Event.NOTICE, text=f"{grant.kind} {grant.target} is cut short. {self.why_shortened(grant)}"
        )

    def _journal_grant(self, grant: Grant, by: str) -> None:
        self._emit(
            Event.GRANT,
            id=grant.id,
            kind=grant.kind,
            target=grant.target,
            seconds=None if grant.remaining is None else round(grant.remaining, 1),
            once=grant.once,
            request=grant.request,
            by=by,
            usage=grant.usage,
        )
        self.on_grant_change(grant, None)

    async def _end(self, reasons: dict[Grant, str], by: str) -> None:
        for grant, reason in reasons.items():
            del self.grants[grant.id]
            grant.shut()
            self.on_grant_change(grant, reason)

        async def unwind(grant: Grant, reason: str) -> None:
            try:
                await grant.stack.aclose()
            except Exception as error:
                self._emit(
                    Event.NOTICE, text=f"Grant {grant.id} could not be undone, so the session stops: {error}"
                )
                self.on_fault()
            finally:
                self._emit(
                    Event.GRANT_END, id=grant.id, kind=grant.kind, target=grant.target, reason=reason, by=by
                )

        if reasons:
            self._undoing.add(undoing := asyncio.gather(*itertools.starmap(unwind, reasons.items())))
            undoing.add_done_callback(self._undoing.discard)
            await asyncio.shield(undoing)
