"""The overview: it lays out the list and the details, and gives each key to the right one."""

import contextlib
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.containers import Container
from textual.screen import Screen

from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.session.terminal_host.client import peek
from containment.terminal.keys import Key
from containment.tui.dialog import Dialog
from containment.tui.keymap import OVERVIEW, PREFIX
from containment.tui.overview import bars
from containment.tui.overview.commands import SessionCommands
from containment.tui.overview.counter import ChangeCounter
from containment.tui.overview.details import SessionDetails
from containment.tui.overview.requests import ApprovalsOwner
from containment.tui.overview.session_list import CHOOSE, SessionList
from containment.tui.overview.summary import SessionSummary, next_in_need
from containment.tui.overview.watcher import SessionWatcher
from containment.tui.status import StatusBar

if TYPE_CHECKING:
    from containment.tui.app import SessionsApp

_LIST_COLUMNS, _MIN_WIDE_COLUMNS = 76, 136
_MIN_DETAILS_ROWS, _MIN_PANEL_ROWS, _MIN_SCREEN_ROWS = 6, 16, 12
_TYPING_PAUSE = 0.7
_SETTLE_SECONDS = 1.0  # a request that has only just come may not have been seen
_JUMPS = {"pageup": -5, "pagedown": 5, "home": -(1 << 30), "end": 1 << 30}
_BEFORE_DRAWN = "overview-back", "overview-leave", "overview-new"
_AFTER_PREFIX = {"overview": "back", "next-waiting": "next", "approvals": "answer", "diff": "review"}
_AFTER_PREFIX |= {"next": "down", "previous": "up", "detach": "leave", "quit": "leave", "help": "help"}
_AFTER_PREFIX |= {"fork": "fork"}


class OverviewScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    DEFAULT_CSS = """
    OverviewScreen {
        layers: base dialog; overflow: hidden; background: $background;
        #heading { dock: top; }
        #body.wide { layout: horizontal; }
        #side > * { height: 100%; }
        #side ApprovalsPanel.active { max-height: 24; border: heavy $primary; }
    }
    """

    def __init__(
        self, app: "SessionsApp", watcher: SessionWatcher, counter: ChangeCounter, wanted: str | None
    ) -> None:
        """`wanted` names the session to choose at first. An empty name means the first, and None none."""
        super().__init__()
        self._app, self._watcher, self._counter, self._wanted = app, watcher, counter, wanted
        self.dialog = Dialog(self._dialog_changed, self._act)
        self._list = SessionList(app.keymap, counter.files, self._click)
        self._details = SessionDetails()
        self._side = Container(self._details, id="side")
        self._body = Container(self._list, self._side, id="body")
        self._heading, self._hints = StatusBar(self._click), StatusBar(self._click)
        self._heading.id = "heading"
        self._commands = SessionCommands(app, self.dialog)
        self._answering: ApprovalsOwner | None = None
        self._arrivals: dict[tuple[str, str], float] = {}  # when each session's first request was drawn
        self._peeked: tuple[tuple[str, float] | None, str] = None, ""
        self._peeking: set[str] = set()
        self._has_room_for_screen = self._after_prefix = False
        self._typing_until = 0.0

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._body, self._hints, self.dialog)

    def on_mount(self) -> None:
        self._counter.changed = self._redraw
        self.set_interval(1, self._tick)
        self.watch(self._app, "app_focus", self._focus_changed, init=False)
        self._list.first_drawn = lambda: self.call_after_refresh(self._tick)
        self._redraw()

    def on_screen_resume(self) -> None:
        self._watcher.want_details(True)

    def on_screen_suspend(self) -> None:
        self._watcher.want_details(False)

    def on_resize(self) -> None:
        self._redraw()
        self.call_next(self.dialog.arrange_text)

    # Drawing

    def take(self, summaries: Sequence[SessionSummary]) -> None:
        self._list.take(summaries)
        firsts = [(it.name, it.requests[0]["id"]) for it in summaries if it.requests]
        self._arrivals = {it: self._arrivals.get(it, time.monotonic()) for it in firsts}
        if self._wanted == "":
            self._choose(next(iter(self._list.listed), None))
        elif wanted := next((it for it in summaries if it.name == self._wanted), None):  # it may be very new
            self._choose(wanted)
        self._redraw()

    def _tick(self) -> None:
        if self.is_active:
            self._peek()
            self._redraw()

    def _redraw(self) -> None:
        if not self.is_attached:
            return None
        summaries, chosen = self._list.summaries or (), self._list.chosen
        if answering := self._answering:
            if not (chosen and chosen.identity == answering.identity and chosen.is_running):
                return self._close_approvals()
            answering.take(chosen)
            self._hints.show(bars.answering_hints(chosen.name))
        else:
            self._hints.show(bars.hints(self._app.keymap, summaries, chosen, has_front=self._has_front))
        self._heading.show(bars.heading(summaries))
        is_peeked = chosen and chosen.is_running and chosen.identity == self._peeked[0]
        self._details.show(chosen, summaries, self._counter.files, self._peeked[1] if is_peeked else "")
        if self._list.drawn:  # git would delay the first rows
            self._counter.count(self._list.listed)
        self._arrange()
        self._list.redraw()
        return None

    def _arrange(self) -> None:
        """Put the details beside the list, or below it in the rows that it leaves, or nowhere."""
        columns, rows = self._app.size.width, self._app.size.height - 2
        is_wide = columns >= _MIN_WIDE_COLUMNS
        spare = rows - 1 - len(self._list.lines(spaced=True))
        if spare < _MIN_DETAILS_ROWS:
            spare = rows - len(self._list.lines(spaced=False))
        side = rows if is_wide else max(spare, rows // 3 if rows >= 30 else 0)
        side = min(rows, max(side, _MIN_PANEL_ROWS)) if self._answering else side
        has_side = bool(self._answering or (self._list.listed and side >= _MIN_DETAILS_ROWS))
        self._body.set_class(is_wide, "wide")
        self._side.display, self._details.display = has_side, not self._answering
        self._side.styles.width, self._side.styles.height = "1fr", side
        self._list.styles.width = _LIST_COLUMNS if is_wide and has_side else columns
        self._list.styles.height = rows - side if has_side and not is_wide else rows
        self._has_room_for_screen = has_side and side >= _MIN_SCREEN_ROWS and not self._answering

    def _peek(self) -> None:
        def read(name: str) -> str:
            with contextlib.suppress(ContainmentError, OSError):
                return peek(Session(name))
            return ""

        def show(summary: SessionSummary, screen_text: str) -> None:
            self._peeking.discard(summary.name)
            if self._list.chosen and self._list.chosen.identity == summary.identity:
                self._peeked = summary.identity, screen_text
                self._redraw()

        chosen = self._list.chosen
        is_wanted = self._has_room_for_screen and self._list.drawn
        if is_wanted and chosen and chosen.has_terminal and chosen.name not in self._peeking:
            self._peeking.add(chosen.name)
            self._app.in_thread(partial(read, chosen.name), partial(show, chosen))

    # Input

    def press(self, key: Key) -> None:
        keymap, now = self._app.keymap, time.monotonic()
        after_prefix, self._after_prefix = self._after_prefix, key.name == keymap.prefix
        if self._after_prefix:
            return
        if after_prefix:
            if name := _AFTER_PREFIX.get(keymap.action(PREFIX, key.name) or ""):
                self._close_approvals()
                self._act(f"overview-{name}")
        elif self.dialog.question:
            self.dialog.press(key)
        elif self._answering:
            self._answering.panel.press(key)
        elif not self._list.drawn and keymap.action(OVERVIEW, key.name) not in _BEFORE_DRAWN:
            return  # there is nothing to see yet
        elif (key.text or key.name == "enter") and now < self._typing_until:
            self._typing_until = now + _TYPING_PAUSE
        elif action := keymap.action(OVERVIEW, key.name):
            self._act(action)
        elif key.name in _JUMPS:
            self._step(_JUMPS[key.name])
        elif key.text:  # these are words for an agent, so the letters that follow are no commands
            self._typing_until = now + _TYPING_PAUSE

    def paste(self, text: str) -> None:
        if self._answering:
            self._answering.panel.drop_choice()
        self.dialog.paste(text)

    def _dialog_changed(self) -> None:
        if self._answering and self.dialog.question:  # or a key that dismisses it would leave one to decide
            self._answering.panel.drop_choice()

    def _focus_changed(self, has_focus: bool) -> None:
        if self._answering and not has_focus:
            self._answering.panel.drop_choice()

    def _click(self, action: str) -> None:
        was_busy = self.dialog.question or self._answering
        self._close_approvals()
        if action.startswith(CHOOSE):
            clicked = next((it for it in self._list.listed if CHOOSE + it.name == action), None)
            if clicked and clicked is self._list.chosen and not was_busy:
                return self._act("overview-open")
            return self._choose(clicked)
        return self._act(action) if action and not was_busy else None

    # Actions

    @property
    def _has_front(self) -> bool:
        return self._app.front_name is not None

    def _act(self, action: str) -> None:
        name, chosen = action.removeprefix("overview-"), self._list.chosen
        match name:
            case "up" | "down":
                self._step(1 if name == "down" else -1)
            case "next":
                if following := next_in_need(self._list.listed, chosen):
                    self._choose(following)
                else:
                    self.notify("No session needs you.", timeout=2)
            case "finished":
                self._list.shows_finished = not self._list.shows_finished
                self._redraw()
            case "new":
                self._commands.start(self._list.summaries or ())
            case "help":
                self.dialog.ask(bars.help_page(self._app.keymap))
            case "leave":
                self._app.detach()
            case "back" if self._has_front and self.is_active:
                self.dismiss()
            case "open" if chosen and chosen.requests and not chosen.has_terminal:
                self._open_approvals()
            case "answer":
                self._open_approvals()
            case "open" | "review" | "fork" | "resume" | "stop" if chosen:
                getattr(self._commands, name)(chosen)

    def _step(self, step: int) -> None:
        self._list.step(step)
        self._choose(self._list.chosen)

    def _choose(self, summary: SessionSummary | None) -> None:
        self._wanted = None
        self._list.choose(summary)
        self._redraw()
        self._peek()

    def _open_approvals(self) -> None:
        if not (chosen := self._list.chosen) or self._answering or not self._list.drawn:
            return
        if not (chosen.requests or chosen.grants):
            self._commands.explain_no_requests(chosen)
            return
        self._app.clear_notifications()  # they would lie over it
        self._answering = owner = ApprovalsOwner(self._app, self.dialog, chosen, self._close_approvals)
        self.dialog.subject = chosen.name
        self._side.mount(owner.panel)
        self._redraw()
        owner.panel.set_active(True)
        drawn = self._arrivals.get((chosen.name, chosen.requests[0]["id"]), 0) if chosen.requests else 0
        if time.monotonic() - drawn < _SETTLE_SECONDS:
            owner.panel.drop_choice()

    def _close_approvals(self) -> None:
        self.dialog.dismiss()
        if answering := self._answering:
            self._answering, self.dialog.subject = None, ""
            answering.panel.remove()
            self._redraw()
