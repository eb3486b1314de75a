"""The TUI of a session: the agent's pane, the panels and the status bar."""

import contextlib
import time
from collections import deque
from datetime import UTC, datetime
from typing import Any

from textual.app import ComposeResult
from textual.containers import Vertical

from containment.errors import ContainmentError
from containment.events import Entry, Event
from containment.session.attachment import Attachment, Ending
from containment.session.views import ChangedFile
from containment.terminal import outer
from containment.terminal.keys import Key
from containment.terminal.recording import Recorder
from containment.terminal.tokenizer import Focus, Token
from containment.text import counted, plain
from containment.tui import status
from containment.tui.attached import AttachedApp
from containment.tui.base import NOTICE_SECONDS
from containment.tui.driver import window_size
from containment.tui.feed import SessionFeed, SessionSnapshot
from containment.tui.formatting import BLANK, KeyTarget
from containment.tui.keymap import BY_ID, PREFIX, SESSION_ACTIONS, label
from containment.tui.layout import WindowLayout, pane_size
from containment.tui.panels.approvals import ApprovalsPanel
from containment.tui.panels.base import Panel
from containment.tui.panels.changes import ChangesPanel
from containment.tui.panels.left_out import LeftOutPanel
from containment.tui.panels.network import NetworkPanel

_FLOATING_COLUMNS = 56
_WIDTH_STEP = 6
_REDRAW_INTERVAL = 0.25
_BELL_INTERVAL = 2
_NOTICE_INTERVAL = 3
_JOURNAL_LIMIT = "journal"  # the log is thinned, and the agent loses nothing: no cause for alarm
_LAST_LINES = 1000
_JOINERS = "\u200c\u200d"


