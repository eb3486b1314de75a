"""The review screen: it loads the work, dispatches keys, and merges, keeps or discards."""

import contextlib
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from textual import getters
from textual.app import ComposeResult
from textual.screen import Screen

from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.terminal.keys import Key
from containment.tui.action_lists import review_help_page
from containment.tui.base import BaseApp, Value
from containment.tui.dialog import Choice, Dialog, Question
from containment.tui.formatting import text, text_lines
from containment.tui.keymap import REVIEW, YES
from containment.tui.review import bars, comments, memory, rows, search
from containment.tui.review.agent_prompts import AgentPrompts
from containment.tui.review.browser import Browser
from containment.tui.review.check import CheckFeature
from containment.tui.review.comparing import ComparingFeature
from containment.tui.review.editing import EditingFeature
from containment.tui.review.feature import ReviewFeature
from containment.tui.review.feedback import FeedbackFeature
from containment.tui.review.lists import RowList
from containment.tui.review.mirror import MirrorFeature
from containment.tui.review.seen import SeenFeature
from containment.tui.review.syncing import SyncingFeature
from containment.tui.review.turns import TurnsFeature
from containment.tui.review.work import ReviewedWork
from containment.tui.status import StatusBar
from containment.workspace import reports
from containment.workspace.git import explain_os_errors
from containment.workspace.reports import ActionReport
from containment.workspace.store import Store

if TYPE_CHECKING:
    from containment.tui.review.merge_flow import MergeFlow


_POLL_INTERVAL = 1.5
_MAX_TYPED_AHEAD = 256
_READING = "Reading the changes"
_FEATURES = (
    SeenFeature,
    TurnsFeature,
    SyncingFeature,
    CheckFeature,
    FeedbackFeature,
    EditingFeature,
    MirrorFeature,
    ComparingFeature,
)


