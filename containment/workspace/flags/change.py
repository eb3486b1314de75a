"""The types that the flag rules share: the change that they examine, and the flags that they return."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from containment.inside.workspace.entries import Entry, Listing
from containment.workspace.changes import FileChange
from containment.workspace.flags.project import ProjectFacts
from containment.workspace.flags.referring import ReferringFiles
from containment.workspace.threeway import edited


class FlagKind(StrEnum):
    CI = "CI"
    HOOK = "git hook"
    INSTALL = "install script"
    SOURCE = "new source"
    EDITOR = "editor task"
    SHELL = "shell"
    AGENT = "agent config"
    POLICY = "sandbox policy"
    EXECUTABLE = "executable"
    LINK = "symlink"
    REPOSITORY = "nested repository"
    SECRET = "secret"
    WIDENING = "wider view"
    BINARY = "binary"
    CONFLICT = "conflict markers"
    TRAILER = "trailer"
    UNDONE = "undone before"
    OVERWRITE = "replaces yours"
    DESTINATION = "another checkout"


@dataclass(frozen=True)
class Flag:
    path: str
    kind: FlagKind
    text: str  # it may quote the agent, and never quotes a secret


class ChangeSet:
    """The files that change in one tree. `before` holds that tree's referring files."""

    def __init__(
        self, project: ProjectFacts, tree: str, before: ReferringFiles, files: Sequence[FileChange]
    ) -> None:
        self.project, self.review, self.tree, self.files = project, project.review, tree, files
        gone: dict[str, Entry | None] = {file.old_path: None for file in files}
        self.edits = gone | {file.path: file.new for file in files}
        self.referring_before, self.referring = before, before.edited(self.edits)

    @cached_property
    def after(self) -> Listing:
        """Every file after the change. It is slow in a large project, so avoid it for each commit."""
        return edited(self.review.git.listing(self.tree), self.edits)
