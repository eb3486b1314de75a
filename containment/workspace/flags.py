"""What in a review the host will run later, or should not receive."""

from dataclasses import dataclass

from containment.inside.workspace.frames import PROGRAM
from containment.workspace.review import Review


@dataclass(frozen=True)
class Flag:
    path: str
    kind: str
    text: str


def flags_for(review: Review) -> list[Flag]:
    programs = (file for file in review.files if file.new_mode == PROGRAM != file.old_mode)
    return [Flag(file.path, "executable", "a new executable") for file in programs]