class ReviewScreen(Screen[ActionReport], inherit_bindings=False):
    AUTO_FOCUS = ""
    DEFAULT_CSS = """
    ReviewScreen {
        layers: base dialog; overflow: hidden; background: $background;
        #heading { dock: top; }
    }
    """
    app = getters.app(BaseApp)

    def __init__(
        self,
        session: Session,
        send_to_agent: Callable[[str], None] | None = None,
        load: Callable[[], ReviewedWork] | None = None,
        leaving: str = "keep for later",
    ) -> None:
        """`load` returns the first work, if the caller has begun to read it. `leaving` labels the way out."""
        super().__init__()
        self._load, self._leaving = load, leaving
        self.session, self._send_to_agent = session, send_to_agent
        self.dialog = Dialog(lambda: None, self._act)
        self.dialog.subject = session.name
        self.browser = Browser(self._act, self.show_bars, self._hold)
        self._heading, self._hints = StatusBar(self._act), StatusBar(self._act)
        self._heading.id = "heading"
        self._keys = self.app.keymap
        self._merging: MergeFlow | None = None
        self._doing = _READING
        self._is_held = self._is_behind = self._is_over = self._after_prefix = False
        self._typed: deque[Key | str] = deque()  # keys and pastes
        self._prompts = AgentPrompts(session)
        self.has_prompted = False  # it has closed so that the person can watch the agent's answer
        self._features: list[ReviewFeature] = [feature(self) for feature in _FEATURES]

    def compose(self) -> ComposeResult:
        yield from (self._heading, self.browser, self._hints, self.dialog)

    def on_mount(self) -> None:
        for problem in self._keys.review_problems:
            self.notify(problem, severity="warning")
        self.do_refresh()
        self.set_interval(_POLL_INTERVAL, self._check_for_newer)

    def on_resize(self) -> None:
        self.call_next(self.dialog.arrange_text)

    def on_unmount(self) -> None:
        self._is_over = True
        for feature in self._features:
            feature.close()
        if self.browser.work:
            self.browser.work.review.close()

    # Loading

    def do_refresh(self) -> None:
        read = self.browser.work.reload if self.browser.work else ReviewedWork.load
        load, self._load = self._load or partial(read, self.session), None
        self.run_blocking(_READING, load, self._loaded)

    def _loaded(self, work: ReviewedWork) -> None:
        browser = self.browser
        if browser.work:
            work.seen.inherit(browser.work.seen)
            browser.work.review.close()
        browser.work, self._merging, self._is_behind = work, None, False
        self.list_files(work)
        for feature in self._features:
            feature.loaded(work)

        def fill(target: RowList, contents: rows.ListContents) -> None:
            if browser.work is work and not self._is_over:
                browser.fill(target, contents)

        self.app.in_thread(lambda: rows.commits(work.review), partial(fill, browser.commits))
        self.app.in_thread(lambda: rows.network(self.session.events()), partial(fill, browser.network))

    def list_files(self, work: ReviewedWork) -> None:
        self.browser.fill(self.browser.files, rows.files(work))

    def _check_for_newer(self) -> None:
        def is_behind(work: ReviewedWork) -> bool:
            with contextlib.suppress(ContainmentError):
                return Store(self.session.folder.workspace).latest().tree != work.review.checkpoint.tree
            return False

        def show(behind: bool) -> None:
            if work is self.browser.work and not self._is_over:
                self._is_behind = behind
                self.show_bars()

        if (work := self.browser.work) and not self._doing:
            self.app.in_thread(partial(is_behind, work), show)
            for feature in self._features:
                feature.poll(work)

    def run_blocking(self, doing: str, work: Callable[[], Value], then: Callable[[Value], object]) -> None:
        """Run `work` in a thread. Keys are queued until it ends, and an error opens a dialog."""

        def attempt() -> Callable[[], object]:
            try:
                with explain_os_errors():
                    value = work()
            except ContainmentError as error:
                return partial(self._show_error, error)
            return partial(then, value)

        def done(go_on: Callable[[], object]) -> None:
            self._doing = ""
            go_on()
            self.show_bars()
            self._take_typed()

        self._doing = doing
        self.show_bars()
        self.app.in_thread(attempt, done)

    def progress(self, doing: str) -> None:
        def show() -> None:
            self._doing = self._doing and doing
            self.show_bars()

        self.app.call_on_loop(show)

    def _show_error(self, error: ContainmentError) -> None:
        self._typed.clear()
        body = text_lines(str(error))
        self.dialog.ask(Question("That did not work", body, dismiss="close", tone="error", width=80))

    def show_bars(self) -> None:
        name, work, keys = self.session.name, self.browser.work, self._keys
        states = [item for it in self._features for item in it.heading(work)] if work else []
        hints = [item for it in self._features for item in it.hints(work)] if work else []
        self._heading.show(bars.heading(name, work, keys, self._doing, states, is_behind=self._is_behind))
        self._hints.show(bars.hints(self.browser, keys, hints, self._leaving))

    # Input

    def press(self, key: Key) -> None:
        self._type(key)

    def paste(self, text: str) -> None:
        self._type(text)

    def _type(self, typed: Key | str) -> None:
        if self._doing and not self.browser.work:  # there is nothing to see yet, so it was not meant for this
            if self.is_running and typed in (Key(self._keys.key("review-keep")), Key("ctrl+c")):
                self.do_keep()
        elif len(self._typed) < _MAX_TYPED_AHEAD:
            self._typed.append(typed)
            self._take_typed()

    def _hold(self, is_held: bool) -> None:
        self._is_held = is_held
        self._take_typed()

    def _take_typed(self) -> None:
        while self._typed and not (self._doing or self._is_held or self._is_over):
            typed = self._typed.popleft()
            if isinstance(typed, str):
                self.dialog.paste(typed)
            elif self.dialog.question:
                self.dialog.press(typed)
            else:
                self._press(typed.name)

    def _press(self, key: str) -> None:
        after_prefix, self._after_prefix = self._after_prefix, key == self._keys.prefix
        action = self._keys.action(REVIEW, key)
        is_escape = action == "review-back" and key == "escape"
        if after_prefix and action != "review-keep":
            self.notify(f"This is the review. {self._keys.chord('review-keep')} leaves it.")
        elif is_escape and self.browser.pattern:
            self.browser.pattern = None
            self.browser.repaint()
        elif is_escape and self._send_to_agent and not self.browser.in_diff:
            self.do_keep()
        elif action:
            self._act(action)

    def _act(self, action: str) -> None:
        if self._doing or self._is_over:
            return
        self.dialog.dismiss()
        name = action.removeprefix("review-")
        work, method = self.browser.work, f"do_{name.replace('-', '_')}"
        if action.startswith("mode:") and self._merging:
            self._merging.ask(action.removeprefix("mode:"))
        elif work and (feature := next((it for it in self._features if hasattr(it, method)), None)):
            getattr(feature, method)(work)
        elif work or name in ("keep", "refresh", "help", "discard"):
            getattr(self, method, partial(self.browser.navigate, name))()

    def do_help(self) -> None:
        self.dialog.ask(review_help_page(self._keys))

    # Choosing, searching and commenting

    def do_toggle(self) -> None:
        browser, work, row = self.browser, self.browser.work, self.browser.current.chosen
        if row and row.memory:
            return memory.ask(self, [row.memory])
        if not (work and row and row.file):
            return self.notify("Only files and their hunks can be accepted or rejected.")
        if browser.in_diff and browser.diff.part and browser.diff.page.file == row.file:
            work.toggle_hunk(row.file, browser.diff.part.number)
        else:
            work.toggle_file(row.file)
        return browser.repaint()

    def do_toggle_all(self) -> None:
        if self.browser.work:
            self.browser.work.toggle_all()
            self.browser.repaint()

    def do_search(self) -> None:
        def begin(words: str) -> None:
            self.browser.pattern = search.pattern_for(words)
            self.browser.repaint()
            if words:
                self.do_next_match(from_cursor=True)

        self.dialog.ask(Question("Search the changes", [], answer=begin, in_corner=True, width=50))

    def do_next_match(self, direction: int = 1, *, from_cursor: bool = False) -> None:
        if self.browser.pattern:
            job = search.DiffSearch(self.browser, self.browser.pattern, direction, from_cursor)
            self.run_blocking("Searching", job.find, job.show)
        else:
            self.do_search()

    def do_previous_match(self) -> None:
        self.do_next_match(-1)

    def tell_agent(self, prompt: str, delivered: Callable[[], object] = lambda: None) -> None:
        """Send a prompt, and go to the agent. A command that is no agent only gets it pasted."""
        if self._prompts.can_submit():
            self._prompts.add(prompt, delivered)
            self._send_prompts()
        else:
            self._note(prompt)
            delivered()

    def _note(self, prompt: str) -> None:
        (self._send_to_agent or self._prompts.unsent.append)(prompt)
        self.notify("It is in the agent's prompt. Send it from there." if self._send_to_agent else "Noted.")

    def _send_prompts(self) -> None:
        def sent(_: None) -> None:
            self.has_prompted = True
            self._keep()

        self.run_blocking("Sending it to the agent", self._prompts.submit, sent)

    def do_comment(self) -> None:
        if question := comments.question(self.browser.diff, self._note, has_agent=bool(self._send_to_agent)):
            self.dialog.ask(question)
        else:
            self.notify("Choose a file or a hunk to comment on.")

    # Endings

    def do_merge(self) -> None:
        # Importing it only now saves 40 ms of the 390 ms that the review's imports would take.
        from containment.tui.review.merge_flow import MergeFlow

        if (work := self.browser.work) and work.memory and not work.files:
            memory.ask(self, work.memory)
        elif work:
            self._merging = self._merging or MergeFlow(self, work)
            self._merging.begin()

    def do_keep(self) -> None:
        if self._prompts.unsent and self._prompts.can_submit():
            self.dialog.ask(comments.send_question(self._prompts.unsent, self._send_prompts, self._keep))
        else:
            self._keep()

    def _keep(self) -> None:
        work = self.browser.work
        if work and (work.review.decisions.rejected or not work.selection.is_everything):
            self.run_blocking("Noting your choices", work.remember, lambda _: self._leave(ActionReport()))
        else:
            self._leave(ActionReport())

    def do_discard(self) -> None:
        def discard() -> ActionReport:
            self.session.discard()
            return reports.discarded(self.session.name)

        body = [
            text("The agent is stopped if it runs, and nothing more is merged."),
            text("For a week, you can still get its work back."),
        ]
        choice = Choice(YES, "discard", lambda: self.run_blocking("Discarding", discard, self._leave))
        self.dialog.ask(
            Question(f"Discard {self.session.name}?", body, [choice], dismiss="go back", tone="error")
        )

    def finish(self, ending: ActionReport, *, has_merged: bool = False) -> None:
        """Close the review, after the questions that follow a merge or a sync."""
        self.app.clear_notifications()  # they name keys of the review
        go_on: Callable[[ActionReport], None] = self._ask_about_memory
        for feature in self._features if has_merged else ():
            go_on = partial(feature.after_merge, go_on=go_on)
        go_on(ending)

    def _ask_about_memory(self, ending: ActionReport) -> None:
        if (work := self.browser.work) and work.memory:
            self._typed.clear()
            return memory.ask(self, work.memory, ending)
        return self.end(ending)

    def end(self, ending: ActionReport) -> None:
        """Close the review. Over a running agent nothing can be printed, so show the report here first."""
        if not self._send_to_agent:
            return self._leave(ending)
        if not ending.notices:
            self.notify(ending.summary, timeout=8)
            return self._leave(ending)
        self._typed.clear()
        body = [text(ending.summary, "bold")]
        body += [line for notice in ending.notices for line in text_lines(f"\n{notice}")]
        done = Question("Done", body, dismiss=self._leaving, dismissed=lambda: self._leave(ending), width=80)
        return self.dialog.ask(done)

    def _leave(self, ending: ActionReport) -> None:
        if not self._is_over:
            self._is_over = True
            while self._send_to_agent and self._prompts.unsent:
                self._send_to_agent(self._prompts.unsent.pop(0))
            self.dismiss(ending._replace(notices=(*ending.notices, *self._prompts.notices())))
