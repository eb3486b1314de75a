"""Runs slow work behind a dialog, so that its outcome never takes a key that was meant for something else."""

from collections.abc import Callable
from functools import partial
from typing import Any

from containment.errors import ContainmentError
from containment.tui.base import BaseApp, Value
from containment.tui.dialog import Asker, Question
from containment.tui.formatting import text, text_lines


def wait_behind(
    app: BaseApp[Any],
    dialog: Asker,
    doing: str,
    work: Callable[[], Value],
    then: Callable[[Value], object],
    late: Callable[[Value], object] = lambda _: None,
) -> None:
    """Show `doing` while `work` runs in a thread, and call `then` once the person is not typing.

    Keys go nowhere meanwhile. After Esc the work goes on, `late` gets its result, and an error is a notice.
    """
    question = Question("", [text(f"{doing}…")], dismiss="do not wait", width=56, swallows_keys=True)

    def attempt() -> tuple[Callable[[], object], Callable[[], object]]:
        try:
            value = work()
        except (ContainmentError, OSError) as error:
            words = str(ContainmentError.of(error))
            notice = partial(app.notify, words, title=f"{doing} did not work", severity="error", timeout=15)
            return partial(dialog.ask, failure(words)), notice
        return partial(then, value), partial(late, value)

    def done(ways: tuple[Callable[[], object], Callable[[], object]]) -> None:
        if dialog.question is not question:
            ways[1]()
        elif remaining := question.until_pause():
            app.set_timer(remaining, partial(done, ways))
        else:
            dialog.dismiss()
            ways[0]()

    dialog.ask(question)
    app.in_thread(attempt, done)


def failure(words: str) -> Question:
    return Question("That did not work", text_lines(words), dismiss="close", tone="error", width=80)
