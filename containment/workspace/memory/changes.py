"""Lists the changes to an agent's memory that wait for the person, and accepts or declines them."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from containment.directories import state_directory
from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.host.agents.redaction import WITHHELD
from containment.host.config_files import display_path
from containment.host.memory_places import MemoryPlace
from containment.inside.workspace.memory import SUFFIX, WHOLE
from containment.policy.secrets import find_secrets, with_article
from containment.text import counted, plain
from containment.workspace.changes import Hunk, whole_file_hunk
from containment.workspace.creation import first_few
from containment.workspace.locks import locked
from containment.workspace.memory import lines
from containment.workspace.memory.store import MemoryStore, PlaceRecord

_ID_LENGTH = 16  # the agent chooses both texts of a collision
_IMPORT = re.compile(r"(?<![\w`])@(~?/\S+|[\w.][^\s@]*[./]\w\S*)")


@dataclass(frozen=True)
class MemoryChange:
    """One memory file that the agent added, edited or deleted, or that could not be read."""

    place: MemoryPlace
    name: str
    old: str | None
    new: str | None
    problem: str = ""  # why it can only be declined

    @cached_property
    def id(self) -> str:
        """A hash of exactly this content and destination."""
        return _digest([self.place.host, self.place.root, self.name, self.old, self.new, self.problem])

    @cached_property
    def path(self) -> str:
        """The path of the person's copy, for display."""
        with suppress(ContainmentError):
            return display_path(self.place.on_host() / self.name)
        return display_path(Path(self.place.host, self.name))

    @property
    def status(self) -> str:
        if self.problem:
            return "unreadable"
        return "added" if self.old is None else "deleted" if self.new is None else "modified"

    @cached_property
    def hunks(self) -> list[Hunk]:
        old, new = _encoded(self.old), _encoded(self.new)
        if old and new:
            return lines.hunks(old, new)
        return [whole_file_hunk("+" if new else "-", old or new)] if old or new else []

    @cached_property
    def counts(self) -> tuple[int, int]:
        kinds = [line.kind for hunk in self.hunks for line in hunk.lines]
        return kinds.count("+"), kinds.count("-")

    @cached_property
    def notes(self) -> list[str]:
        """Warnings about effects that the diff does not show."""
        if self.problem:
            return [f"It cannot be accepted: {self.problem}."]
        edited = [line for hunk in self.hunks for line in hunk.lines if line.kind != " "]
        added = os.fsdecode(b"".join(line.content for line in edited if line.kind == "+"))
        kinds = dict.fromkeys(found.kind for found in find_secrets(added))
        notes = [f"It adds what looks like {with_article(kind)}." for kind in kinds]
        if imports := list(dict.fromkeys(_IMPORT.findall(added))):
            names = plain(first_few(imports), limit=500)
            notes.append(f"It may import {names}: later sessions would read that too.")
        if self.name == WHOLE or not self.place.comes_in:
            notes.append("The agent reads this in all your projects.")
        if any(line.kind == "-" and WITHHELD.encode() in line.content for line in edited):
            notes.append("Your lines that hold a secret stay as they are.")
        return notes


def id_of(changes: Sequence[MemoryChange]) -> str:
    return changes[0].id if len(changes) == 1 else _digest([change.id for change in changes])


def summary(changes: Sequence[MemoryChange]) -> str:
    return f"{counted(len(changes), 'change')} to the agent's memory"


def waiting(store: MemoryStore, root: Callable[[], str]) -> list[MemoryChange]:
    """The undecided changes. `root` gives the project's current path, which its memory is named after."""
    accounts = [each for each in store.load().accounts.values() if each.changed or each.unread]
    return [change for record in accounts for change in _changes(record, root())]


def decide(store: MemoryStore, changes: Sequence[MemoryChange], *, accept: bool) -> None:
    """Accept or decline changes as they were shown. What the agent has written since keeps waiting."""
    with store.changing() as memory, locked(state_directory() / "memory.lock", "The agent's memory"):
        for change in changes:
            record = memory.accounts.get(change.place.path)
            if not record or (not change.problem and record.base.get(change.name) != change.old):
                raise ContainmentError(f"{change.path} was decided on meanwhile.", "Look at it again.")
            if change.problem:
                record.dismissed += [] if accept else [change.name]
                continue
            if accept:
                _write(change)
            record.base = {name: text for name, text in record.base.items() if name != change.name}
            record.base |= {} if change.new is None else {change.name: change.new}
            memory.has_accepted |= accept
        memory.has_declined |= not accept


def _changes(record: PlaceRecord, root: str) -> list[MemoryChange]:
    directory = Path(root, os.path.relpath(record.place.directory, record.place.root))
    place = replace(record.place, root=root, directory=str(directory))
    changes = [MemoryChange(place, it, record.base.get(it), record.now.get(it)) for it in record.changed]
    return changes + [MemoryChange(place, name, None, None, record.problems[name]) for name in record.unread]


def _write(change: MemoryChange) -> None:
    try:
        file = change.place.on_host(claim=True) / change.name
        if Path(os.path.realpath(file)) != file or (file.exists() and not file.is_file()):
            raise ContainmentError(
                f"{change.path} is a link, lies behind one, or is no file, so it is not written.",
                "Move that away, or decline this change.",
            )
        exists = file.exists()
        own = file.read_bytes() if exists else b""
        result = lines.apply_edits(_encoded(change.old), _encoded(change.new), own)
        if not result and change.new is None and change.name.endswith(SUFFIX):
            file.unlink(missing_ok=True)
        elif result != own or (not exists and change.old is None):
            write_atomically(file, result, stat.S_IMODE(file.stat().st_mode) if exists else 0o600)
    except OSError as error:
        raise ContainmentError(
            f"{change.path} cannot be written: {error.strerror}.",
            "Fix that and accept again: the change still waits in the session.",
        ) from None


def _encoded(text: str | None) -> bytes:
    return (text or "").encode(errors="surrogateescape")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:_ID_LENGTH]
