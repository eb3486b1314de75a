"""The record of a merge that is under way, and the lock that allows one at a time.

The record lies in the state directory, and its suffix tells how far the merge got.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from containment.directories import state_directory
from containment.errors import ContainmentError
from containment.inside.workspace.entries import Entry
from containment.workspace.checkout import Checkout
from containment.workspace.history import key_for
from containment.workspace.locks import locked

_FORMAT = 2
_MERGE_TIMEOUT = 15
BEGUN, DONE = ".begun", ".done"
RECORD_ERRORS = ValueError, TypeError, LookupError, AttributeError  # what a damaged record raises


@dataclass
class PendingMerge:
    """All that a merge will change, saved beforehand so that a killed merge can be finished or undone."""

    name: str
    workspace: str
    root: str
    is_repository: bool
    bases: list[str]  # before and after
    merged: list[str]  # the agent's commits whose work it lands in full
    files: dict[str, list[Entry | None]] = field(default_factory=dict)  # old and new
    index: dict[str, Entry | None] = field(default_factory=dict)
    ref: str | None = None
    commit: str | None = None
    past: dict[str, Any] | None = None  # how it will be remembered, as a PastMerge
    event: dict[str, Any] | None = None  # for the journal
    format: int = _FORMAT

    @classmethod
    def load(cls, record: Path) -> "PendingMerge":
        stored = json.loads(record.read_bytes())
        if stored["format"] > _FORMAT:
            raise ContainmentError("A newer containment left a merge unfinished.", "Run that one again.")
        return cls(**stored)


def records_directory() -> Path:
    return state_directory() / "merges"


@contextmanager
def merge_lock(checkout: Checkout, timeout: float = _MERGE_TIMEOUT) -> Iterator[None]:
    """Hold the lock that allows one merge at a time in a repository."""
    lock = records_directory() / f"{key_for(checkout.common_directory or checkout.root)}.lock"
    with locked(lock, f"The repository {checkout.root}", timeout=timeout) as descriptor:
        git, checkout.git = checkout.git, replace(checkout.git, locks=(descriptor,))
        try:
            yield
        finally:
            checkout.git = git


def unfinished_merges() -> list[Path]:
    return [*records_directory().glob(f"*{BEGUN}"), *records_directory().glob(f"*{DONE}")]


def half_merged() -> set[str]:
    """Name the sessions with an unfinished merge: one that is running, suspended or beyond recovery."""
    names = set()
    for record in unfinished_merges():
        with suppress(OSError, ContainmentError, *RECORD_ERRORS):
            names.add(PendingMerge.load(record).name)
    return names
