"""What is known of one session at one moment, and the order in which sessions are listed."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from containment.session.record import State
from containment.session.views import Activity, GrantView, RequestView, Status, unanswered


class Group(IntEnum):
    """The parts of the list, from the top."""

    NEEDS_YOU = 0
    RUNNING = 1
    KEPT = 2
    FINISHED = 3


@dataclass(frozen=True)
class SessionSummary:
    status: Status
    requests: list[RequestView] = field(default_factory=list)
    grants: list[GrantView] = field(default_factory=list)
    since: float | None = None  # when its oldest request came, or else its activity began, if that is known
    has_terminal: bool = False  # false for `run`
    work_stamp: tuple[int, ...] = ()  # differs whenever its changed files may
    taken: float = field(default_factory=time.time)

    @property
    def name(self) -> str:
        return self.status["name"]

    @property
    def identity(self) -> tuple[str, float]:
        """Tells it from a later session of the same name."""
        return self.name, self.status["created"]

    @property
    def is_running(self) -> bool:
        return self.status["state"] == State.RUNNING

    @property
    def group(self) -> Group:
        if not self.is_running:
            return Group.KEPT if self.status["state"] in (State.KEPT, State.DAMAGED) else Group.FINISHED
        needs_person = unanswered(self.requests) or self.status.get("activity") == Activity.NEEDS_YOU
        return Group.NEEDS_YOU if needs_person else Group.RUNNING

    def requests_now(self) -> list[RequestView]:
        """The requests, with the time that has passed added, so that nobody need ask again."""
        passed = time.time() - self.taken
        return [{**it, "waited": it["waited"] + passed} for it in self.requests]

    def grants_now(self) -> list[GrantView]:
        passed = time.time() - self.taken
        return [
            it if it["remaining"] is None else {**it, "remaining": max(0, it["remaining"] - passed)}
            for it in self.grants
        ]


def in_order(summaries: Iterable[SessionSummary]) -> list[SessionSummary]:
    """The longest wait comes first. Running sessions keep their places as they work and rest."""

    def place(summary: SessionSummary) -> tuple[Group, float, str]:
        moments = {Group.NEEDS_YOU: summary.since or 0, Group.RUNNING: summary.status["created"]}
        return summary.group, moments.get(summary.group, -summary.status["updated"]), summary.name

    return sorted(summaries, key=place)


def next_in_need(
    summaries: Iterable[SessionSummary], current: SessionSummary | None
) -> SessionSummary | None:
    """The one after `current` among those that need the person, or else the one that has waited longest."""
    waiting = [it for it in summaries if it.group is Group.NEEDS_YOU]
    after = next((at + 1 for at, it in enumerate(waiting) if it is current), 0)
    return waiting[after % len(waiting)] if waiting else None
