"""Forks a session from the TUI: asks for a title, makes the fork, starts it and puts it in front."""

from functools import partial
from typing import TYPE_CHECKING

from containment.errors import ContainmentError
from containment.session.forking.making import Forked, fork
from containment.session.handle import Session
from containment.session.views import Activity, Status
from containment.tui.base import NOTICE_SECONDS
from containment.tui.child_command import resume_detached
from containment.tui.dialog import Asker, Question
from containment.tui.formatting import BLANK, text
from containment.tui.waiting import wait_behind

if TYPE_CHECKING:
    from containment.tui.app import SessionsApp


def ask_to_fork(app: "SessionsApp", dialog: Asker, status: Status) -> None:
    name = status["name"]

    def begin(title: str) -> None:
        work = partial(_fork_and_start, Session(name), title.strip())
        wait_behind(app, dialog, f"Forking {name}", work, show, tell)

    def show(new: Forked) -> None:
        app.open_session(new.name, is_new=True)
        tell(new)

    def tell(new: Forked) -> None:
        compare = f"{app.keymap.key('review-compare')} in the review compares the two."
        words = "\n".join([*new.notices, compare])
        app.notify(words, title=f"{new.name} is a fork of {name}", timeout=NOTICE_SECONDS)

    body = [text("This starts a new session with the same files and conversation."), BLANK]
    if status.get("activity") == Activity.WORKING:
        body += [text("! The agent is working. The fork may get half of a change.", "bold $warning"), BLANK]
    body.append(text("A title to tell the two apart, if you like.", "dim"))
    dialog.ask(Question(f"Fork {name}?", body, answer=begin, submit=("enter", "fork"), width=70))


def _fork_and_start(original: Session, title: str) -> Forked:
    new, project = fork(original), original.record.repository
    options = [f"--title={title}"] if title else []
    try:
        resume_detached(new.name, project, *options)
    except ContainmentError as error:
        raise ContainmentError(
            f"The fork {new.name} was made, and did not start: {error}",
            "\n".join([f"Once that is fixed, run: containment resume {new.name}", *new.notices]),
        ) from None
    return new
