"""The part of a profile that says where an agent keeps its memory between conversations."""

from dataclasses import dataclass

from containment.policy.profiles.accounts import Words
from containment.policy.profiles.files import check_plain_path

DASHED_PATH, MARKED_FOLDER = "dashed-path", "marked-folder"
PROJECT = "{project}"


@dataclass(frozen=True)
class MemorySpec:
    path: str  # from HOME: a folder of Markdown files, or one such file. It may have {project} in it
    naming: str = ""  # how the agent makes {project}
    # The first that gives an absolute path moves the host's copy: text with $VARIABLES, or FILE#place.
    moved_by: Words = ()
    project_settings: Words = ()  # FILE#place, by which a project would move it; that is never followed
    all_projects: bool = False  # it mixes all projects, so nothing of it comes in
    part_of: str = ""  # the whole of such a memory, where `path` is only the part that the agent adds to
    created_as: str = ""  # for a file that the person lacks, if not `path`

    def __post_init__(self) -> None:
        for name in filter(None, (self.path or "/", self.part_of, self.created_as)):
            check_plain_path(name, ".agent/memory")
        if self.naming not in ((DASHED_PATH, MARKED_FOLDER) if PROJECT in self.path else ("",)):
            raise ValueError(f"`memory.naming` goes with {PROJECT}, and is {DASHED_PATH} or {MARKED_FOLDER}")
