"""The three stages of an escape hatch: a proposal, a request for it, and a grant."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field

from containment.gateway.doors import Refusal
from containment.policy.hatches import Kind
from containment.policy.rules import Rule

Clock = Callable[[], float]


def time_since_boot() -> float:
    """The clock of deadlines: it counts a suspend and cannot be set. On macOS that is CLOCK_MONOTONIC."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


@dataclass(frozen=True)
class Proposal:
    """Exactly what an approval would open, and how to open it."""

    kind: Kind
    target: str
    # Opens the access, puts what closes it on the grant's stack, and returns how to use it.
    open: Callable[["Grant"], Awaitable[str]]
    detail: str = ""
    warnings: tuple[str, ...] = ()
    release: Callable[[], None] = lambda: None  # closes what was held open to pin the target
    is_private: bool = False  # approving it allows a private address
    lifts_routes: bool = False  # approving it lifts a rule's limits on methods and paths
    contents: tuple[str, ...] = ()  # all that it brings or runs, in lines; shown in full before a yes
    # A slow first step, such as a download, that opens nothing yet. A no, a freeze or a stop cancels it.
    prepare: Callable[["Grant"], Awaitable[None]] | None = None


@dataclass(eq=False)
class Request:
    """A proposal that waits for the person's decision."""

    id: str
    proposal: Proposal
    reason: str
    process: str | None
    seconds: float | None
    asked: float
    count: int = 1
    answer: "Grant | Rule | Refusal | None" = None
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class Grant:
    """Access that is open until a deadline. `stack` undoes all that was opened for it."""

    def __init__(
        self, id: str, proposal: Proposal, deadline: float | None, clock: Clock, wake: Callable[[], None]
    ) -> None:
        self.id = id
        self.kind = proposal.kind
        self.target = proposal.target
        self.vouched = proposal.is_private
        self.deadline = deadline
        self.latest_end = math.inf  # by the team's policy, whatever the extensions
        self.is_shortened = False  # that policy gave it less time than the person did
        self.request: str | None = None
        self.once = False
        self.usage = ""  # tells the agent how to use it
        self.stack = AsyncExitStack()
        self._clock = clock
        self._wake = wake
        self._cuts: dict[object, Callable[[], None]] = {}
        self._taken = False
        self._used = False
        self._shut = False

    @property
    def remaining(self) -> float | None:
        return None if self.deadline is None else max(0, self.deadline - self._clock())

    @property
    def end_due(self) -> str | None:
        return "used" if self._used else "expired" if self.remaining == 0 else None

    @property
    def is_open(self) -> bool:
        return not self._shut and not self.end_due

    @property
    def is_available(self) -> bool:
        return self.is_open and not self._taken

    def take(self) -> bool:
        """Claim it for one connection."""
        available = self.is_available
        self._taken = self._taken or self.once
        return available

    def use_up(self) -> None:
        self._used = True
        self._wake()

    @contextmanager
    def admit(self, cut: Callable[[], None]) -> Iterator[None]:
        """Register a connection for the length of the block. `cut` is called if the grant ends first."""
        if not self.is_open:
            cut()
        ticket = object()
        self._cuts[ticket] = cut
        try:
            yield
        finally:
            self._cuts.pop(ticket, None)
            if self.once and not self._cuts:
                self.use_up()

    def shut(self) -> None:
        """Refuse new connections and cut the open ones. The registry then unwinds the stack."""
        self._shut = True
        while self._cuts:
            self._cuts.popitem()[1]()
