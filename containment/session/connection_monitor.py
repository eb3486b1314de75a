"""Tells the person when a sandbox on another machine is out of reach, and shuts what expired meanwhile."""

import asyncio
import contextlib

from containment.errors import ContainmentError
from containment.events import Emit, Event
from containment.session.activity.tracker import ActivityTracker
from containment.session.hatches.registry import GrantRegistry
from containment.text import plain
from containment.units import format_duration

_ALERT_DELAY = 30  # seconds; most cuts have mended by then
_UNDO_TIMEOUT = 5  # seconds. A grant is shut at once, but a service may take long to stop
_MAX_CAUSES = 5  # that are journalled for one cut


class ConnectionMonitor:
    """A sandbox's `ConnectionWatcher`. `problem` is what `status` says, or empty."""

    def __init__(self, registry: GrantRegistry, tracker: ActivityTracker, emit: Emit, timeout: float) -> None:
        self.problem = ""
        self._registry, self._tracker, self._emit = registry, tracker, emit
        self._timeout = timeout
        self._causes: set[str] = set()
        self._alert: asyncio.TimerHandle | None = None

    def disconnected(self, why: ContainmentError) -> None:
        if not self.problem:
            self._tracker.set_disconnected(True)
            self._alert = asyncio.get_running_loop().call_later(_ALERT_DELAY, self._raise_alert)
        waits = f"The agent waits, and containment tries again for up to {format_duration(self._timeout)}."
        cause, fix = plain(why.cause), plain(f"{why.fix}\n{waits}".lstrip(), keep="\n")
        self.problem = f"{cause}\n{fix}"
        if cause not in self._causes and len(self._causes) < _MAX_CAUSES:
            self._causes.add(cause)
            self._emit(Event.DISCONNECT, cause=cause, fix=fix)

    async def before_reconnecting(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_UNDO_TIMEOUT):
                await self._registry.catch_up()

    def reconnected(self) -> None:
        if self.problem and self._alert:
            self.problem, self._causes = "", set()
            self._alert.cancel()
            self._emit(Event.RECONNECT)
            self._tracker.set_disconnected(False)

    def _raise_alert(self) -> None:
        self._tracker.report_problem(self.problem.partition("\n")[0])
