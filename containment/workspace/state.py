"""What a workspace remembers. It is one file, replaced whole, so a kill leaves the old state or the new."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.workspace.history import locked
from containment.workspace.layout import Layout

FORMAT = 1


@dataclass(frozen=True)
class Refs:
    """The agent's git. Only the refs that differ from the lent ones are listed."""

    head: str  # a ref's name, or a commit where HEAD is detached
    commit: str | None
    refs: dict[str, str] = field(default_factory=dict)
    stashes: list[list[str]] = field(default_factory=list)  # commit and message, oldest first

    def tips(self) -> list[str]:
        stashes = (stash[0] for stash in self.stashes)
        return sorted({*filter(None, [self.commit]), *self.refs.values(), *stashes})


@dataclass(frozen=True)
class Checkpoint:
    id: str
    label: str
    time: float
    tree: str
    git: Refs
    # Against the base of that moment:
    files: int = 0
    added: int = 0
    removed: int = 0
    syncs: int = 0  # how many came before it
    nested: list[str] = field(default_factory=list)  # folders that hold a .git, which is never saved
    skipped: list[str] = field(default_factory=list)  # too large, too deep, or named like .git


@dataclass
class State:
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
    ignored: list[str] = field(default_factory=list)  # new in the worktree, and in no checkpoint
    has_worktree: bool = True
    format: int = FORMAT

    @classmethod
    def load(cls, layout: Layout) -> "State":
        try:
            stored = json.loads(layout.state.read_bytes())
            if stored["format"] > FORMAT:
                raise ContainmentError(
                    "This session was written by a newer containment.", "Upgrade containment."
                )
            checkpoints = [
                Checkpoint(**each | {"git": Refs(**each["git"])}) for each in stored["checkpoints"]
            ]
            return cls(**stored | {"checkpoints": checkpoints})
        except FileNotFoundError:
            raise ContainmentError(
                "This session has no files: its start did not finish.", "Discard it, and start a new one."
            ) from None
        except (ValueError, TypeError, KeyError) as error:
            raise ContainmentError(
                f"{layout.state} is damaged: {error}.", f"The agent's files are still in {layout.tree}."
            ) from None

    def save(self, layout: Layout) -> None:
        write_atomically(layout.state, json.dumps(self, default=vars).encode())

    @classmethod
    @contextmanager
    def changing(cls, layout: Layout) -> Iterator["State"]:
        """A merge and the supervisor both write it, each from its own process."""
        with locked(layout.state_lock):
            state = cls.load(layout)
            yield state
            state.save(layout)

    def only_in_worktree(self) -> list[str]:
        return [*self.ignored, *(f"{folder}/.git" for folder in self.checkpoints[-1].nested)]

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
