"""Shows changes to the agent's memory files in the review, and asks whether to keep them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from textual.content import Content

from containment.errors import ContainmentError
from containment.tui.dialog import Choice, Question
from containment.tui.formatting import BLANK, justify, line_counts, text
from containment.tui.review.lines import MAX_LINE_LENGTH, visible
from containment.tui.review.lists import ListRow, label_row
from containment.tui.review.page import Page, decoded
from containment.tui.review.painter import checkbox, hunk_range
from containment.workspace.memory.changes import MemoryChange, summary
from containment.workspace.reports import ActionReport, memory_decided

if TYPE_CHECKING:
    from containment.tui.review.screen import ReviewScreen

# Accepting has a key of its own, so that merging by habit does not accept memory unread.
ACCEPT, DECLINE = "ctrl+r", "ctrl+n"

_WHY = "What you accept becomes instructions for later sessions, outside the sandbox too."
_COLOURS = {"+": "$success", "-": "$error", " ": "dim"}


def rows(changes: Sequence[MemoryChange]) -> list[ListRow]:
    return [label_row(f"Memory ({len(changes):,})", "bold $warning"), *map(_row, changes)]


def _row(change: MemoryChange) -> ListRow:
    letter = text("!" if change.problem else change.status[0].upper(), "bold")
    mark = Content.assemble(checkbox("?"), " ", letter, " ")
    name = text(change.name or change.path.rpartition("/")[2])
    return ListRow(
        partial(justify, mark, name, line_counts(change.counts)), partial(_page, change), memory=change
    )


def _page(change: MemoryChange) -> Page:
    return Page(text("Memory"), [text(_WHY, "$warning"), BLANK, *_lines(change)])


def _lines(change: MemoryChange) -> Iterator[Content]:
    yield Content.assemble(text(change.path, "bold"), text(f"  {change.status}", "dim"))
    yield from (text(f"• {note}", "bold $warning") for note in change.notes)
    for hunk in change.hunks:
        yield hunk_range(hunk)
        for line in hunk.lines:
            source, fg = decoded(line.content).removesuffix("\n"), _COLOURS[line.kind]
            for start in range(0, len(source) or 1, MAX_LINE_LENGTH):  # all of it, however long
                body = visible(
                    f"{source[start : start + MAX_LINE_LENGTH]}\n", [], is_changed=line.kind != " "
                )
                yield Content.assemble(text(f"{line.kind} ", f"bold {fg}"), body.stylize_before(fg))


def ask(
    screen: "ReviewScreen", changes: Sequence[MemoryChange], merge_report: ActionReport | None = None
) -> None:
    """Ask whether to accept these changes. A `Question` takes no answer until its last line has been shown.

    After a merge, whose report is given, the review closes whatever the answer.
    """
    work = screen.browser.work
    assert work

    def decide(accept: bool) -> None:
        def write() -> str:
            try:
                screen.session.decide_memory(changes, accept=accept)
            except ContainmentError as error:
                if not merge_report:
                    raise
                return str(error)  # the merge has landed all the same
            return memory_decided(changes, accept=accept)

        screen.run_blocking("Saving your decision", write, partial(after_saving, accept))

    def after_saving(accept: bool, message: str) -> None:
        work.memory = [it for it in work.memory if it not in changes or (accept and it.problem)]
        if merge_report:
            screen.end(merge_report._replace(notices=(*merge_report.notices, message)))
        elif not work.memory and not work.files:
            screen.end(ActionReport(message))
        else:
            screen.notify(message)
            screen.list_files(work)

    body = [text(merge_report.summary, "bold"), BLANK] if merge_report else []
    body += [text(_WHY, "$warning"), *(line for change in changes for line in (BLANK, *_lines(change)))]
    choices = [Choice(DECLINE, "decline", partial(decide, False))]
    if not all(change.problem for change in changes):
        choices.insert(0, Choice(ACCEPT, "accept", partial(decide, True)))
    question = Question(summary(changes), body, choices, dismiss="later", tone="warning", width=90)
    if merge_report:
        question.dismissed = partial(screen.end, merge_report)
    screen.dialog.ask(question)
