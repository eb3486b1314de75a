"""The work under review, and which of it the person accepts. Loading it blocks, so do that in a thread."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.workspace import rejections
from containment.workspace.changes import FileChange
from containment.workspace.flags import Flag, flags_for
from containment.workspace.memory.changes import MemoryChange
from containment.workspace.review import Review
from containment.workspace.seen import SeenChanges
from containment.workspace.selection import Selection
from containment.workspace.store import Store


@dataclass
class ReviewedWork:
    review: Review
    flags: dict[str, list[Flag]]  # by path
    files: list[FileChange]  # the flagged ones first
    unsaved: dict[str, list[str]] = field(default_factory=dict)  # what no merge takes, by kind
    selection: Selection = field(default_factory=Selection)
    memory: list[MemoryChange] = field(default_factory=list)
    marks: Path | None = None  # the file of what was seen

    def __post_init__(self) -> None:
        self.seen = SeenChanges(self.review, self.marks)

    @classmethod
    def load(cls, session: Session) -> "ReviewedWork":
        review = Store(session.folder.workspace).review(session.checkpoint())
        flags = defaultdict(list)
        for flag in flags_for(review):
            flags[flag.path].append(flag)
        files = sorted(review.files, key=lambda file: file.path not in flags)
        if files:
            review.hunks(files[0])  # it is shown first
        unsaved, selection = session.unsaved(), rejections.remembered(review)
        return cls(review, dict(flags), files, unsaved, selection, _memory(session), session.folder.seen)

    def reload(self, session: Session) -> "ReviewedWork":
        """Load the newest work, with the rejections that were made in this."""
        newer = self.load(session)
        newer.selection = rejections.carried_over(self.review, self.selection, newer.review)
        return newer

    def is_partly_accepted(self, file: FileChange) -> bool:
        return any(path == file.path for path, _ in self.selection.rejected_hunks)

    def toggle_file(self, file: FileChange) -> None:
        is_whole = self.selection.accepts(file.path) and not self.is_partly_accepted(file)
        self.selection = self.selection.with_file(file.path, not is_whole)

    def toggle_hunk(self, file: FileChange, hunk: int) -> None:
        if not self.review.can_split(file):
            return self.toggle_file(file)
        accepted, count = self.selection.accepts(file.path, hunk), len(self.review.hunks(file))
        self.selection = self.selection.with_hunk(file.path, hunk, not accepted, of=count)
        return None

    def toggle_all(self) -> None:
        rejected = (file.path for file in self.files if self.selection.is_everything)
        self.selection = Selection(frozenset(rejected))

    def remember(self) -> None:
        rejections.remember(self.review, self.selection)


def _memory(session: Session) -> list[MemoryChange]:
    try:
        changes = session.memory()
    except ContainmentError:  # the error is reported after the review closes
        return []
    for change in changes:
        _ = change.path, change.notes, change.counts  # these block, so cache them now
    return changes
