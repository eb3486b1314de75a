"""Gives the app what the watcher finds: who needs the person, each alert, and the overview's rows."""

from typing import TYPE_CHECKING

from containment.session.views import AlertView
from containment.terminal import outer
from containment.tui.overview.counter import ChangeCounter
from containment.tui.overview.summary import Group, SessionSummary
from containment.tui.overview.watcher import SessionWatcher

if TYPE_CHECKING:
    from containment.tui.app import SessionsApp
    from containment.tui.overview.screen import OverviewScreen

_ALERT_SECONDS = 8


class AllSessions:
    def __init__(self, app: "SessionsApp") -> None:
        self._app = app
        self._summaries: list[SessionSummary] | None = None
        self._screen: OverviewScreen | None = None
        self._counter = ChangeCounter(app)
        self.watcher = SessionWatcher(app, self._take, self._show_alert)
        self.watcher.start()

    def has_terminal(self, name: str) -> bool:
        return all(it.has_terminal for it in self._summaries or () if it.name == name)

    def make_screen(self, wanted: str | None) -> "OverviewScreen":
        from containment.tui.overview.screen import OverviewScreen  # late: many TUIs never show it

        self._screen = OverviewScreen(self._app, self.watcher, self._counter, wanted)
        if self._summaries is not None:
            self._screen.take(self._summaries)
        return self._screen

    def _take(self, summaries: list[SessionSummary]) -> None:
        self._summaries = summaries
        running = sorted((it for it in summaries if it.has_terminal), key=lambda it: it.status["created"])
        needing = [it.name for it in summaries if it.group is Group.NEEDS_YOU]
        self._app.take_sessions([it.name for it in running], needing)
        if self._screen in self._app.screen_stack and self._screen:
            self._screen.take(summaries)

    def _show_alert(self, alert: AlertView) -> None:
        app, name, needs_person = self._app, alert["session"], alert["kind"] == "needs-you"
        app.terminal.send("\a" + outer.notification(name, alert["text"]))
        # A notice would only cover what the screen says already, or a request that is being read.
        if app.screen is self._screen or (app.on_main_screen and name == app.front_name):
            return
        if needs_person:
            others = set(app.needing) - {name, app.front_name}
            way = f"\n{app.keymap.chord('next-waiting')} goes {'to each that waits' if others else 'there'}."
        else:
            way = f"\n{app.keymap.chord('overview')} shows all sessions."
        app.notify(
            alert["text"] + way * app.on_main_screen,
            title=f"{name} needs you" if needs_person else name,
            severity="warning" if needs_person else "information",
            timeout=_ALERT_SECONDS,
        )
