"""What in a review the host will run later, or should not receive.

A flagged merge needs an explicit yes, so a rule asks what has changed, and not only in which file. Where a
file that matters cannot be understood, it is flagged.
"""

from collections.abc import Sequence

from containment.workspace.changes import FileChange
from containment.workspace.flags import contents, places, shapes
from containment.workspace.flags.change import Change, Flag, Kind
from containment.workspace.review import Review

__all__ = ["Flag", "Kind", "flags_for"]


def flags_for(review: Review, files: Sequence[FileChange] | None = None) -> list[Flag]:
    """Of all the review's files, or of these. A path has at most one flag of a kind."""
    change = Change(review, review.files if files is None else files)
    found: dict[tuple[str, Kind], Flag] = {}
    for rule in (contents.flags, places.flags, shapes.flags) if change.files else ():
        for flag in rule(change):
            found.setdefault((flag.path, flag.kind), flag)
    return sorted(found.values(), key=lambda flag: flag.path)
