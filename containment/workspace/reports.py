"""Words what the person is told after a merge, a sync or a discard, for both the CLI and the TUI."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from containment.text import plain
from containment.workspace.creation import first_few
from containment.workspace.review import Review

if TYPE_CHECKING:
    from containment.workspace.memory.changes import MemoryChange
    from containment.workspace.merge import Merged


class ActionReport(NamedTuple):
    summary: str = ""  # empty where nothing was done
    notices: tuple[str, ...] = ()


_UNSAVED = {
    "skipped": "not saved, as too large, too deep or named like .git",
    "ignored": "ignored by git",
    "carried": "changed in what was carried in",
    "dependencies": "changed in a dependency folder",
    "nested": "the .git of a repository that the agent made",
    "worktrees": "another worktree; its work joins the diff when the session stops, if it applies cleanly",
    "staged": "staged in git, and different in the worktree",
    "git": "in its git directory",
    "dropped": "content that only `git fsck --lost-found` still finds",
}


def unsaved_lines(unsaved: Mapping[str, list[str]], most: int = 5) -> list[str]:
    """Describe what no checkpoint holds, a line for each kind."""
    named = {**unsaved, "dropped": [blob[:10] for blob in unsaved.get("dropped", ())]}
    return [f"{first_few(named[kind], most)} ({why})" for kind, why in _UNSAVED.items() if kind in unsaved]


def left_behind(review: Review, unsaved: Mapping[str, list[str]]) -> list[str]:
    """Return notices about the work that a merge of this review does not take."""
    notices = []
    if thinned := review.checkpoint.thinned:
        notices.append(thinning_notice(review.checkpoint.id, thinned))
    skipped = {"skipped": review.checkpoint.skipped} if review.checkpoint.skipped else {}
    if unsaved or skipped:
        notices.append(only_in_session(review.name, {**unsaved, **skipped}))
    return notices + ([others] if (others := other_work(review)) else [])


def other_work(review: Review) -> str | None:
    """Return a notice about the agent's other branches, tags and stashes, if it has any."""
    if not (others := review.other_work):
        return None
    return f"The agent has more work in: {first_few(others)}.\nReach it with: containment exec {review.name}"


def thinning_notice(checkpoint: str, paths: list[str]) -> str:
    return f"To save space, {checkpoint} holds a later form of what kept changing: {first_few(paths)}."


def only_in_session(name: str, unsaved: Mapping[str, list[str]]) -> str:
    lines = ["Left in the session, and part of no merge:", *unsaved_lines(unsaved)]
    return "\n".join([*lines, f"Reach it with: containment exec {name}"])


def merged(review: Review, result: "Merged", unsaved: Mapping[str, list[str]]) -> ActionReport:
    return ActionReport(result.summary, (*result.notices, *left_behind(review, unsaved)))


def synced(name: str, conflicts: list[str]) -> ActionReport:
    notice = (
        f"Both sides changed {first_few(conflicts, 20)}.\n"
        "Text files have conflict markers; the others are as the agent left them. Ask it to resolve them."
    )
    return ActionReport(f"Session {name} now has your newer work.", (notice,) if conflicts else ())


def conflict_prompt(conflicts: Sequence[str]) -> str:
    """Return the prompt that asks the agent to resolve what a sync has left."""
    return (
        f"I merged my newer work into your files, and we both changed {plain(first_few(conflicts, 20))}. "
        "Resolve the conflict markers, keeping the intent of both sides, and then run the tests. "
        "A file without markers is as you left it, and lacks my change."
    )


def discarded(name: str) -> ActionReport:
    return ActionReport(f"Discarded {name}. For a week, `diff`, `merge` and `resume` still reach its work.")


def memory_waits(name: str, changes: Sequence["MemoryChange"]) -> str:
    return (
        f"The agent changed its memory: {_memory_files(changes)}. No later session has that yet.\n"
        f"Read it with: containment memory {name}"
    )


def memory_decided(changes: Sequence["MemoryChange"], *, accept: bool) -> str:
    if not accept:
        return f"Declined the memory in {_memory_files(changes)}."
    return f"Accepted the memory in {_memory_files([each for each in changes if not each.problem])}."


def _memory_files(changes: Sequence["MemoryChange"]) -> str:
    return first_few([plain(change.name or change.path) for change in changes])
