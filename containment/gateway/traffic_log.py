"""Writes network events to the journal. Past a budget it summarises them, so a flood cannot fill the disk."""

import asyncio
import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from containment.events import Emit, Event
from containment.gateway.limits import Clock, TokenBucket
from containment.gateway.streams import ByteCounts
from containment.policy.hosts import Target
from containment.policy.rules import QUIET_REASONS, Outcome
from containment.text import counted

_TRAFFIC_SECONDS = 1.0
_SUMMARY_SECONDS = 30.0
_HOSTS_IN_A_SUMMARY = 10
# Each kind has a budget of its own (burst, rate a second), so that a flood of one hides no other.
_BUDGETS = {
    "allowed": (10_000, 1),
    "refused": (1000, 0.2),
    "quiet": (200, 0.02),
    "service": (1000, 0.2),
    "traffic": (2000, 1),
    "tool": (2000, 0.5),
    "spend": (10_000, 2),
    "indirect": (2000, 0.5),
}


@dataclass(eq=False)
class ConnectionRecord:
    """What the journal has been told about one connection."""

    id: int
    target: Target
    counts: ByteCounts = field(default_factory=ByteCounts)
    reported: ByteCounts = field(default_factory=ByteCounts)
    last_verdict: Outcome | None = None  # None if it was over the budget

    def fields(self) -> dict[str, Any]:
        return {"id": self.id, "host": self.target.host, "port": self.target.port}


def _kind(verdict: Outcome, fields: dict[str, Any]) -> str:
    if verdict is Outcome.ALLOW:
        return "service" if "service" in fields else "allowed"
    return "quiet" if fields["reason"] in QUIET_REASONS else "refused"


class TrafficLog:
    def __init__(self, emit: Emit, clock: Clock) -> None:
        self._emit = emit
        self._clock = clock
        self._budgets = {kind: TokenBucket(*budget, clock) for kind, budget in _BUDGETS.items()}
        self._limits: dict[str, TokenBucket] = {}
        self._ids = itertools.count(1)
        self._open: set[ConnectionRecord] = set()
        self._left_out: dict[str, Counter[str]] = {}
        self._bytes_left_out = ByteCounts()
        self._summary_due = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def new_record(self, target: Target) -> ConnectionRecord:
        return ConnectionRecord(next(self._ids), target)

    def connection(self, record: ConnectionRecord, verdict: Outcome, **fields: Any) -> None:
        kind = _kind(verdict, fields)
        if record.last_verdict is Outcome.HOLD or self._within_budget(kind, record.target.host):
            record.last_verdict = verdict
            self._emit(Event.CONNECTION, **record.fields(), verdict=verdict, **fields)
        if verdict is Outcome.ALLOW:
            self._open.add(record)
            self._keep_ticking()

    def http(self, record: ConnectionRecord, verdict: Outcome, **fields: Any) -> None:
        if self._within_budget(_kind(verdict, fields), record.target.host):
            self._emit(Event.HTTP, **record.fields(), verdict=verdict, **fields)

    def indirect(
        self, record: ConnectionRecord, what: str, target: Target | None, verdict: Outcome, **fields: Any
    ) -> None:
        """Journal a contact by the provider at `record`. With no `target`, it is under that host."""
        place = target or record.target
        if self._within_budget("indirect" if verdict is Outcome.ALLOW else "refused", place.host):
            about = {"host": place.host, "port": place.port, "via": record.target.host, "what": what}
            self._emit(Event.INDIRECT, id=record.id, **about, any_host=not target, verdict=verdict, **fields)

    def tool(self, name: str, summary: str) -> None:
        if self._within_budget("tool", name):
            self._emit(Event.TOOL, name=name, summary=summary)

    def spend(self, **fields: Any) -> None:
        if self._within_budget("spend", fields["host"]):
            self._emit(Event.SPEND, **fields)

    def limit(self, name: str, text: str) -> None:
        if self._limits.setdefault(name, TokenBucket(1, 1 / _SUMMARY_SECONDS, self._clock)).take():
            self._emit(Event.LIMIT, limit=name, text=text)

    def closed(self, record: ConnectionRecord, *, cut: bool) -> None:
        if record not in self._open:
            return
        self._open.remove(record)
        if record.last_verdict:
            self._traffic(record, closed=True, cut=cut)
        else:
            self._bytes_left_out.sent += record.counts.sent
            self._bytes_left_out.received += record.counts.received
            self._keep_ticking()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._summarise()

    def _within_budget(self, kind: str, name: str) -> bool:
        if self._budgets[kind].take():
            return True
        names = self._left_out.setdefault(kind, Counter())
        names[name if name in names or len(names) < _HOSTS_IN_A_SUMMARY else "others"] += 1
        self._keep_ticking()
        return False

    def _traffic(self, record: ConnectionRecord, *, closed: bool = False, cut: bool = False) -> None:
        now, before = record.counts, record.reported
        record.reported = ByteCounts(now.sent, now.received)
        sent, received = now.sent - before.sent, now.received - before.received
        self._emit(Event.TRAFFIC, **record.fields(), sent=sent, received=received, closed=closed, cut=cut)

    def _keep_ticking(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_TRAFFIC_SECONDS, self._tick)

    def _tick(self) -> None:
        self._timer = None
        for record in tuple(self._open):
            if record.last_verdict and record.counts != record.reported and self._budgets["traffic"].take():
                self._traffic(record)
        if self._clock() >= self._summary_due:
            self._summarise()
        if self._open or self._left_out:
            self._keep_ticking()

    def _summarise(self) -> None:
        left_out, moved = self._left_out, self._bytes_left_out
        if not left_out and moved == ByteCounts():
            return
        self._left_out, self._bytes_left_out = {}, ByteCounts()
        self._summary_due = self._clock() + _SUMMARY_SECONDS
        total = sum(names.total() for names in left_out.values())
        self._emit(
            Event.LIMIT,
            limit="journal",
            text=f"The network is busy: {counted(total, 'event')} summed up in place of being listed.",
            left_out={kind: dict(names) for kind, names in left_out.items()},
            sent=moved.sent,
            received=moved.received,
        )
