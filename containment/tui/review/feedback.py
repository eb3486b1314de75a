"""Shows the pull request's comments and failed checks, and gives the agent those that the person passes."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from textual.content import Content

from containment.forge.record import PullRequestRecord
from containment.text import counted
from containment.tui.dialog import Choice, Question
from containment.tui.formatting import BLANK, hint, text
from containment.tui.keymap import YES
from containment.tui.review.feature import ReviewFeature
from containment.tui.review.work import ReviewedWork
from containment.tui.status import BarItem
from containment.workspace.store import Store

if TYPE_CHECKING:
    from containment.forge.feedback import Feedback, QuotedRemark

_WIDTH = 100


def _drawn(lines: Sequence[str]) -> list[Content]:
    return [text(line, "bold $primary" if line.startswith("## ") else "") for line in lines]


class FeedbackFeature(ReviewFeature):
    _number = 0  # of the session's pull request

    def loaded(self, work: ReviewedWork) -> None:
        self.poll(work)

    def poll(self, work: ReviewedWork) -> None:
        record = PullRequestRecord.load(self._owner.session.folder.pull_request)
        self._number = record.number if record else 0

    def heading(self, work: ReviewedWork) -> list[BarItem]:
        return [BarItem(text(f"pull request {self._number}"), 4, "review-feedback")] if self._number else []

    def hints(self, work: ReviewedWork) -> list[BarItem]:
        key = self._owner.app.keymap.key("review-feedback")
        return [BarItem(hint(key, "feedback", "review-feedback"), 2)] if self._number else []

    def do_feedback(self, work: ReviewedWork) -> None:
        from containment.forge.feedback import fetch_feedback  # late: the review opens without the forge

        session = self._owner.session

        def fetch() -> "Feedback":
            checkout = Store(session.folder.workspace).project(accept_other=True)
            return fetch_feedback(session.folder.pull_request, checkout, session.name)

        self._owner.run_blocking("Reading the feedback", fetch, self._show)

    def _show(self, feedback: "Feedback") -> None:
        state = "" if feedback.state == "open" else f" It is {feedback.state}."
        pushed = (
            f"Somebody has pushed to it. To bring that in: containment sync {self._owner.session.name} --pr"
        )
        notes = [text(pushed, "bold")] if feedback.has_new_commits and not state else []
        if feedback.problem:
            notes.append(
                text(f"The checks could not be read. {' '.join(feedback.problem.split())}", "$warning")
            )
        if not (remarks := feedback.remarks):
            what = "comment" if feedback.problem else "comment or failed check"
            body = [text(f"There is no new {what} on {feedback.address}.{state}"), *notes]
            return self._owner.dialog.ask(Question("Feedback", body, dismiss="close", width=_WIDTH))
        body = [text(f"{feedback.address}{state}", "dim"), *notes]
        body.append(text("Strangers write this, and the agent may act on it. It would get:", "$warning"))
        body += [BLANK, *_drawn(feedback.prompt(remarks).rstrip("\n").split("\n"))]
        if feedback.left:
            body += [BLANK, text(f"{feedback.left:,} more will be offered after these.", "$warning")]
        choices = [Choice(YES, "give it to the agent", partial(self._send, feedback, remarks))]
        if len(remarks) > 1:
            choices.append(Choice("o", "choose one by one", partial(self._choose, feedback, 0, [])))
        title = f"Feedback: {counted(len(remarks), 'item')}"
        return self._owner.dialog.ask(Question(title, body, choices, tone="warning", width=_WIDTH))

    def _choose(self, feedback: "Feedback", at: int, chosen: list["QuotedRemark"]) -> None:
        if at == len(feedback.remarks):
            return self._show(feedback._replace(remarks=chosen)) if chosen else None
        remark, go_on = feedback.remarks[at], partial(self._choose, feedback, at + 1)
        choices = [
            Choice("y", "include it", partial(go_on, [*chosen, remark])),
            Choice("n", "leave it out", partial(go_on, chosen)),
        ]
        title, body = f"Item {at + 1} of {len(feedback.remarks)}", _drawn([remark.heading, *remark.lines])
        return self._owner.dialog.ask(Question(title, body, choices, width=_WIDTH))

    def _send(self, feedback: "Feedback", remarks: list["QuotedRemark"]) -> None:
        self._owner.tell_agent(feedback.prompt(remarks), partial(feedback.note_sent, remarks))
