"""What the person is told after a merge, a sync or a discard, by a command or by the review."""

from typing import TYPE_CHECKING, NamedTuple

from containment.workspace.creation import some
from containment.workspace.review import Review

if TYPE_CHECKING:
    from containment.workspace.merge import Merged


class Ending(NamedTuple):
    summary: str = ""  # empty where nothing was done
    notices: tuple[str, ...] = ()


def left_behind(review: Review) -> list[str]:
    notices = []
    if skipped := review.checkpoint.skipped:
        notices.append(
            f"Not saved, so not part of this: {some(skipped)}.\nThey stay in the session's worktree."
        )
    if paths := review.state.only_in_worktree():
        notices.append(only_in_worktree(review.name, paths))
    if others := review.other_work:
        notices.append(
            f"The agent has more work in: {some(others)}.\nReach it with: containment exec {review.name}"
        )
    return notices


def only_in_worktree(name: str, paths: list[str]) -> str:
    return f"Left in the session, as git ignores it: {some(paths)}.\nReach it with: containment exec {name}"


def merged(review: Review, result: "Merged") -> Ending:
    return Ending(result.summary, (*result.notices, *left_behind(review)))


def synced(name: str, conflicts: list[str]) -> Ending:
    notice = (
        f"Both sides changed {some(conflicts, 20)}.\n"
        "Text files have conflict markers; the others are as the agent left them. Ask it to resolve them."
    )
    return Ending(f"Session {name} now has your newer work.", (notice,) if conflicts else ())


def discarded(name: str) -> Ending:
    return Ending(f"Discarded {name}. For a week, `diff`, `merge` and `resume` still reach its work.")
