"""The TUI of any number of sessions: which of them is in front, and what happens when one ends."""

import contextlib
import signal
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from textual.screen import Screen

from containment.errors import ContainmentError
from containment.session.attachment import Ending
from containment.session.handle import Session
from containment.session.links import Link
from containment.session.terminal_host.link import HostLink
from containment.session.views import Status
from containment.text import counted
from containment.tui.base import NOTICE_SECONDS
from containment.tui.dialog import Asker, Choice, Question
from containment.tui.formatting import BLANK, text
from containment.tui.front import FrontApp
from containment.tui.session_view import SessionView

if TYPE_CHECKING:
    from containment.tui.overview.all_sessions import AllSessions
    from containment.tui.work_dialogs import WorkDialogs
    from containment.workspace.reports import ActionReport

_PIN_DELAY = 0.5  # so that it competes neither with the first paint nor with the first list


class SessionsApp(FrontApp):
    """Only the person puts a session in front. When that one ends, the overview takes its place."""

    def __init__(self, link: Link | None, *, is_new: bool) -> None:
        super().__init__()
        self._first, self._first_is_new = link, is_new
        self._is_single = bool(link)  # no other session has been shown
        self._running_names: list[str] = []
        self._overview: Screen[Any] | None = None

    def terminal_taken(self) -> None:
        if self._first:
            self.bring_to_front(self._add(self._first, is_new=self._first_is_new))

    def on_mount(self) -> None:
        if not self._first and not self._overview:
            self.show_overview("")

    @cached_property
    def all_sessions(self) -> "AllSessions":
        """Starts to watch them, which must not delay the first paint."""
        from containment.tui.overview.all_sessions import AllSessions

        return AllSessions(self)

    def on_ready(self) -> None:
        self.call_after_refresh(lambda: self.all_sessions)
        if not self._first_is_new:  # a start has done so
            self.set_timer(_PIN_DELAY, partial(self.in_thread, _pin_code))

    def on_unmount(self) -> None:
        if "all_sessions" in vars(self):  # or it would go on claiming alerts that nobody shows
            self.all_sessions.watcher.close()

    def take_sessions(self, running: list[str], needing: list[str]) -> None:
        """Take the sessions that can be shown, in a stable order, and those that need the person."""
        self._running_names, self.needing = running, needing
        self.show_status()

    @property
    def running(self) -> list[str]:
        return list(dict.fromkeys([*self._running_names, *self.views]))

    # Switching

    def open_session(self, name: str, panel: str | None = None, *, is_new: bool = False) -> None:
        """Put a running session in front, with `panel` open and no row chosen in it."""
        self.return_to_agent()
        self.typed_ahead.clear()
        self.opening = name
        self._is_single &= name in self.views
        while not self.on_main_screen:
            self.pop_screen()
        if (view := self.views.get(name)) and not view.agent.ending:
            return self._opened(view, panel)
        self.bring_to_front(None)
        if view:  # it has been resumed since
            self._close(view)
        return self.in_thread(partial(_connect, name), partial(self._connected, name, panel, is_new))

    def _connected(self, name: str, panel: str | None, is_new: bool, link: Link | ContainmentError) -> None:
        if name != self.opening:  # the person has gone on
            return None if isinstance(link, ContainmentError) else link.close()
        if isinstance(link, ContainmentError):
            self._leave_front()
            return self.notify(str(link), severity="error", timeout=NOTICE_SECONDS)
        self._opened(self._add(link, is_new=is_new), panel)
        return self.input_dropped() if self.typed_ahead else None

    def _add(self, link: Link, *, is_new: bool) -> SessionView:
        view = self.views[link.name] = SessionView(self, link, is_new=is_new)
        view.agent.start()
        return view

    def _opened(self, view: SessionView, panel: str | None) -> None:
        self.opening = None
        self.bring_to_front(view)
        view.open_panel(panel)
        view.drop_choice()

    def do_next(self, step: int = 1) -> None:
        names, name = self.running, self.front_name
        if all(other == name for other in names):
            return self.notify(f"No other session is running. {self.keymap.chord('overview')} starts one.")
        return self.open_session(names[(names.index(name) + step) % len(names) if name in names else 0])

    def do_previous(self) -> None:
        self.do_next(-1)

    def do_next_waiting(self) -> None:
        names, name = self.needing, self.front_name
        if all(other == name for other in names):
            return self.notify("No other session needs you.")
        wanted = names[(names.index(name) + 1) % len(names) if name in names else 0]
        if not self.all_sessions.has_terminal(wanted):
            return self.show_overview(wanted)
        if view := self.views.get(wanted):
            view.shell.has_pane = False
        return self.open_session(wanted)

    def do_overview(self) -> None:
        self.show_overview(self.front_name)

    def show_overview(self, chosen: str | None = None) -> None:
        """Show all sessions. An empty `chosen` chooses the first."""
        self.return_to_agent()
        self._overview = self.all_sessions.make_screen(chosen)
        self.push_screen(self._overview)

    # The work

    def review(self, name: str) -> None:
        """Open the review of any session, over whatever is on the screen."""
        # Importing it only now saves 45 ms of the 660 ms of CPU before the agent's screen shows.
        from containment.tui.review.screen import ReviewScreen

        self.return_to_agent()
        self.clear_notifications()
        view = self.views.get(name)
        leaving = "back to all sessions" if self.screen is self._overview else "back to the agent"
        screen = ReviewScreen(Session(name), view.agent.paste_text if view else None, leaving=leaving)

        def reviewed(report: "ActionReport | None") -> None:
            for words in filter(None, (report.summary, *report.notices) if report and not view else ()):
                self.notify(words, timeout=NOTICE_SECONDS)
            if screen.has_prompted:
                self.call_on_loop(self.open_session, name)

        self.push_screen(screen, reviewed)

    def do_diff(self) -> None:
        if self.front:
            self.review(self.front.name)

    def _work_dialogs(self, view: SessionView) -> "WorkDialogs":
        from containment.tui.work_dialogs import WorkDialogs  # late, as the review is

        self.return_to_agent()
        return WorkDialogs(self, view.dialog, view.session)

    def do_sync(self) -> None:
        if self.front:
            self._work_dialogs(self.front).sync()

    def do_rollback(self) -> None:
        if self.front:
            self._work_dialogs(self.front).rollback()

    def fork(self, dialog: Asker, status: Status) -> None:
        from containment.tui.fork_dialog import ask_to_fork  # late: few sessions are forked

        ask_to_fork(self, dialog, status)

    def do_fork(self) -> None:
        if self.front:
            self.return_to_agent()
            self.fork(self.front.dialog, self.front.snapshot.status | {"name": self.front.name})

    # Endings

    def screen_changed(self) -> None:
        super().screen_changed()
        self.call_on_loop(self.take_endings)

    def take_endings(self) -> None:
        if not self._is_composed:
            return
        for view in [view for view in self.views.values() if view.agent.ending]:
            if view is not self.front:
                self._close(view)
            elif self._overview in self.screen_stack:
                self._is_single = False
                self.bring_to_front(None)
                self._close(view)
            elif self.on_main_screen:  # a review that is open is not cut short
                self._end_front(view)
        if self.on_main_screen and not self.front_name:
            self.show_overview()

    def _end_front(self, view: SessionView) -> None:
        if self._is_single:
            if view.shell.has_pane:
                view.shell.flip()
            return self.finish(view.agent)
        self._leave_front()
        self._close(view)
        ending = view.agent.ending
        if isinstance(ending, Ending):
            is_usual = ending.reason == "stopped" or ending == Ending(0, "exited")
            words = f"Session {view.name} {_how_it_ended(ending)}."
            return self.notify(words, severity="information" if is_usual else "warning")
        return self.notify(str(ending), title=view.name, severity="error", timeout=NOTICE_SECONDS)

    def _leave_front(self) -> None:
        """Go to the overview unasked. What the person goes on typing was not meant for it."""
        self.opening = None
        self.keyboard.cancel_prefix()
        self.bring_to_front(None)
        self.keyboard.drop_until_pause()
        if self.on_main_screen:
            self.show_overview()

    def _close(self, view: SessionView) -> None:
        del self.views[view.name]
        view.close()
        if view.sidebar.is_attached:
            view.sidebar.remove()

    def do_quit(self) -> None:
        self.return_to_agent()
        if not (view := self.front):
            return
        body = [text(f"This stops session {view.name}."), text("Its work and its conversation are kept.")]
        if self._is_single:
            body.append(text("Next you can merge, keep or discard."))
        if others := len(self.running) - 1:
            body += [BLANK, text(f"{counted(others, 'other session')} will go on running.")]
        choices = [
            Choice("y", "stop", partial(self._stop, view)),
            Choice("d", "detach, and leave it running", self.detach),
        ]
        self.dialog.ask(Question("Stop the agent?", body, choices, dismiss="go back"))

    def _stop(self, view: SessionView) -> None:
        view.agent.stop()
        self.show_status()

    def detach(self) -> None:
        """Leave the TUI, and every session running."""
        self.terminal.disable_input()
        if self.command:
            self.command.report_focus(False)
        self.exit()

    def do_detach(self) -> None:
        self.detach()

    def end_by_signal(self, number: int) -> None:
        if number == signal.SIGTERM:
            self.stop_front()
        super().end_by_signal(number)

    def stop_front(self) -> None:
        if self.front and self._overview not in self.screen_stack:
            self.front.agent.stop()
        elif self._first and self._is_single and not self.views:  # it has yet to come to the front
            self._first.stop()


def _pin_code() -> None:
    """Keep an upgrade from the modules that load later, such as the review's."""
    from containment import code_snapshot

    with contextlib.suppress(OSError):  # the TUI is needed on a full disk too
        code_snapshot.pin()


def _how_it_ended(ending: Ending) -> str:
    if ending.reason == "exited":
        return f"has ended, with status {ending.status}" if ending.status else "has ended"
    by_reason = {"stopped": "was stopped", "timeout": "was stopped by --timeout"}
    return by_reason.get(ending.reason, f"was ended at its {ending.reason} limit")


def _connect(name: str) -> Link | ContainmentError:
    try:
        return HostLink.connect(Session(name))
    except (ContainmentError, OSError) as error:
        return ContainmentError.of(error)
