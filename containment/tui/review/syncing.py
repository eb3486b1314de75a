"""The review's key that brings the person's newer work into the session."""

from functools import partial

from containment.tui.dialog import Choice, Question
from containment.tui.formatting import text
from containment.tui.keymap import YES
from containment.tui.review.feature import ReviewFeature, ReviewOwner
from containment.tui.review.work import ReviewedWork


def sync(owner: ReviewOwner) -> None:
    """The review stays open on the result, unless the person gives a conflict to the agent."""
    from containment.tui.work_dialogs import WorkDialogs  # late: most reviews never need it

    WorkDialogs(owner.app, owner.dialog, owner.session, owner.do_refresh, owner.tell_agent).sync()


class SyncingFeature(ReviewFeature):
    def do_sync(self, work: ReviewedWork) -> None:
        """Ask first: the review can open under keys that were meant for the agent."""
        owner = self._owner
        body = [text("This merges your newer work into the agent's files, and loads the result.")]
        owner.dialog.ask(Question("Sync?", body, [Choice(YES, "sync", partial(sync, owner))], width=80))
