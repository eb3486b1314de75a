"""Finds the session's earlier merges on a branch, which the person may since have rebased or amended."""

from collections.abc import Sequence

from containment.workspace.checkout import Checkout
from containment.workspace.decisions import PastMerge
from containment.workspace.git import Git


def last_round(git: Git, checkout: Checkout, merges: Sequence[PastMerge], branch: str) -> PastMerge | None:
    """The newest merge to that branch which the branch still holds."""
    rounds, ref = [merge for merge in merges if merge.branch == branch], f"refs/heads/{branch}"
    if not rounds or not checkout.resolve(ref):
        return None
    while rounds:
        merge = rounds.pop()
        if checkout.has_commit(merge.commit, ref) or _has_content(git, checkout, ref, merge, rounds):
            return merge
    return None


def _has_content(git: Git, checkout: Checkout, ref: str, merge: PastMerge, earlier: list[PastMerge]) -> bool:
    """A conflict counts as the person's own edit of that round, if this very branch once had its commit."""
    from containment.workspace.committing import Committer

    committer = Committer(checkout, git, checkout.resolve(ref))
    # Only against the round before does it show what this one took out again.
    starts = [merge.before, *(each.after for each in earlier[-1:] if each.before == merge.before)]
    outcomes = [committer.replay(start, merge.after) for start in starts]
    edited = {conflict.path for outcome in outcomes for conflict in outcome.conflicts}
    if any(outcome.edits.keys() - edited for outcome in outcomes):
        return False
    return not edited or merge.commit in checkout.git.text("rev-list", "--walk-reflogs", ref, "--").split()
