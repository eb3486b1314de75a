"""Flags the risky parts of a change: what the host would run, should not get, or would show a later session.

A flag is a warning that needs an explicit yes before a merge. So a rule asks what has changed, and not only
in which file. A file that matters and cannot be understood is flagged. A withheld file is one that sessions
do not get, and a change widens if it would let one in.
"""

from collections.abc import Sequence
from contextlib import ExitStack

from containment.workspace.changes import FileChange
from containment.workspace.flags import contents, file_types, places
from containment.workspace.flags.change import ChangeSet, Flag, FlagKind
from containment.workspace.flags.messages import message_flags
from containment.workspace.flags.project import ProjectFacts
from containment.workspace.flags.referring import ReferringFiles
from containment.workspace.flags.widening import WideningCheck
from containment.workspace.review import RebuiltCommit, Review

__all__ = ["Flag", "FlagKind", "commit_flags", "flags_for", "message_flags"]


def flags_for(review: Review, files: Sequence[FileChange] | None = None) -> list[Flag]:
    """The flags of a review's files, or only of `files`. A path has at most one flag of each kind."""
    files = review.files if files is None else files
    return _judge(review, [(review.base, files)])[0] if files else []


def commit_flags(review: Review) -> list[tuple[RebuiltCommit, Flag]]:
    """The flags of each commit to be rebuilt: of its message, and of its files against its parent."""
    if not (steps := review.steps):
        return []
    trees = [review.base, *(step.tree for step in steps)]
    judged = _judge(review, [(tree, step.files) for tree, step in zip(trees, steps, strict=False)])
    return [
        (step, flag)
        for step, flags in zip(steps, judged, strict=True)
        for flag in (*message_flags(step.commit.message), *flags)
    ]


def _judge(review: Review, series: Sequence[tuple[str, Sequence[FileChange]]]) -> list[list[Flag]]:
    """The flags of each change in a series of (tree, changed files). The first tree is the review's base."""
    project, judged = ProjectFacts(review), []
    project.measure(entry for _, files in series for file in files for entry in (file.old, file.new))
    with ExitStack() as held:
        referring, widening = ReferringFiles(project, project.base), WideningCheck(project, held)
        for tree, files in series:
            change = ChangeSet(project, tree, referring, files)
            found: dict[tuple[str, FlagKind], Flag] = {}
            for rule in (contents.flags, places.flags, file_types.flags, widening.flags):
                for flag in rule(change):
                    found.setdefault((flag.path, flag.kind), flag)
            judged.append(sorted(found.values(), key=lambda flag: flag.path))
            referring = change.referring
    return judged
