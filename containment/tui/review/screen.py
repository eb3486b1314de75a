"""The review screen: it loads the work, hands out the keys, and carries out what is decided."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from textual import events
from textual.app import ComposeResult
from textual.content import Content
from textual.screen import Screen

from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.terminal.keys import Key
from containment.text import counted
from containment.tui.base import BaseApp
from containment.tui.dialog import Choice, Dialog, Question
from containment.tui.keymap import label
from containment.tui.parts import chip, hint, text
from containment.tui.review import comments, rows, search
from containment.tui.review.actions import Keys
from containment.tui.review.browser import Browser
from containment.tui.review.editor import Editor, EditorDialog
from containment.tui.review.work import Work
from containment.tui.status import Piece, StatusBar
from containment.workspace import endings
from containment.workspace.endings import Ending
from containment.workspace.git import explained
from containment.workspace.store import Store

if TYPE_CHECKING:
    from containment.tui.review.merging import Merging

Value = TypeVar("Value")

_LOOK_AGAIN = 1.5
_MOST_TYPED_AHEAD = 256


class ReviewScreen(Screen[Ending], inherit_bindings=False):
    AUTO_FOCUS = ""
    DEFAULT_CSS = """
    ReviewScreen {
        layers: base dialog; overflow: hidden; background: $background;
        #heading { dock: top; }
        ToastRack { dock: bottom; align: right bottom; margin: 0 2 2 0; }
    }
    """

    def __init__(self, session: Session, send_to_agent: Callable[[str], None] | None = None) -> None:
        super().__init__()
        self.session, self._send_to_agent = session, send_to_agent
        self.dialog: Dialog = EditorDialog(lambda: None, self._act)
        self.browser = Browser(self._act, self._show_bars, self._hold)
        self._heading, self._hints = StatusBar(self._act), StatusBar(self._act)
        self._heading.id = "heading"
        self._keys = Keys(self.base.keymap.others)
        self._merging: Merging | None = None
        self._doing = ""
        self._is_held = self._is_behind = self._is_over = self._after_prefix = False
        self._typed: deque[Key | str] = deque()  # keys and pastes
        self._unsent: list[str] = []

    @property
    def base(self) -> BaseApp[Any]:
        return cast(BaseApp[Any], self.app)

    def compose(self) -> ComposeResult:
        yield from (self._heading, self.browser, self._hints, self.dialog)

    def on_mount(self) -> None:
        for problem in self._keys.problems:
            self.notify(problem, severity="warning")
        self.do_refresh()
        self.set_interval(_LOOK_AGAIN, self._look_for_newer)

    def on_resize(self) -> None:
        self.call_next(self.dialog.arrange_text)

    def on_unmount(self) -> None:
        self._is_over = True
        if self.browser.work:
            self.browser.work.review.close()

    # Loading

    def do_refresh(self) -> None:
        self.busy("Reading the changes", lambda: Work.load(self.session), self._loaded)

    def _loaded(self, work: Work) -> None:
        browser = self.browser
        if browser.work:
            work.inherit(browser.work)
            browser.work.review.close()
        browser.work, self._merging, self._is_behind = work, None, False
        browser.fill(browser.files, rows.files(work))

        def fill(target: Any, read: Callable[[], rows.Filling]) -> None:
            self.base.in_thread(
                read, lambda it: browser.work is work and not self._is_over and browser.fill(target, it)
            )

        fill(browser.commits, lambda: rows.commits(work.review))
        fill(browser.network, lambda: rows.doors(self.session.events()))

    def _look_for_newer(self) -> None:
        def compare(latest: str) -> None:
            if work is self.browser.work and work and not self._is_over:
                self._is_behind = latest != work.review.checkpoint.tree
                self._show_bars()

        if (work := self.browser.work) and not self._doing:
            self.base.in_thread(lambda: Store(self.session.folder.workspace).latest().tree, compare)

    def busy(self, doing: str, work: Callable[[], Value], then: Callable[[Value], object]) -> None:
        """Do `work` in a thread. Keys wait for its end, and a refusal stays up until it is read."""

        def attempt() -> Callable[[], object]:
            try:
                with explained():
                    value = work()
            except ContainmentError as error:
                refusal = error
                return lambda: self._refuse(refusal)
            return lambda: then(value)

        def done(go_on: Callable[[], object]) -> None:
            self._doing = ""
            go_on()
            self._show_bars()
            self._take_typed()

        self._doing = doing
        self._show_bars()
        self.base.in_thread(attempt, done)

    def progress(self, doing: str) -> None:
        def show() -> None:
            self._doing = self._doing and doing
            self._show_bars()

        self.base.soon(show)

    def _refuse(self, error: ContainmentError) -> None:
        self._typed.clear()
        body = [text(line) for line in str(error).split("\n")]
        self.dialog.ask(Question("That did not work", body, dismiss="close", tone="error", width=80))

    # The bars

    def _show_bars(self) -> None:
        work, key = self.browser.work, self._keys.key
        heading = [Piece(chip(f"Review {self.session.name}", "$primary"), 1)]
        if work:
            total, accepted = len(work.files), len(work.files) - len(work.selection.rejected_files)
            files = counted(total, "file")
            if not work.selection.is_everything:
                partly = len({path for path, _ in work.selection.rejected_hunks})
                files = f"{accepted:,} of {files} accepted" + f", {partly:,} in part" * bool(partly)
            heading += [
                Piece(text(f"checkpoint {work.review.checkpoint.id}"), 3),
                Piece(text(files, "bold"), 2),
            ]
            if flags := sum(map(len, work.flags.values())):
                heading.append(Piece(text(f"! {counted(flags, 'flag')}", "bold $warning"), 0))
            heading.append(Piece(text(f"into {work.review.root} ", "dim"), 5, right=True))
        if self._doing:
            heading.append(Piece(chip(f"{self._doing}…", "$primary"), 0, right=True))
        elif self._is_behind:
            heading.append(
                Piece(chip(f"newer work · {label(key('refresh'))} loads it", "$warning"), 0, "refresh", True)
            )
        self._heading.show(heading)

        in_diff = self.browser.in_diff
        offered = [("toggle", "hunk in/out" if in_diff else "file in/out", 2)] * (
            self.browser.current is self.browser.files
        )
        offered += (
            [("back", "list", 2), ("next-hunk", "next hunk", 4)]
            if in_diff
            else [("open", "hunks", 3), ("next-list", "next list", 5)]
        )
        offered += [("next-match", "next match", 3) if self.browser.pattern else ("search", "search", 5)]
        offered += [("comment", "comment", 4), ("zoom", "zoom", 6)]
        leave = "back to the agent" if self._send_to_agent else "keep for later"
        decisions = [
            ("merge", "merge", 0),
            ("keep", leave, 0),
            ("discard", "discard", 1),
            ("help", "help ", 1),
        ]
        pieces = [
            Piece(hint(key(name), words, name), rank, right=right)
            for right, group in ((False, offered), (True, decisions))
            for name, words, rank in group
        ]
        self._hints.show([pieces[0]._replace(content=Content.assemble(" ", pieces[0].content)), *pieces[1:]])

    # Input

    def on_key(self, event: events.Key) -> None:
        event.stop().prevent_default()
        character = event.character or ""
        self._type(Key(character if character.strip() and character.isprintable() else event.key))

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        self._type(event.text)

    def _type(self, typed: Key | str) -> None:
        # What was typed before there was anything to see was not meant for it.
        if (self.browser.work or not self._doing) and len(self._typed) < _MOST_TYPED_AHEAD:
            self._typed.append(typed)
            self._take_typed()
        elif typed in (Key(self._keys.key("keep")), Key("ctrl+c")) and not self.browser.work:
            self.do_keep()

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
        after_prefix, self._after_prefix = self._after_prefix, key == self.base.keymap.prefix
        action = self._keys.action(key)
        if after_prefix and action != "keep":
            self.notify(f"This is the review. {label(self._keys.key('keep'))} leaves it.")
        elif action == "back" and key == "escape":
            self._escape()
        elif action:
            self._act(action)

    def _act(self, action: str) -> None:
        if self._doing or self._is_over:
            return
        self.dialog.dismiss()
        if action.startswith("way:") and self._merging:
            self._merging.choose(action.removeprefix("way:"))
        elif self.browser.work or action in ("keep", "refresh", "help", "discard"):
            name = f"do_{action.replace('-', '_')}"
            getattr(self if hasattr(self, name) else self.browser, name)()

    def _escape(self) -> None:
        if self.browser.pattern:
            self.browser.pattern = None
            self.browser.repaint()
        elif self._send_to_agent and not self.browser.in_diff:
            self.do_keep()
        else:
            self.do_back()

    def do_back(self) -> None:
        self.browser.go_to_list(self.browser.current)

    def do_help(self) -> None:
        self.dialog.ask(self._keys.help())

    # Choosing, searching and commenting

    def do_toggle(self) -> None:
        browser, work, row = self.browser, self.browser.work, self.browser.current.chosen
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
        browser, work, pattern, current = (
            self.browser,
            self.browser.work,
            self.browser.pattern,
            self.browser.current,
        )
        if not (pattern and work):
            return self.do_search()
        page, cursor = browser.diff.page, browser.diff.cursor[0] - from_cursor
        order = [*current.following(direction), *reversed(current.following(-direction)), current.index]

        def find() -> tuple[int, int] | None:
            if (row := search.in_page(page, pattern, cursor, direction)) is not None:
                return current.index, row
            return (
                search.in_rows(work.review, current.rows, order, pattern, direction)
                if current.chosen
                else None
            )

        def show(found: tuple[int, int] | None) -> None:
            if not found:
                return self.notify("No match.", timeout=2)
            if (current, found[0]) == (browser.current, current.index):
                browser.diff.go_to(found[1])
            current.choose(found[0])
            browser.follow(lambda _: found[1])
            return browser.do_open()

        return self.busy("Searching", find, show)

    def do_previous_match(self) -> None:
        self.do_next_match(-1)

    def do_comment(self) -> None:
        diff = self.browser.diff
        if not (file := diff.part.file if diff.part else diff.page.file):
            return self.notify("Choose a file or a hunk to comment on.")
        place, quoted = comments.subject(file, diff.part, diff.page.at(diff.cursor[0])[1] - 1)

        def send(comment: str) -> None:
            if not comment.strip():
                raise ContainmentError("The comment is empty.", "Write one.")
            prompt = comments.prompt(place, quoted, comment)
            if self._send_to_agent:
                self._send_to_agent(prompt)
                self.notify("It is in the agent's prompt. Send it from there.")
            else:
                self._unsent.append(prompt)
                self.notify("Noted. It is printed when you leave.")

        fate = (
            "It is pasted into the agent's prompt."
            if self._send_to_agent
            else "The agent is not here, so it is printed when you leave."
        )
        body = [text(place, "bold"), *(text(row, "dim", 72) for row in quoted[:6]), Content(""), text(fate)]
        return self.dialog.ask(Question("Comment", body, answer=send, entry=Editor(), width=80))

    # Endings

    def do_merge(self) -> None:
        from containment.tui.review.merging import Merging

        if self.browser.work:
            self._merging = self._merging or Merging(self, self.browser.work)
            self._merging.begin()

    def do_keep(self) -> None:
        if not self.browser.work or self.browser.work.selection.is_everything:
            return self._leave(Ending())
        body = [text("All the work is kept, but not what you chose to reject.")]
        leave = Choice("y", "leave", lambda: self._leave(Ending()))
        return self.dialog.ask(Question("Leave without merging?", body, [leave], dismiss="go back"))

    def do_discard(self) -> None:
        def discard() -> Ending:
            self.session.discard()
            return endings.discarded(self.session.name)

        body = [
            text("The agent is stopped if it runs, and nothing more is merged."),
            text("For a week, you can still get its work back."),
        ]
        choice = Choice("y", "discard", lambda: self.busy("Discarding", discard, self._leave))
        self.dialog.ask(
            Question(f"Discard {self.session.name}?", body, [choice], dismiss="go back", tone="error")
        )

    def finish(self, ending: Ending) -> None:
        """Over an agent nothing can be printed, so what there is to say is said here."""
        if not self._send_to_agent:
            return self._leave(ending)
        if not ending.notices:
            self.notify(ending.summary, timeout=8)
            return self._leave(ending)
        self._typed.clear()
        body = [text(ending.summary, "bold")]
        body += [text(line) for notice in ending.notices for line in ("", *notice.split("\n"))]
        done = Question(
            "Done", body, dismiss="back to the agent", dismissed=lambda: self._leave(ending), width=80
        )
        return self.dialog.ask(done)

    def _leave(self, ending: Ending) -> None:
        if not self._is_over:
            self._is_over = True
            unsent = (f"Your comment, to give to the agent:\n{prompt.rstrip()}" for prompt in self._unsent)
            self.dismiss(ending._replace(notices=(*ending.notices, *unsent)))
