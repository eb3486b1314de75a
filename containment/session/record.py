"""The layout of a session's folder, and its record, `session.json`."""

import json
import os
import re
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any

from containment.directories import state_directory
from containment.errors import ContainmentError
from containment.files import write_atomically

FORMAT = 1
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}")


class State(StrEnum):
    """Where a session is in its life."""

    RUNNING = "running"  # never stored: it means that a supervisor holds the lock
    KEPT = "kept"
    MERGED = "merged"
    DISCARDED = "discarded"
    DAMAGED = "damaged"  # never stored: what is known of it cannot be read


def sessions_directory() -> Path:
    return state_directory() / "sessions"


class Folder:
    """The paths of a session's files. A sandbox sees `home`, `output`, `grants`, `trust` and a worktree."""

    def __init__(self, name: str, parent: Path | None = None) -> None:
        if not _NAME.fullmatch(name):
            raise ContainmentError(
                f"{name[:80]!r} cannot name a session.",
                "Use up to 48 letters, digits, '-' and '_', starting with a letter or digit.",
            )
        self.name = name
        self.root = (parent or sessions_directory()) / name
        self.record = self.root / "session.json"
        self.lock = self.root / "lock"
        self.starting = self.root / "starting"  # exists until the record does: no agent has run yet
        self.journal = self.root / "journal.jsonl"
        self.recording = self.root / "terminal.cast"
        self.control = self.root / "control.sock"
        self.terminal = self.root / "terminal.sock"  # the terminal host's
        self.workspace = self.root / "workspace"
        self.home = self.root / "home"
        self.output = self.root / "output"
        self.collected = self.root / "collected"  # the helper's copy of `output`, safe for the person to open
        self.held = self.root / "held"  # the streams of `run`, where they wait for release
        self.overlays = self.root / "overlays"  # what was written to copy-on-write folders
        self.memory = self.root / "memory.json"  # the agent's memory, and the decisions on its changes
        self.spend = self.root / "spend.json"
        self.turns = self.root / "turns.json"
        self.seen = self.root / "seen.json"  # the changes that the review has shown
        self.check = self.root / "check.json"  # the last check's result
        self.pull_request = self.root / "pull_request.json"
        self.mirror = self.root / "mirror.json"
        self.fork = self.root / "fork.json"  # what a fork was made from
        self.kept_grants = self.root / "kept_grants.json"  # those that come back after a resume
        self.packages = self.root / "packages.json"  # the versions that were granted
        self.services = self.root / "services"  # their data, between two grants
        self.status_memo = self.root / "status.memo"  # see `memos.py`
        self.changes_memo = self.root / "changes.memo"
        self.faults = self.root / "faults.log"
        self.scratch = self.root / "scratch"  # lasts for one run
        self.grants = self.scratch / "grants"
        self.trust = self.scratch / "trust"

    def overlay_of(self, target: Path) -> Path:
        import hashlib  # late: see loading.py

        return self.overlays / hashlib.sha256(os.fsencode(target)).hexdigest()[:16]

    @property
    def has_started(self) -> bool:
        """Whether an agent may have run here. If so, a missing record is damage."""
        if os.path.lexists(self.record):
            return True
        is_used = any(map(os.path.lexists, (self.journal, self.workspace)))
        return is_used and not os.path.lexists(self.starting)


@dataclass
class Record:
    """What is stored about a session between runs."""

    name: str
    repository: str  # the checkout's root
    directory: str  # where the command starts
    command: list[str]  # as the person typed it
    options: dict[str, Any]  # the flags, for `resume`; never the value of a variable
    created: float
    updated: float
    agent: str = ""
    backend: str = ""
    level: str = ""
    state: str = State.KEPT
    is_repository: bool = True
    had_tui: bool = False
    has_full_history: bool = True
    has_merged: bool = False
    # False from a start until the checkpoint that follows its end: the worktree may hold more than the store.
    settled: bool = True
    exit_status: int | None = None
    journal_hash: str = ""
    format: int = field(default=FORMAT)
    last_merge: str = ""  # its id, so that it is journalled once
    # The project's folders that have had an overlay, relative to its root.
    dependency_folders: list[str] = field(default_factory=list)
    # The files edited by hand in those, with their times, so that a later install does not hide the edits.
    edited_dependencies: dict[str, float] = field(default_factory=dict)
    title: str = ""
    counts_spend: bool = False  # whether every run so far has counted its model calls
    remote: str = ""  # where its last run was, if on another machine
    destination: str = ""  # that machine, or that cluster's namespace

    @classmethod
    def load(cls, folder: Folder) -> "Record":
        try:
            stored = json.loads(folder.record.read_bytes())
            if stored["format"] > FORMAT:
                raise ContainmentError(
                    f"Session {folder.name} was written by a newer containment.", "Upgrade containment."
                )
            record = cls(**{part.name: stored[part.name] for part in fields(cls) if part.name in stored})
            record._check()
            return record
        except (OSError, ValueError, TypeError, LookupError) as error:
            if not os.path.lexists(folder.root):
                raise ContainmentError(
                    f"No session is called {folder.name!r}.", "List them with: containment ls"
                ) from None
            what = "is missing" if isinstance(error, FileNotFoundError) else f"is damaged: {error}"
            raise ContainmentError(
                f"{folder.record} {what}.",
                f"Its files are still in {folder.root}, and `diff` and `merge` reach its saved work.\n"
                f"Afterwards, delete it: containment discard {folder.name} --now",
            ) from None

    def _check(self) -> None:
        """Check the fields that commands such as `ls` read from every session."""
        texts = self.name, self.repository, self.directory, self.agent, self.title, *self.command
        is_timed = all(isinstance(moment, int | float) for moment in (self.created, self.updated))
        if not (self.command and is_timed and all(isinstance(text, str) for text in texts)):
            raise ValueError("a field has the wrong type")
        State(self.state)

    def save(self, folder: Folder) -> None:
        write_atomically(folder.record, json.dumps(asdict(self), indent=1).encode())
