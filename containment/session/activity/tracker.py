"""Works out a session's activity in its supervisor, and journals each change.

A waiting request outranks all else. Next comes what the terminal host reads off the screen. Model calls count
as work unless the agent's signs have proved reliable, since agents also make calls beside a turn.
"""

import asyncio
import math
import time
from collections.abc import Collection

from containment.events import Emit, Event
from containment.gateway.limits import TokenBucket
from containment.gateway.model_calls import ModelCalls
from containment.session.activity.alerts import Alerts
from containment.session.attachment import Ending
from containment.session.hatches.grants import Request
from containment.session.messages import ScreenReport
from containment.session.views import Activity, AlertKind
from containment.text import plain

# All in seconds. A change to anything but work must last this long, so that nothing flickers within a turn.
_DELAY = 0.5
_DELAY_UNSEEN = 2  # after a model call or a request, of which the screen may show nothing yet
_DELAY_TOOL = 60  # after a reply that asks for a tool, where no sign says whether that still runs
_FIRST_VIEW_LIMIT = 10  # for the TUI that starts a session to show it
_JOURNAL_BURST, _JOURNAL_INTERVAL = 1000, 5


class ActivityTracker:
    """Combines the evidence into one activity, and raises an alert where a change calls for one."""

    def __init__(
        self,
        emit: Emit,
        alerts: Alerts,
        calls: ModelCalls,
        *,
        has_tui: bool,
        is_headless: bool,
        is_seen: bool,
    ) -> None:
        """A headless command has no prompt to be idle at. `is_seen`: a TUI is about to show the session."""
        self.activity = Activity.WORKING
        self.is_attached = False
        self.alerts = alerts
        self._emit, self._calls = emit, calls
        self._has_tui, self._is_headless = has_tui, is_headless
        self._loop = asyncio.get_running_loop()
        self._in_view_until = self._loop.time() + _FIRST_VIEW_LIMIT if is_seen else 0
        self._screen = ScreenReport(Activity.WORKING if has_tui else Activity.IDLE, False, 0)
        self._has_requests = False
        self._in_flight = 0
        self._asked_for_tool = False
        self._busy_until = 0.0  # by the evidence of calls and requests
        self._is_turn = False  # whether the present work follows a prompt, unlike loading
        self._is_asking = False  # whether the agent's own prompt has shown for long enough
        self._screen_changed = 0.0
        self._is_running = self._is_frozen = self._is_disconnected = False
        self._timer: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()
        self._journalled: Activity | None = None
        self._budget = TokenBucket(_JOURNAL_BURST, 1 / _JOURNAL_INTERVAL, time.monotonic)
        calls.on_change = self._take_calls

    def start(self) -> None:
        self._is_running = True
        self._busy_until = 0 if self._has_tui else self._loop.time() + _DELAY_UNSEEN
        self._update()

    def stop(self) -> None:
        """The command is ending: the activity stays as it is, and whoever waits goes on waiting."""
        self._is_running = False
        self.alerts.withdraw()

    def report_ending(self, ending: Ending) -> None:
        if ending.reason == "exited":
            self._alert("ended", f"It has ended, with status {ending.status}.")
        elif ending.reason != "stopped":
            self._alert("ended", f"It was stopped at a limit: {ending.reason}.")

    def report_loss(self, cause: str) -> None:
        self.stop()
        self._alert("ended", plain(cause, limit=300))

    async def wait_until_not_working(self) -> Activity:
        """A frozen session keeps its activity, but only the person can let it go on."""
        while (self.activity is Activity.WORKING and not self._is_frozen) or not self._is_running:
            self._changed.clear()
            await self._changed.wait()
        activity = Activity.NEEDS_YOU if self._is_frozen else self.activity
        if activity is Activity.IDLE and self._calls.turns:  # what the caller does next is not in the turn
            await self._calls.turns.settle()
        return activity

    def set_frozen(self, is_frozen: bool) -> None:
        self._is_frozen = is_frozen
        self._changed.set()

    def set_disconnected(self, is_disconnected: bool) -> None:
        """A screen that stands still during a cut says nothing of the agent, which is only waiting."""
        self._is_disconnected = is_disconnected
        if self._screen.activity == Activity.IDLE:
            self._screen_changed = self._loop.time() + _DELAY_UNSEEN
        self._update()

    def report_problem(self, text: str) -> None:
        if self._is_running:
            self._alert("needs-you", plain(text, limit=300))

    def set_viewers(self, attached: bool, in_view: bool) -> None:
        if attached != self.is_attached:
            self._emit(Event.ATTACH, attached=attached)
        self.is_attached, self._in_view_until = attached, math.inf if in_view else 0
        if in_view:
            self.alerts.withdraw()

    def set_screen(self, report: ScreenReport) -> None:
        if report.activity != self._screen.activity:
            self._screen_changed = self._loop.time()
        self._is_turn |= report.prompts > self._screen.prompts
        self._screen = report
        self._update()

    def set_requests(self, requests: Collection[Request]) -> None:
        had_requests, self._has_requests = self._has_requests, bool(requests)
        if had_requests and not requests:
            self._busy_until = max(self._busy_until, self._loop.time() + _DELAY_UNSEEN)
        self._update()
        if requests and not had_requests and self._is_running:
            asked = next(iter(requests)).proposal
            self._alert("needs-you", f"A request is waiting: {asked.kind} {plain(asked.target, limit=100)}")

    def _take_calls(self) -> None:
        has_begun, self._in_flight = self._calls.in_flight > self._in_flight, self._calls.in_flight
        self._asked_for_tool = not has_begun and (self._asked_for_tool or self._calls.ended_with_tool_call)
        self._busy_until = self._loop.time() + (_DELAY_TOOL if self._asked_for_tool else _DELAY_UNSEEN)
        self._update()

    def _update(self) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._is_running:
            return
        now, was_asking = self._loop.time(), self._is_asking
        activity, until = self._judge(now)
        self._is_asking = self._screen.activity == Activity.NEEDS_YOU and now >= self._screen_changed + _DELAY
        before, self.activity = self.activity, activity
        self._is_turn |= activity is not Activity.IDLE and self._in_flight > 0
        if self._calls.turns:
            self._calls.turns.take_activity(is_idle=activity is Activity.IDLE)
        if activity is not before:
            self._changed.set()
            if activity is Activity.WORKING:
                self.alerts.withdraw()
        if activity is not self._journalled:
            if self._budget.take():
                self._journalled = activity
                self._emit(Event.ACTIVITY, activity=activity)
            else:  # the journal skips changes, and catches up with the last one
                until = min(until, now + _JOURNAL_INTERVAL)
        if self._is_asking and not was_asking:
            self._alert("needs-you", "The agent is asking you something.")
        if activity is Activity.IDLE:
            if before is not Activity.IDLE and self._is_turn:
                self._alert("finished", "The agent has finished its turn.")
            self._is_turn &= before is Activity.IDLE
        if until < math.inf:
            self._timer = self._loop.call_later(max(until - now, 0.01), self._update)

    def _judge(self, now: float) -> tuple[Activity, float]:
        """The activity, and when time alone can change it."""
        shown, steady_at = Activity(self._screen.activity), self._screen_changed + _DELAY
        if self._has_requests:
            return Activity.NEEDS_YOU, steady_at if now < steady_at else math.inf
        if self._is_disconnected:
            return self.activity, math.inf
        if shown is Activity.WORKING or self._is_headless:
            return Activity.WORKING, math.inf
        if shown is Activity.IDLE and not self._screen.is_reliable:
            if self._in_flight:
                return Activity.WORKING, math.inf
            if now < self._busy_until:
                return Activity.WORKING, self._busy_until
        elif shown is Activity.IDLE and self._in_flight and self.activity is Activity.WORKING:
            steady_at = self._screen_changed + _DELAY_UNSEEN
        return (self.activity, steady_at) if now < steady_at else (shown, math.inf)

    def _alert(self, kind: AlertKind, text: str) -> None:
        """The caller of `run` sees its end, but may be a script that shows no request."""
        if self._loop.time() >= self._in_view_until and (self._has_tui or kind == "needs-you"):
            self.alerts.raise_alert(kind, text)
