"""A workspace's saved state: its base and checkpoints. One file, replaced whole, so a kill cannot tear it."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.locks import locked

FORMAT = 2
_NEW_IN_FORMAT_2: tuple[str, ...] = ("mark", "reflog", "unsaved", "is_surveyed", "never_thinned", "thinned")
_NEW_IN_FORMAT_2 += ("omitted", "carrying", "shows_fixtures", "is_from_commit", "applied")


def damaged(layout: WorkspaceLayout, file: Path, error: Exception) -> ContainmentError:
    what = "is missing" if isinstance(error, FileNotFoundError) else f"is damaged: {error}"
    return ContainmentError(
        f"{file} {what}.",
        f"The agent's files are still in {layout.tree}. Copy what you need, then delete the session:\n"
        f"containment discard {layout.folder.parent.name} --now",
    )


def read_stored(file: Path, newest_format: int) -> Any:
    stored = json.loads(file.read_bytes())
    if stored["format"] > newest_format:
        raise ContainmentError("This session was written by a newer containment.", "Upgrade containment.")
    return stored


def state_lock(layout: WorkspaceLayout) -> AbstractContextManager[int]:
    return locked(layout.state_lock, f"Session {layout.folder.parent.name}")


@dataclass(frozen=True)
class AgentRefs:
    """The agent's HEAD, refs and stashes. Only the refs that differ from the lent ones are listed."""

    head: str  # a ref's name, or a commit where HEAD is detached
    commit: str | None
    refs: dict[str, str] = field(default_factory=dict)
    stashes: list[list[str]] = field(default_factory=list)  # commit and message, oldest first

    def tips(self) -> list[str]:
        stashes = (stash[0] for stash in self.stashes)
        return sorted({*filter(None, [self.commit]), *self.refs.values(), *stashes})


@dataclass(frozen=True)
class Checkpoint:
    """The agent's files and refs at one moment."""

    id: str
    label: str
    time: float
    tree: str
    git: AgentRefs
    # Against the base of that moment:
    files: int = 0
    added: int = 0
    removed: int = 0
    syncs: int = 0  # how many syncs came before it
    nested: list[str] = field(default_factory=list)  # folders that hold a .git, which is never saved
    skipped: list[str] = field(default_factory=list)  # too large, too deep, or named like .git
    thinned: list[str] = field(default_factory=list)  # files that it holds in a later form, to save space

    @property
    def number(self) -> int:
        return int(self.id[1:])


@dataclass(frozen=True)
class Omissions:
    """The project's files that are missing inside although git does not ignore them."""

    hidden: list[str]
    unread: list[str]  # too large, unreadable, or another worktree
    links: dict[str, str]  # each link that may lead out of the project, with its text


@dataclass
class WorkspaceState:
    name: str
    root: str
    is_repository: bool
    base: str
    origin: str | None  # the person's commit under the base
    lent: dict[str, str]  # their HEAD, branches and tags at the start
    reveal: list[str]
    carried: list[str]
    checkpoints: list[Checkpoint]
    directory: str = ""  # where the command starts, below the root
    mount_points: list[str] = field(default_factory=list)
    syncs: list[list[str]] = field(default_factory=list)  # the base before and after each
    merged: list[str] = field(default_factory=list)  # the agent's commits whose work has all landed
    landed: str | None = None  # the last commit that a merge made
    pending: dict[str, Any] | None = None  # a rollback or sync that has begun
    has_worktree: bool = True
    mark: str | None = None  # tells the project's folder from any other; see `project.py`
    reflog: str | None = None  # tells a copy of it from a clone
    unsaved: dict[str, list[str]] = field(default_factory=dict)  # by kind, what only the worktree holds
    is_surveyed: bool = True  # False where `unsaved` may be out of date
    never_thinned: int = 1  # checkpoints up to this number are never thinned
    omitted: Omissions | None = None  # None where an older version made the session
    carrying: list[str] = field(default_factory=list)  # those of `carried` that are being copied
    shows_fixtures: bool = False  # see `secret_files.is_fixture`
    is_from_commit: bool = False  # started with --from
    # For each worktree of the agent's, its "start", "head" and "tree" when last applied; see `worktrees.py`.
    applied: dict[str, dict[str, str]] = field(default_factory=dict)
    format: int = FORMAT

    @classmethod
    def load(cls, layout: WorkspaceLayout) -> "WorkspaceState":
        try:
            stored = read_stored(layout.state, FORMAT)
            checkpoints = [Checkpoint(**it | {"git": AgentRefs(**it["git"])}) for it in stored["checkpoints"]]
            last = checkpoints[-1].number
            if stored["format"] == 1:  # it did not note which checkpoints the person had used
                unsaved = {"ignored": stored.pop("ignored", [])}
                stored |= {"unsaved": unsaved, "is_surveyed": False, "never_thinned": last}
            omitted = stored.get("omitted") and Omissions(**stored["omitted"])
            return cls(**stored | {"checkpoints": checkpoints, "omitted": omitted})
        except (FileNotFoundError, ValueError, TypeError, LookupError) as error:
            raise damaged(layout, layout.state, error) from None

    def upgrade(self) -> None:
        """Switch to the current format, before setting a field that it added. Hold the session's lock."""
        self.format = FORMAT

    def save(self, layout: WorkspaceLayout) -> None:
        """Write the state in the format that it has, since a running supervisor may need format 1."""

        def fields_of(part: object) -> dict[str, Any]:
            if self.format == FORMAT:
                return vars(part)
            old = {name: value for name, value in vars(part).items() if name not in _NEW_IN_FORMAT_2}
            return old | ({"ignored": self.unsaved["ignored"]} if part is self else {})

        write_atomically(layout.state, json.dumps(self, default=fields_of).encode())

    @classmethod
    @contextmanager
    def changing(cls, layout: WorkspaceLayout) -> Iterator["WorkspaceState"]:
        """Load, yield and save the state under its lock: a merge and the supervisor both write it."""
        with state_lock(layout):
            state = cls.load(layout)
            yield state
            state.save(layout)

    def find(self, checkpoint: str | None) -> Checkpoint:
        if checkpoint is None:
            return self.checkpoints[-1]
        for each in self.checkpoints:
            if checkpoint in (each.id, each.id[1:]):
                return each
        raise ContainmentError(
            f"Session {self.name} has no checkpoint {checkpoint!r}.",
            f"List them with: containment checkpoints {self.name}",
        )
