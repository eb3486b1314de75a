"""What in a review the host will run later, or should not receive."""

from collections.abc import Sequence
from dataclasses import dataclass

from containment.inside.workspace.frames import PROGRAM
from containment.workspace.changes import FileChange
from containment.workspace.review import Review


@dataclass(frozen=True)
class Flag:
    path: str
    kind: str
    text: str


def flags_for(review: Review, files: Sequence[FileChange] | None = None) -> list[Flag]:
    programs = (
        file
        for file in (review.files if files is None else files)
        if file.new_mode == PROGRAM != file.old_mode
    )
    return [Flag(file.path, "executable", "a new executable") for file in programs]
