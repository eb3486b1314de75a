"""The view of one session: its agent and its shell, and the panels, status and notices that go with them."""

import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from textual.containers import Vertical

from containment.events import Entry, Event
from containment.policy.hatches import BUDGET
from containment.session.links import Link
from containment.session.views import ChangedFile
from containment.terminal import outer
from containment.tui import status
from containment.tui.base import NOTICE_SECONDS, Value
from containment.tui.command_view import CommandView
from containment.tui.dialog import Asker, SessionDialog
from containment.tui.feed import SessionFeed, SessionSnapshot
from containment.tui.formatting import BLANK
from containment.tui.panels.approvals import ApprovalsPanel
from containment.tui.panels.base import Panel
from containment.tui.panels.changes import ChangesPanel
from containment.tui.panels.left_out import LeftOutPanel
from containment.tui.panels.network import NetworkPanel
from containment.tui.shell import SessionShell

if TYPE_CHECKING:
    from containment.tui.front import FrontApp

_REDRAW_INTERVAL = 0.25
_BELL_INTERVAL = 2
_NOTICE_INTERVAL = 3
_RECONNECTING = "Reconnecting"
_JOURNAL_LIMIT = "journal"  # the log is thinned, and the agent loses nothing: no cause for alarm


def _limit_title(limit: str) -> str:
    return f"The {limit} limit was hit"