class SessionApp(AttachedApp):
    OFFERED = SESSION_ACTIONS
    QUIT = "Stop the agent?", "Its work and its conversation are kept. Next you can merge, keep or discard."

    def __init__(self, attachment: Attachment) -> None:
        super().__init__(attachment, pane_size(*window_size()))
        self.recorder = Recorder(self.session.folder.recording, *self.emulator.size)
        self.snapshot = SessionSnapshot({"name": attachment.name})
        self.window_layout = WindowLayout.load()
        self.approvals, self.network = ApprovalsPanel(self), NetworkPanel(self)
        self.changes, self.left_out = ChangesPanel(self), LeftOutPanel(self, self._copy)
        self.panels: list[Panel[Any]] = [self.approvals, self.network, self.changes, self.left_out]
        self.sidebar = Vertical(*self.panels, id="sidebar")
        self.bar = status.StatusBar(self._act_on_click)
        self.feed = SessionFeed(
            self, self.session, self._take_events, self._take_snapshot, self._take_changes
        )
        self._panel: Panel[Any] | None = None
        self._start_notices = [*attachment.report.notices, *attachment.report.unchanged]
        self._notices: deque[str] = deque(maxlen=20)
        self._unread = len(attachment.report.notices)
        self._limit = ""
        self._began = datetime.now(UTC).isoformat()
        self._redraw_due = False
        self._last_alert = 0.0
        self._last_notices: dict[str, float] = {}

    def compose(self) -> ComposeResult:
        self._arrange()
        yield from super().compose()
        yield self.sidebar
        yield self.bar

    def on_mount(self) -> None:
        for panel in self.panels:
            panel.update()
        self._show_status()
        self.feed.start()

    def on_resize(self) -> None:
        self._arrange()

    def _arrange(self) -> None:
        """Size the pane and the panels. If the panels do not fit, the open one floats over the pane."""
        columns = window_size()[0]
        beside = self.window_layout.panel_columns(columns)
        self.pane.styles.width = columns - beside
        self.sidebar.styles.width = beside or min(_FLOATING_COLUMNS, columns)
        self.sidebar.display = bool(beside or self._panel)
        self.sidebar.set_class(not beside, "cover")
        self.screen_stack[0].set_class(bool(beside), "with-panels")

    # The recording

    def received(self, data: bytes) -> None:
        super().received(data)
        self.recorder.output(data)

    def painted(self) -> None:
        super().painted()
        self.recorder.flush()

    def pane_resized(self, columns: int, rows: int) -> None:
        super().pane_resized(columns, rows)
        self.recorder.resize(*self.emulator.size)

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
        if self.left_out.count != counted_before:
            self._show_status()
        if not self._redraw_due:
            self._redraw_due = True
            self.set_timer(_REDRAW_INTERVAL, self._redraw_network)

    def _take_notice(self, entry: Entry) -> None:
        words, limit = str(entry.get("text", "")), str(entry.get("limit", ""))
        if limit == _JOURNAL_LIMIT:
            self._notices.append(words)
        elif limit:
            self._limit = limit
            self._show_status()
        if words in self._all_notices or str(entry.get("time", "")) < self._began:
            return
        self._notices.append(words)
        self._unread += 1
        self._show_status()
        if time.monotonic() - self._last_notices.get(limit, -_NOTICE_INTERVAL) >= _NOTICE_INTERVAL:
            self._last_notices[limit] = time.monotonic()
            title = f"The {limit} limit was hit" if limit else ""
            self.notify(words, title=title, severity="error" if limit else "warning", timeout=NOTICE_SECONDS)

    @property
    def _all_notices(self) -> list[str]:
        return [*self._start_notices, *self._notices]

    def _redraw_network(self) -> None:
        self._redraw_due = False
        self.network.update()

    def _take_snapshot(self, snapshot: SessionSnapshot) -> None:
        before, self.snapshot = self.snapshot, snapshot
        known = {request["id"] for request in before.requests}
        if new := [request for request in snapshot.requests if request["id"] not in known]:
            self._alert(f"{new[0]['kind']} {new[0]['target']}")
        if (before.requests, before.grants) != (snapshot.requests, snapshot.grants):
            self.approvals.update()
        self._show_status()

    def _alert(self, asked: str) -> None:
        if time.monotonic() - self._last_alert > _BELL_INTERVAL:
            self._last_alert = time.monotonic()
            self.terminal.send("\a" + outer.notification(self.session.name, f"The agent asks for {asked}"))
            if not self.on_main_screen:
                self.notify(plain(asked, limit=200), title="A request is waiting", severity="warning")

    def _take_changes(self, files: list[ChangedFile]) -> None:
        self.changes.take(files)
        self._show_status()

    def _show_status(self) -> None:
        below = self.emulator.position[1]
        if self.stopping:
            mode = "stopping…"
        elif self.keyboard.prefix:
            mode = f"{label(self.keymap.prefix)} …"
        elif self.pointer.browsing or below:
            mode = f"↑ {counted(below, 'line')} back" + " · Esc leaves" * self.pointer.browsing
        else:
            mode = ""
        changes = BLANK if self.sidebar.display else self.changes.summary
        unread = min(self._unread, len(self._all_notices))
        view = status.ViewState(mode, changes, self._limit, unread, self.left_out.count)
        self.bar.show(status.bar_items(self.snapshot, self.keymap, view))

    # The keyboard

    def key_target(self, key: Key | None = None) -> KeyTarget | None:
        return super().key_target(key) or self._panel

    def key_target_changed(self) -> None:
        super().key_target_changed()
        if self.dialog.question:  # or else a key that dismisses it would leave the next one to decide
            self._drop_choice()
        self._show_status()

    def route(self, token: Token) -> None:
        if token == Focus(gained=False):
            self._drop_choice()
        super().route(token)

    def _drop_choice(self) -> None:
        if self._panel:
            self._panel.drop_choice()

    def return_to_agent(self) -> None:
        super().return_to_agent()
        self.open_panel(None)

    def open_panel(self, scope: str | None) -> None:
        before, self._panel = self._panel, next((it for it in self.panels if scope == it.SCOPE), None)
        if self._panel:
            self.pointer.browsing = False
            self.clear_notifications()  # they would lie over it
        if before is not self._panel:
            for panel in filter(None, (before, self._panel)):
                panel.set_active(panel is self._panel)
            self._arrange()
            self.key_target_changed()

    def next_panel(self, step: int) -> None:
        shown = [panel for panel in self.panels if panel is not self.left_out or panel.active]
        at = shown.index(self._panel) if self._panel else 0
        self.open_panel(shown[(at + step) % len(shown)].SCOPE)
        self._drop_choice()

    def continue_suspended(self) -> None:
        if not self.snapshot.status.get("frozen"):
            super().continue_suspended()

    # Actions

    def act(self, action: str) -> None:
        """Run an action. A panel's action, from the palette or the help, only opens that panel."""
        scope = BY_ID[action].scope
        if scope == PREFIX and all(action != panel.SCOPE for panel in self.panels):
            return super().act(action)
        self.return_to_agent()
        return self.open_panel(action if scope == PREFIX else scope)

    def do_diff(self) -> None:
        # Importing it only now saves 45 ms of the 660 ms of CPU before the agent's screen shows.
        from containment.tui.review.screen import ReviewScreen

        self.return_to_agent()
        self.clear_notifications()
        self.push_screen(ReviewScreen(self.session, self.paste_text))

    def do_zoom(self) -> None:
        self.return_to_agent()
        if not self.window_layout.zoomed and not self.window_layout.panel_columns(window_size()[0]):
            self.notify(
                f"The agent has the whole window already. {self.keymap.chord('network')} opens a panel."
            )
        else:
            self.window_layout.zoomed = not self.window_layout.zoomed
            self._rearrange()

    def do_wider(self, step: int = _WIDTH_STEP) -> None:
        if now := self.window_layout.panel_columns(window_size()[0]):
            self.window_layout.width = now + step
            self._rearrange()

    def do_narrower(self) -> None:
        self.do_wider(-_WIDTH_STEP)

    def _rearrange(self) -> None:
        self._arrange()
        self._show_status()
        self.in_thread(self.window_layout.save)

    def do_freeze(self) -> None:
        self.in_thread(lambda: self.session.freeze(by="tui"))

    def do_thaw(self) -> None:
        self.in_thread(lambda: self.session.thaw(by="tui"))

    def do_status(self) -> None:
        self.dialog.ask(status.status_page(self.snapshot.status, self._all_notices))
        self._limit, self._unread = "", 0
        self._show_status()


def _run(app: AttachedApp) -> Ending:
    outcome = app.run()
    app.notices.print_unread()
    if isinstance(outcome, ContainmentError):
        raise outcome
    if outcome is None:
        app.attachment.stop()
        return Ending(0, "stopped")
    # A full-screen program takes its screen with it, as in any terminal, unless it has failed there.
    if not app.emulator.on_alternate_screen or (outcome.status and not app.stopping):
        lines = app.emulator.contents().rstrip().splitlines()[-_LAST_LINES:]
        print("".join(f"{plain(line, keep=_JOINERS)}\n" for line in lines), end="", flush=True)
    return outcome


def run_session(attachment: Attachment) -> Ending:
    """Run the TUI until the agent has ended and its work is saved. Its last output stays on the terminal."""
    app = SessionApp(attachment)
    with contextlib.closing(app.recorder), contextlib.closing(app.feed):
        return _run(app)


def run_plain(attachment: Attachment) -> Ending:
    """Show one command in the whole window, with no panels and no recording."""
    return _run(AttachedApp(attachment, window_size()))
