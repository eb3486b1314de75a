"""A session's folder, and the record in it."""

import json
import re
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any

from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.places import state_directory

FORMAT = 1
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}")


class State(StrEnum):
    RUNNING = "running"  # never stored: it means that a supervisor holds the lock
    KEPT = "kept"
    MERGED = "merged"
    DISCARDED = "discarded"


def sessions_directory() -> Path:
    return state_directory() / "sessions"


class Folder:
    """Where each part of a session lies.

    Inside show `home`, `output`, `grants`, `trust` and parts of `workspace`.
    """

    def __init__(self, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise ContainmentError(
                f"{name[:80]!r} cannot name a session.",
                "Use up to 48 letters, digits, '-' and '_', starting with a letter or digit.",
            )
        self.name = name
        self.root = sessions_directory() / name
        self.record = self.root / "session.json"
        self.lock = self.root / "lock"
        self.journal = self.root / "journal.jsonl"
        self.recording = self.root / "terminal.cast"
        self.control = self.root / "control.sock"
        self.workspace = self.root / "workspace"
        self.home = self.root / "home"
        self.output = self.root / "output"
        self.collected = self.root / "collected"  # the helper's copy of `output`, safe for the person to open
        self.held = self.root / "held"  # the streams of `run`, where they wait for release
        self.overlays = self.root / "overlays"  # what was written to copy-on-write folders
        self.faults = self.root / "faults.log"
        self.scratch = self.root / "scratch"  # lasts for one run
        self.grants = self.scratch / "grants"
        self.trust = self.scratch / "trust"


@dataclass
class Record:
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

    @classmethod
    def load(cls, folder: Folder) -> "Record":
        try:
            stored = json.loads(folder.record.read_bytes())
            if stored["format"] > FORMAT:
                raise ContainmentError(
                    f"Session {folder.name} was written by a newer containment.", "Upgrade containment."
                )
            return cls(**{part.name: stored[part.name] for part in fields(cls) if part.name in stored})
        except (ValueError, TypeError, KeyError) as error:
            raise ContainmentError(
                f"{folder.record} is damaged: {error}.", f"The session's files are still in {folder.root}."
            ) from None

    def save(self, folder: Folder) -> None:
        write_atomically(folder.record, json.dumps(asdict(self), indent=1).encode())