class SessionView:
    def __init__(self, app: "FrontApp", link: Link, *, is_new: bool) -> None:
        """`is_new` says that the session has just started, so nobody has seen its notices or requests."""
        self._app, self.name, self.keymap = app, link.name, app.keymap
        self.agent = CommandView(app, link, app.take_endings)
        self.agent.is_frozen = lambda: bool(self.snapshot.status.get("frozen"))
        self.session = self.agent.session
        self.shell = SessionShell(app, self.session, lambda: app.front is self)
        self.dialog: Asker = SessionDialog(app.dialog, lambda: app.front is self and app.on_main_screen)
        self.snapshot = SessionSnapshot({"name": self.name})
        self.approvals, self.network = ApprovalsPanel(self), NetworkPanel(self)
        self.changes, self.left_out = ChangesPanel(self), LeftOutPanel(self, self.agent.copy)
        self.panels: list[Panel[Any]] = [self.approvals, self.network, self.changes, self.left_out]
        self.panel: Panel[Any] | None = None  # the one that has the keyboard
        self.sidebar = Vertical(*self.panels, classes="sidebar")
        self.feed = SessionFeed(app, self.session, self._take_events, self._take_snapshot, self._take_changes)
        self._start_notices = [*link.report.notices, *link.report.unchanged]
        self._notices: deque[str] = deque(maxlen=20)
        self._unread = len(link.report.notices)
        self._limit = ""
        self._budget_notices: set[str] = set()
        self._began = datetime.now(UTC).isoformat()
        self._redraw_due = False
        self._rings = is_new  # what was asked out of view has been announced as an alert
        self._last_bell = 0.0
        self._last_notices: dict[str, float] = {}
        if not is_new:
            self.agent.notices.skip()

    @property
    def command(self) -> CommandView | None:
        """What has the pane: the agent, the shell, or nothing while the shell starts."""
        return self.shell.command if self.shell.has_pane else self.agent

    @property
    def commands(self) -> list[CommandView]:
        return [self.agent, *filter(None, [self.shell.command])]

    def set_shown(self, shown: bool) -> None:
        """Follow the session only while its panels and status can be seen."""
        if shown:
            self.feed.resume()
        elif self.feed.is_running:
            self.feed.pause()
            self._rings = False

    def close(self) -> None:
        """Detach from the agent, and end the shell."""
        self.feed.close()
        self.shell.close()
        self.agent.link.close()

    def in_thread(self, work: Callable[[], Value], then: Callable[[Value], object] = lambda _: None) -> None:
        self._app.in_thread(work, then, about=self.name)

    # Updates from the session

    def _take_events(self, entries: list[Entry]) -> None:
        counted_before = self.left_out.count
        for entry in entries:
            self.network.traffic.take(entry)
            if entry["event"] == Event.START:
                self._limit = ""
                self.left_out.take([], 0)
            elif entry["event"] == Event.LEFT_OUT:
                self.left_out.take(entry["things"], entry["count"])
            elif entry["event"] in (Event.LIMIT, Event.NOTICE):
                self._take_notice(entry)
            elif entry["event"] == Event.DISCONNECT:
                self._take_disconnect(entry)
            elif entry["event"] == Event.RECONNECT and self._app.front is self:
                self._app.withdraw_notices(lambda notice: notice.title == _RECONNECTING)
            elif entry["event"] == Event.GRANT and entry.get("kind") == BUDGET:
                self._take_raised_budget(entry)
        if self.left_out.count != counted_before:
            self._app.show_status()
        if not self._redraw_due:
            self._redraw_due = True
            self._app.set_timer(_REDRAW_INTERVAL, self._redraw_network)

    def _take_raised_budget(self, entry: Entry) -> None:
        """Take back what said that it is spent. An agent that was refused does not try again by itself."""
        if self._limit == BUDGET:
            self._limit = ""
        spent, self._budget_notices = self._budget_notices, set()
        for words in spent.intersection(self._notices):
            self._notices.remove(words)
            self._unread = max(0, self._unread - 1)
        self._app.show_status()
        if self._app.front is self and str(entry.get("time", "")) >= self._began:
            self._app.withdraw_notices(lambda notice: notice.title == _limit_title(BUDGET))
            self._app.notify("Tell the agent to go on.", title=f"The budget is now {entry.get('target')}")

    def _take_disconnect(self, entry: Entry) -> None:
        if self._app.front is self and str(entry.get("time", "")) >= self._began:
            words = f"{entry.get('cause', '')}\n{entry.get('fix', '')}"
            self._app.notify(words, title=_RECONNECTING, severity="warning", timeout=NOTICE_SECONDS)

    def _take_notice(self, entry: Entry) -> None:
        words, limit = str(entry.get("text", "")), str(entry.get("limit", ""))
        if limit == _JOURNAL_LIMIT:
            self._notices.append(words)
        elif limit:
            self._limit = limit
            self._app.show_status()
        if words in self._all_notices or str(entry.get("time", "")) < self._began:
            return
        self._notices.append(words)
        self._unread += 1
        if limit == BUDGET:
            self._budget_notices.add(words)
        self._app.show_status()
        is_due = time.monotonic() - self._last_notices.get(limit, -_NOTICE_INTERVAL) >= _NOTICE_INTERVAL
        if is_due and self._app.front is self:
            self._last_notices[limit] = time.monotonic()
            title = _limit_title(limit) if limit else ""
            self._app.notify(
                words, title=title, severity="error" if limit else "warning", timeout=NOTICE_SECONDS
            )

    @property
    def _all_notices(self) -> list[str]:
        return [*self._start_notices, *self._notices]

    def _redraw_network(self) -> None:
        self._redraw_due = False
        self.network.update()

    def _take_snapshot(self, snapshot: SessionSnapshot) -> None:
        before, self.snapshot = self.snapshot, snapshot
        known = {request["id"] for request in before.requests}
        new = [request for request in snapshot.requests if request["id"] not in known]
        if new and self._rings and self.agent.is_in_view:
            self._ring(f"{new[0]['kind']} {new[0]['target']}")
        self._rings = self.feed.is_running
        if (before.requests, before.grants) != (snapshot.requests, snapshot.grants):
            self.approvals.update()
        self._app.show_status()

    def _ring(self, asked: str) -> None:
        if time.monotonic() - self._last_bell > _BELL_INTERVAL:
            self._last_bell = time.monotonic()
            self._app.terminal.send("\a" + outer.notification(self.name, f"The agent asks for {asked}"))

    def _take_changes(self, files: list[ChangedFile]) -> None:
        self.changes.take(files)
        self._app.show_status()

    # The status

    def state(self) -> status.ViewState:
        changes = BLANK if self.sidebar.display else self.changes.summary
        unread = min(self._unread, len(self._all_notices))
        return status.ViewState("", changes, self._limit, unread, self.left_out.count, self.shell.has_pane)

    def show_status_page(self) -> None:
        self.dialog.ask(status.status_page(self.snapshot.status, self._all_notices))
        self._limit, self._unread = "", 0
        self._app.show_status()

    # The panels

    def act(self, action: str) -> None:
        if self._app.front is self:
            self._app.act(action)

    def drop_choice(self) -> None:
        if self.panel:
            self.panel.drop_choice()

    def open_panel(self, scope: str | None) -> None:
        if scope and self._app.front is not self:  # a click that was on its way during a switch
            return
        before, self.panel = self.panel, next((it for it in self.panels if scope == it.SCOPE), None)
        if self.panel:
            for command in self.commands:
                command.pointer.browsing = False
            self._app.clear_notifications()  # they would lie over it
        if before is not self.panel:
            for panel in filter(None, (before, self.panel)):
                panel.set_active(panel is self.panel)
            self._app.arrange()
            self._app.key_target_changed()

    def next_panel(self, step: int) -> None:
        shown = [panel for panel in self.panels if panel is not self.left_out or panel.active]
        at = shown.index(self.panel) if self.panel else 0
        self.open_panel(shown[(at + step) % len(shown)].SCOPE)
        self.drop_choice()
