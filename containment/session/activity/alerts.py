"""Delivers each alert to the person's command, and once more: to a TUI that claims it, or to the desktop."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Coroutine, Mapping

from containment.errors import ContainmentError
from containment.events import Emit, Event
from containment.gateway.limits import TokenBucket
from containment.policy.policy import Policy
from containment.session.activity.notifiers import desktop_command, run_notifier
from containment.session.views import AlertKind, AlertView

EVENT_FORMAT = 1
_BURST, _INTERVAL = 10, 30
_CLAIM_SECONDS = 2
_LAST_CLAIM_SECONDS = 1
_EXIT_SECONDS = 5  # for what still runs when the session ends


class Alerts:
    """Holds a session's latest alert until it is claimed. `describe` gives more fields for the command."""

    def __init__(
        self, name: str, policy: Policy, emit: Emit, describe: Callable[[], Mapping[str, object]]
    ) -> None:
        self._name, self._policy, self._emit, self._describe = name, policy, emit, describe
        self._unclaimed: AlertView | None = None
        self._is_taken = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._budget = TokenBucket(_BURST, 1 / _INTERVAL, time.monotonic)
        self._has_dropped = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._one_command, self._one_popup = asyncio.Lock(), asyncio.Lock()

    def raise_alert(self, kind: AlertKind, text: str) -> None:
        if kind != "ended" and not self._budget.take():
            if not self._has_dropped:
                limit = f"Too many alerts: at most one in {_INTERVAL} seconds is passed on."
                self._emit(Event.LIMIT, limit="alerts", text=limit)
            self._has_dropped = True
            return
        self.withdraw()
        self._unclaimed = alert = AlertView(session=self._name, kind=kind, text=text)
        self._is_taken.clear()
        self._timer = asyncio.get_running_loop().call_later(_CLAIM_SECONDS, self._pass_to_desktop)
        self._emit(Event.ALERT, kind=kind, text=text)
        if self._policy.alert_command:
            self._start(
                self._run_command({"v": EVENT_FORMAT, **alert, **self._describe(), "time": time.time()})
            )

    def claim(self) -> AlertView | None:
        alert = self._unclaimed
        self.withdraw()
        return alert

    def withdraw(self) -> None:
        """Drop the alert that nobody has been shown yet."""
        self._unclaimed = None
        self._is_taken.set()
        if self._timer:
            self._timer.cancel()

    async def close(self, *, may_be_claimed: bool) -> None:
        if self._unclaimed and may_be_claimed:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_taken.wait(), _LAST_CLAIM_SECONDS)
        self._pass_to_desktop()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._tasks, return_exceptions=True), _EXIT_SECONDS)

    def _pass_to_desktop(self) -> None:
        if (alert := self.claim()) and self._policy.desktop_alerts:
            self._start(self._show_on_desktop(alert))

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _show_on_desktop(self, alert: AlertView) -> None:
        if command := desktop_command(f"containment: {self._name}", alert["text"]):
            with contextlib.suppress(ContainmentError):  # as it is whenever there is no desktop, over SSH say
                async with self._one_popup:
                    await run_notifier(command)

    async def _run_command(self, event: Mapping[str, object]) -> None:
        try:
            async with self._one_command:
                await run_notifier(self._policy.alert_command, json.dumps(event).encode() + b"\n")
        except ContainmentError as error:
            self._emit(Event.NOTICE, text=f"The command in alerts.command {error.cause}.")
        except asyncio.CancelledError:
            self._emit(Event.NOTICE, text="The command in alerts.command was cut short by the session's end.")
            raise
