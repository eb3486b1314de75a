"""The holder of a session's lock: the one writer of its record, journal and workspace."""

import contextlib
import fcntl
import functools
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from containment.errors import ContainmentError
from containment.events import Event
from containment.files import remove_tree
from containment.sandbox.base import Confine, Helper
from containment.session.journal import Journal
from containment.session.record import Folder, Record, State
from containment.session.views import ChangedFile
from containment.workspace.store import Store
from containment.workspace.workspace import Workspace

_PATIENCE = 60


class Busy(ContainmentError):
    def __init__(self, name: str) -> None:
        super().__init__(f"Session {name} is in use by another command.", "Try again when that has finished.")

    @classmethod
    def retries(cls, name: str) -> Iterator[None]:
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            yield
            time.sleep(0.02)
        raise cls(name)


def take_lock(folder: Folder) -> int:
    lock = os.open(folder.lock, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(lock), os.stat(folder.lock)):  # deleted, and made anew, meanwhile
            raise BlockingIOError
    except (BlockingIOError, FileNotFoundError):
        os.close(lock)
        raise Busy(folder.name) from None
    return lock


def delete(folder: Folder) -> None:
    """By the lock's holder. The name is free at once; `prune` finishes a deletion that was killed."""
    remove_tree(folder.root.rename(folder.root.with_name(f".deleted-{os.urandom(6).hex()}")))


class Keeper:
    def __init__(self, folder: Folder, lock: int, record: Record, confine: Confine | None) -> None:
        self.folder = folder
        self.record = record
        self.is_running = self.has_started = False
        self.journal = Journal(folder.journal)
        self.store = Store(folder.workspace)
        self.workspace = Workspace(
            folder.workspace, confine or self._confine, home=folder.home, output=folder.output
        )
        self._lock = lock
        self._last_checkpoint = ""
        self._saving = threading.RLock()

    @classmethod
    def create(cls, record: Record, confine: Confine) -> "Keeper":
        """The session exists for others once `save` has been called."""
        folder = Folder(record.name)
        in_use = ContainmentError(
            f"There is a session called {record.name} already.",
            f"Go on with it (containment resume {record.name}), or choose another --name.",
        )
        folder.root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.root.mkdir(mode=0o700, exist_ok=True)
        try:
            lock = take_lock(folder)
        except Busy:
            raise in_use from None
        if folder.record.exists():
            os.close(lock)
            raise in_use
        for leftover in set(folder.root.iterdir()) - {folder.lock}:  # of a start that was killed
            remove_tree(leftover)
        folder.home.mkdir()
        folder.output.mkdir()
        return cls(folder, lock, record, confine)

    @classmethod
    def open(cls, folder: Folder, confine: Confine | None = None) -> "Keeper":
        lock = take_lock(folder)
        try:
            return cls(folder, lock, Record.load(folder), confine)
        except BaseException:
            os.close(lock)
            raise

    def __enter__(self) -> "Keeper":
        return self

    def __exit__(self, *_: object) -> None:
        self.workspace.close()
        self.journal.close()
        os.close(self._lock)

    def save(self) -> None:
        with self._saving:
            self.record.updated, self.record.journal_hash = time.time(), self.journal.last_hash
            self.record.save(self.folder)

    def take_checkpoint(self, label: str) -> str:
        with self._saving:
            last = self._last_checkpoint or self.store.latest().id
            taken = self.workspace.checkpoint(label, quick=label == "auto")
            self._last_checkpoint = taken.id
            if taken.id != last:
                counts = {"files": taken.files, "added": taken.added, "removed": taken.removed}
                self.journal.emit(Event.CHECKPOINT, id=taken.id, label=label, **counts)
            return taken.id

    def settle(self) -> None:
        """Save what the last run left. With nothing to review the worktree goes; the conversation stays."""
        for root in (self.folder.home, self.folder.output):  # mount points, so never links
            root.chmod(0o700)
        self.take_checkpoint("end")
        self.record.settled = True
        if any(self.folder.output.iterdir()):
            remove_tree(self.folder.collected)
            self.folder.collected.mkdir()
            self.workspace.export("output", ["."], self.folder.collected)
        self._finish_if_empty()

    # What `Session` may ask for, through the supervisor or directly.

    def changes(self) -> list[ChangedFile]:
        return list(self.store.changes())

    def checkpoint(self) -> str:
        if self.is_running:
            return self.take_checkpoint("review")
        if not self.record.settled or self.store.is_interrupted:
            self.settle()
        return self.store.latest().id

    def rollback(self, checkpoint: str) -> str:
        undo = self.workspace.rollback(checkpoint).id
        self._reopen()
        self.note(Event.ROLLBACK, checkpoint=checkpoint)
        return undo

    def sync(self) -> list[str]:
        conflicts = self.workspace.sync()
        self._reopen()
        self.note(Event.SYNC, checkpoint=self.store.latest().id)
        return conflicts

    def merged(self, **fields: Any) -> None:
        self.journal.emit(Event.MERGE, **fields)
        self.record.has_merged = True
        if self.is_running:
            self.save()
        elif self.record.settled:
            self._finish_if_empty()
        else:
            self.settle()

    def discard(self) -> None:
        if self.is_running:
            raise Busy(self.folder.name)
        self.checkpoint()
        self.record.state = State.DISCARDED
        self.note(Event.DISCARD)
        self._drop_worktree()

    def note(self, event: str, **fields: Any) -> None:
        self.journal.emit(Event(event), **fields)
        self.save()

    def export(self, source: Literal["home", "output"], paths: Sequence[str], destination: str) -> list[str]:
        return self.workspace.export(source, paths, Path(destination))

    def _reopen(self) -> None:
        if self.store.has_unmerged_work():
            self.record.state = State.KEPT

    def _finish_if_empty(self) -> None:
        is_empty = not self.store.has_unmerged_work() and not self.folder.collected.exists()
        if is_empty:
            self.record.state = State.MERGED if self.record.has_merged else State.DISCARDED
        self.save()
        if is_empty:
            self._drop_worktree()

    def _drop_worktree(self) -> None:
        self.workspace.drop_worktree()
        with contextlib.suppress(PermissionError):  # an engine that crashed leaves a folder of root's
            remove_tree(self.folder.overlays)

    def _confine(self, program: str, *, readable: Sequence[Path], writable: Sequence[Path]) -> Helper:
        return self._backend_confine(program, readable=readable, writable=writable)

    @functools.cached_property
    def _backend_confine(self) -> Confine:
        from containment.sandbox.choice import backend_named

        return backend_named(self.record.backend).confine
