"""The review's key that brings the person's newer work into the session."""

from containment.tui.dialog import Choice, Question
from containment.tui.formatting import text
from containment.tui.keymap import YES
from containment.tui.review.feature import ReviewFeature
from containment.tui.review.work import ReviewedWork


class SyncingFeature(ReviewFeature):
    def do_sync(self, work: ReviewedWork) -> None:
        """Ask first: the review can open under keys that were meant for the agent."""
        from containment.tui.work_dialogs import WorkDialogs  # late: most reviews never need it

        owner = self._owner
        dialogs = WorkDialogs(owner.app, owner.dialog, owner.session, in_review=owner.do_refresh)
        body = [text("This merges your newer work into the agent's files, and loads the result.")]
        owner.dialog.ask(Question("Sync?", body, [Choice(YES, "sync", dialogs.sync)], width=80))
