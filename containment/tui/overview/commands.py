"""What the overview can do to one session: open, review, start, fork, resume and stop it.

Each call is bound to its session before any dialog opens, so a list that shifts cannot redirect it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from containment.session.handle import Session
from containment.session.record import State
from containment.session.views import Activity
from containment.tui.child_command import DetachedStart, resume_detached, start_detached
from containment.tui.dialog import Choice, Dialog, Question
from containment.tui.formatting import BLANK, text
from containment.tui.keymap import YES
from containment.tui.overview import rows
from containment.tui.overview.starting import StartQuestions, start_choices
from containment.tui.overview.summary import Group, SessionSummary
from containment.tui.waiting import failure, wait_behind

if TYPE_CHECKING:
    from containment.tui.app import SessionsApp

_MAX_TITLE = 200


class SessionCommands:
    def __init__(self, app: "SessionsApp", dialog: Dialog) -> None:
        self._app, self._dialog = app, dialog

    def open(self, summary: SessionSummary) -> None:
        if advice := summary.status.get("advice"):
            self._dialog.ask(failure(advice))
        elif not summary.is_running:
            key = self._app.keymap.key
            choices = [
                Choice(key("overview-resume"), "resume it", partial(self.resume, summary)),
                Choice(key("overview-review"), "review its diff", partial(self.review, summary)),
            ]
            body = [text(rows.title(summary), "bold", _MAX_TITLE)]
            self._dialog.ask(Question(f"{summary.name} is not running", body, choices))
        elif summary.has_terminal:
            self._app.open_session(summary.name)
        else:
            words = f"`run`, `exec` or an older containment started {summary.name}, and has its output."
            self._app.notify(words, title="There is no screen to open")

    def explain_no_requests(self, summary: SessionSummary) -> None:
        if summary.group is Group.NEEDS_YOU and summary.has_terminal:  # the agent asks on its own screen
            self.open(summary)
        else:
            self._app.notify(f"{summary.name} has no requests, and no open grants.", timeout=3)

    def review(self, summary: SessionSummary) -> None:
        self._app.review(summary.name)

    def fork(self, summary: SessionSummary) -> None:
        self._app.fork(self._dialog, summary.status)

    def start(self, summaries: Sequence[SessionSummary]) -> None:
        def begin(words: list[str], folder: str) -> None:
            self._run("Starting the session", partial(start_detached, words, folder))

        latest_first = sorted(summaries, key=lambda it: -it.status["updated"])
        questions = StartQuestions(self._dialog.ask, begin)
        questions.begin(*start_choices([it.status["repository"] for it in latest_first]))

    def resume(self, summary: SessionSummary) -> None:
        if summary.is_running:
            self._app.notify(f"{summary.name} is running.", timeout=3)
        elif summary.status["state"] == State.DAMAGED:
            self._dialog.ask(failure(summary.status["advice"]))
        else:
            work = partial(resume_detached, summary.name, summary.status["repository"])
            self._run(f"Resuming {summary.name}", work)

    def _run(self, doing: str, work: Callable[[], DetachedStart]) -> None:
        def started(start: DetachedStart) -> None:
            self._app.open_session(start.name, is_new=True)  # which shows the notices

        def started_late(start: DetachedStart) -> None:
            self._app.notify(f"{start.name} has started.\n{start.notices}".strip(), timeout=12)

        wait_behind(self._app, self._dialog, doing, work, started, started_late)

    def stop(self, summary: SessionSummary) -> None:
        def stop() -> None:
            if session.stored_status()["created"] == summary.status["created"]:
                session.stop()

        def begin() -> None:
            wait_behind(self._app, self._dialog, f"Stopping {summary.name}", stop, lambda _: None)

        if not summary.is_running:
            return self._app.notify(f"{summary.name} is not running.", timeout=3)
        session = Session(summary.name)
        body = [text(rows.title(summary), "bold", _MAX_TITLE), BLANK]
        if summary.status.get("activity") == Activity.WORKING:
            body.append(text("! The agent is working.", "bold $warning"))
        body.append(text("Its work and its conversation are kept, and you can resume it."))
        choices = [Choice(YES, "stop it", begin)]
        return self._dialog.ask(Question(f"Stop {summary.name}?", body, choices, tone="warning", width=70))
