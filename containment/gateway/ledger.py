"""What the journal is told. Past a budget, events are summed up, so a flood cannot fill the disk."""

import asyncio
import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from containment.events import Emit, Event
from containment.gateway.limits import Allowance, Clock
from containment.gateway.streams import Counts
from containment.policy.hosts import Target
from containment.policy.rules import QUIET_REASONS, Outcome, Reason
from containment.text import counted

_TRAFFIC_SECONDS = 1.0
_SUMMARY_SECONDS = 30.0
_HOSTS_IN_A_SUMMARY = 10
# Each kind has a budget of its own (at once, then a second), so that a flood of one hides no other.
_BUDGETS = {
    "allowed": (10_000, 1),
    "refused": (1000, 0.2),
    "quiet": (200, 0.02),
    "traffic": (2000, 1),
    "tool": (2000, 0.5),
    "indirect": (2000, 0.5),
}


@dataclass(eq=False)
class Account:
    """One connection, as the journal knows it."""

    id: int
    target: Target
    counts: Counts = field(default_factory=Counts)
    reported: Counts = field(default_factory=Counts)
    shown: Outcome | None = None  # its last verdict in the journal

    def fields(self) -> dict[str, Any]:
        return {"id": self.id, "host": self.target.host, "port": self.target.port}


def _kind(verdict: Outcome, reason: Reason) -> str:
    if verdict is Outcome.ALLOW:
        return "allowed"
    return "quiet" if reason in QUIET_REASONS else "refused"


class Ledger:
    def __init__(self, emit: Emit, clock: Clock) -> None:
        self._emit = emit
        self._clock = clock
        self._budgets = {kind: Allowance(*budget, clock) for kind, budget in _BUDGETS.items()}
        self._limits: dict[str, Allowance] = {}
        self._ids = itertools.count(1)
        self._open: set[Account] = set()
        self._left_out: dict[str, Counter[str]] = {}
        self._bytes_left_out = Counts()
        self._summary_due = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def account(self, target: Target) -> Account:
        return Account(next(self._ids), target)

    def connection(self, account: Account, verdict: Outcome, **fields: Any) -> None:
        if account.shown is Outcome.HOLD or self._afford(
            _kind(verdict, fields["reason"]), account.target.host
        ):
            account.shown = verdict
            self._emit(Event.CONNECTION, **account.fields(), verdict=verdict, **fields)
        if verdict is Outcome.ALLOW:
            self._open.add(account)
            self._keep_ticking()

    def http(self, account: Account, verdict: Outcome, **fields: Any) -> None:
        if self._afford(_kind(verdict, fields["reason"]), account.target.host):
            self._emit(Event.HTTP, **account.fields(), verdict=verdict, **fields)

    def indirect(
        self, account: Account, what: str, target: Target | None, verdict: Outcome, **fields: Any
    ) -> None:
        """`account` is the connection to the provider. With no `target`, the event is under that host."""
        place = target or account.target
        if self._afford("indirect" if verdict is Outcome.ALLOW else "refused", place.host):
            about = {"host": place.host, "port": place.port, "via": account.target.host, "what": what}
            self._emit(Event.INDIRECT, id=account.id, **about, any_host=not target, verdict=verdict, **fields)

    def tool(self, name: str, summary: str) -> None:
        if self._afford("tool", name):
            self._emit(Event.TOOL, name=name, summary=summary)

    def limit(self, name: str, text: str) -> None:
        if self._limits.setdefault(name, Allowance(1, 1 / _SUMMARY_SECONDS, self._clock)).take():
            self._emit(Event.LIMIT, limit=name, text=text)

    def closed(self, account: Account, *, cut: bool) -> None:
        if account not in self._open:
            return
        self._open.remove(account)
        if account.shown:
            self._traffic(account, closed=True, cut=cut)
        else:
            self._bytes_left_out.sent += account.counts.sent
            self._bytes_left_out.received += account.counts.received
            self._keep_ticking()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._sum_up()

    def _afford(self, kind: str, name: str) -> bool:
        if self._budgets[kind].take():
            return True
        names = self._left_out.setdefault(kind, Counter())
        names[name if name in names or len(names) < _HOSTS_IN_A_SUMMARY else "others"] += 1
        self._keep_ticking()
        return False

    def _traffic(self, account: Account, *, closed: bool = False, cut: bool = False) -> None:
        now, before = account.counts, account.reported
        account.reported = Counts(now.sent, now.received)
        sent, received = now.sent - before.sent, now.received - before.received
        self._emit(Event.TRAFFIC, **account.fields(), sent=sent, received=received, closed=closed, cut=cut)

    def _keep_ticking(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_TRAFFIC_SECONDS, self._tick)

    def _tick(self) -> None:
        self._timer = None
        for account in tuple(self._open):
            if account.shown and account.counts != account.reported and self._budgets["traffic"].take():
                self._traffic(account)
        if self._clock() >= self._summary_due:
            self._sum_up()
        if self._open or self._left_out:
            self._keep_ticking()

    def _sum_up(self) -> None:
        left_out, moved = self._left_out, self._bytes_left_out
        if not left_out and moved == Counts():
            return
        self._left_out, self._bytes_left_out = {}, Counts()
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
