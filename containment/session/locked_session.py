"""A session under its lock. Only the lock's holder writes the record, the journal and the workspace."""

import contextlib
import fcntl
import functools
import json
import os
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from containment.errors import ContainmentError
from containment.events import Event
from containment.files import remove_tree
from containment.host.config import load_policy
from containment.policy.ceiling import Ceiling
from containment.sandbox.base import Backend, Confine, Helper
from containment.sandbox.choice import backend_named, local_backend
from containment.session import journal_copies, memos, messages, overlays, retention
from containment.session.journal import Journal
from containment.session.record import Folder, Record, State
from containment.session.turns.stored import end_open_turn
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.memory.store import MemoryStore
from containment.workspace.store import Store
from containment.workspace.updates import sync_pushed
from containment.workspace.workspace import CUT_OFF, Workspace

if TYPE_CHECKING:
    from containment.session.mirror_keeper import MirrorKeeper

_LOCK_TIMEOUT = 60


class SessionBusy(ContainmentError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"Session {name} is in use by another command.",
            "Try again when that has finished. If you suspended it, bring it back with `fg` or end it.",
        )

    @classmethod
    def retries(cls, name: str) -> Iterator[None]:
        deadline = time.monotonic() + _LOCK_TIMEOUT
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
        raise SessionBusy(folder.name) from None
    return lock


def helpers_backend(record: Record) -> Backend:
    """The backend that confines the helper for a session's files on this machine."""
    return local_backend() if record.remote else backend_named(record.backend)


def delete(folder: Folder) -> list[str]:
    """Delete a session whose lock is held, and return notices. If this is killed, `prune` finishes."""
    notices = []
    if folder.mirror.exists():
        from containment.session.mirror_keeper import release  # late: see loading.py

        notices = release(folder)
    if (layout := WorkspaceLayout(folder.workspace)).away.exists() or layout.left_behind.exists():
        from containment.workspace.remote import files, returning  # late: see loading.py

        if storage := returning.storage_of(layout):
            files.release(storage)
    renamed = folder.root.with_name(f".deleted-{os.urandom(6).hex()}")
    try:
        folder.root.rename(renamed)  # which frees its name at once
    except OSError as error:
        if not ContainmentError.of(error).is_full_disk:
            raise
        renamed = folder.root  # on a full disk, even a rename can fail
    remove_tree(renamed)
    return notices


class LockedSession:
    """Changes a session's stored state: in the supervisor while it runs, otherwise in any command."""

    def __init__(self, folder: Folder, lock: int, record: Record, confine: Confine | None) -> None:
        self.folder = folder
        self.record = record
        self.is_running = self.has_started = self.is_supervised = False
        self.journal = Journal(folder.journal)
        self._first_sequence = self.journal.sequence
        self.store = Store(folder.workspace)
        self.memory = MemoryStore(folder.memory)
        self.workspace = Workspace(
            folder.workspace, confine or self._confine, home=folder.home, output=folder.output
        )
        self.workspace.notify = lambda text: self.journal.emit(Event.NOTICE, text=text)
        self._lock = lock
        self._last_checkpoint = ""
        self._unreported = WorkspaceLayout(folder.workspace).unreported
        self._save_lock = threading.RLock()
        self._keeper: MirrorKeeper | None = None

    @classmethod
    def create(cls, record: Record, confine: Confine) -> "LockedSession":
        """Make and lock a new session's folder. Other commands see the session after `save`."""
        folder = Folder(record.name)
        in_use = ContainmentError(
            f"There is a session called {record.name} already.",
            f"Go on with it (containment resume {record.name}), or choose another --name.",
        )
        folder.root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.root.mkdir(mode=0o700, exist_ok=True)
        try:
            lock = take_lock(folder)
        except SessionBusy:
            raise in_use from None
        if folder.has_started:
            os.close(lock)
            raise in_use
        folder.starting.touch()
        for leftover in set(folder.root.iterdir()) - {folder.lock, folder.starting}:
            remove_tree(leftover)  # from a start that was killed
        folder.home.mkdir()
        folder.output.mkdir()
        return cls(folder, lock, record, confine)

    @classmethod
    def open(cls, folder: Folder, confine: Confine | None = None) -> "LockedSession":
        lock = take_lock(folder)
        try:
            locked = cls(folder, lock, Record.load(folder), confine)
            with contextlib.suppress(ContainmentError):  # 0.1.0 did not list them
                locked.record_dependency_folders()
            locked.update_mirror()
            return locked
        except BaseException:
            os.close(lock)
            raise

    def __enter__(self) -> "LockedSession":
        return self

    def __exit__(self, *_: object) -> None:
        if self._keeper:
            self._keeper.unfollow()
        self.workspace.close()
        if self.workspace.remote and not self.has_started:
            self.workspace.remote.abandon()
        self.journal.close()
        if self.journal.sequence != self._first_sequence and not self.is_supervised:
            journal_copies.copy_again(self.folder)
        memos.remember_status(self.folder)
        os.close(self._lock)

    def save(self) -> None:
        with self._save_lock:
            self.record.updated, self.record.journal_hash = time.time(), self.journal.last_hash
            self.folder.starting.unlink(missing_ok=True)
            if self.is_running:
                self.workspace.give_up_left_work()
            self.record.save(self.folder)

    def take_checkpoint(self, label: str) -> str:
        with self._save_lock:
            last = self._last_checkpoint or self.store.latest().id
            taken = self.workspace.checkpoint(label, quick=label == "auto")
            self._last_checkpoint = taken.id
            if taken.id != last:
                counts = {"files": taken.files, "added": taken.added, "removed": taken.removed}
                self.journal.emit(Event.CHECKPOINT, id=taken.id, label=label, **counts)
            if self.is_running and (keeper := self._mirror()):
                keeper.follow()
            return taken.id

    def finish_run(self) -> None:
        """Save what the last run left. If nothing is left to review, drop the worktree and keep HOME."""
        for root in (self.folder.home, self.folder.output):  # mount points, so never links
            root.mkdir(exist_ok=True)
            root.chmod(0o700)
        self._last_checkpoint = self._last_checkpoint or self.store.latest().id
        self.workspace.bring_back()
        self.take_checkpoint("end")
        self._apply_worktrees()
        end_open_turn(self.folder, self.journal.emit)
        if keeper := self._mirror():
            keeper.unfollow()
            keeper.update()
        self.memory.collect(self.workspace)
        self.record.settled = not self.workspace.has_left_work  # so that the next command tries again
        self._journal_unreported_merge()
        if any(self.folder.output.iterdir()):
            remove_tree(self.folder.collected)
            self.folder.collected.mkdir()
            self.workspace.export("output", ["."], self.folder.collected)
        self._finish_if_empty()

    def _apply_worktrees(self) -> None:
        with self._save_lock:
            before = self.store.state.applied
            for path in self.workspace.apply_worktrees():
                self.journal.emit(
                    Event.NOTICE, text=f"The work in the worktree {path} is now part of the diff."
                )
            if self.store.state.applied != before or not self.store.state.is_surveyed:
                self.take_checkpoint("end")

    def find_unsaved(self) -> None:
        """Have the helper list what only the worktree holds, unless that is known. It may fail silently."""
        if self.record.settled and not retention.is_surveyed(self.folder, self.record):
            with contextlib.suppress(ContainmentError):
                self.take_checkpoint("end")

    def record_dependency_folders(self) -> None:
        points = self.store.state.mount_points
        self.record.dependency_folders = sorted({*self.record.dependency_folders, *points})

    def follow_project(self, root: Path) -> None:
        """Record that the project is at `root`. It may have moved since the session last ran."""
        record = self.record
        if Path(record.repository) != root:
            overlays.follow_project(self.folder, record, root)
            record.directory = str(root / os.path.relpath(record.directory, record.repository))
            record.repository = str(root)
            self.save()
        if Path(self.store.state.root) != root:
            self.workspace.move_to(root)

    def reveal_and_carry(self, ceiling: Ceiling) -> None:
        """Add to a running session the files that the `reveal` and `carry` settings now name."""
        try:
            checkout = self.store.project()
            policy, _ = load_policy(checkout.root, self.record.options, ceiling)
            with self._save_lock:
                self.workspace.reveal_and_carry(checkout, policy.reveal, policy.carry)
        except ContainmentError as error:
            self.journal.emit(Event.NOTICE, text=f"`reveal` and `carry` were not looked at again: {error}")

    def free_space(self) -> None:
        """Delete a finished session's worktree and overlays, if that loses nothing."""
        if retention.may_drop_worktree(self.folder, self.record):
            self.workspace.drop_worktree()
            with contextlib.suppress(PermissionError):  # an engine that crashed leaves a folder of root's
                remove_tree(self.folder.overlays)

    def answer(self, call: messages.WorkCall[Any]) -> object:
        """Do what `Session` asks about the work, in the supervisor or in the caller's own process."""
        match call:
            case messages.ListChanges():
                return memos.changes(self.folder)
            case messages.TakeCheckpoint():
                return self.checkpoint()
            case messages.FetchFiles() if remote := self.workspace.remote:
                remote.fetch()
            case messages.RollBack():
                return self.rollback(call.checkpoint)
            case messages.SyncSession():
                return self.sync()
            case messages.SyncPushed():
                return self._synced(self.workspace.change(sync_pushed, call.old, call.new))
            case messages.ExportFiles():
                return self.workspace.export(call.source, call.paths, Path(call.destination))
            case messages.StartMirror():
                self.start_mirror(call.folder)
            case messages.StopMirror():
                self.update_mirror()
                return self._mirror_keeper().stop()
            case messages.RecordMerge():
                self.merged(**call.fields)
            case messages.DiscardSession():
                self.discard()
            case messages.RecordEvent():
                self.note(**call.fields)
        return None

    def checkpoint(self) -> str:
        if self.is_running:
            self.update_mirror()
            with contextlib.suppress(*CUT_OFF if self.record.remote else ()):
                self.memory.collect(self.workspace)
            return self.take_checkpoint("review")
        if not self.record.settled or self.store.is_interrupted:
            self.finish_run()
        return self.store.latest().id

    def rollback(self, checkpoint: str) -> str:
        self.update_mirror()
        undo = self.workspace.rollback(checkpoint).id
        self.update_mirror()
        self._reopen()
        self.note(Event.ROLLBACK, checkpoint=checkpoint)
        return undo

    def sync(self) -> list[str]:
        return self._synced(self.workspace.sync())

    def _synced(self, conflicts: list[str]) -> list[str]:
        self.update_mirror()
        self._reopen()
        self.note(Event.SYNC, checkpoint=self.store.latest().id)
        return conflicts

    def start_mirror(self, folder: str) -> None:
        self.checkpoint()
        self._mirror_keeper().start(folder)
        self.update_mirror()
        if self.is_running:
            self._mirror_keeper().follow()

    def update_mirror(self) -> None:
        """If there is a mirror, bring its edits back and write the last checkpoint to it."""
        if (keeper := self._mirror()) and keeper.update() and not self.is_running:
            self._reopen()
            self.save()

    def _mirror(self) -> "MirrorKeeper | None":
        return self._mirror_keeper() if self.folder.mirror.exists() else None

    def _mirror_keeper(self) -> "MirrorKeeper":
        from containment.session.mirror_keeper import MirrorKeeper  # late: see loading.py

        with self._save_lock:
            self._keeper = self._keeper or MirrorKeeper(self.folder, self.workspace, self.journal.emit)
            return self._keeper

    def merged(self, **fields: Any) -> None:
        self._journal_unreported_merge()
        if fields:
            self._journal_merge(fields)
            if keeper := self._mirror():
                keeper.forget_clashes()
        if self.is_running:
            return
        self.follow_project(Path(self.store.state.root))
        if self.record.settled or self.workspace.has_left_work:  # the merge has just tried to fetch that
            self._finish_if_empty()
        else:
            self.finish_run()

    def discard(self) -> None:
        if self.is_running:
            raise SessionBusy(self.folder.name)
        self.checkpoint()
        self.find_unsaved()
        self.record.state = State.DISCARDED
        self.note(Event.DISCARD)
        self.free_space()

    def note(self, event: str, **fields: Any) -> None:
        self.journal.emit(Event(event), **fields)
        self.save()

    def _journal_unreported_merge(self) -> None:
        """Journal a merge whose command was killed before it could report it."""
        with self._save_lock, contextlib.suppress(FileNotFoundError):
            with contextlib.suppress(ValueError):
                self._journal_merge(json.loads(self._unreported.read_bytes()))
            self._unreported.unlink()

    def _journal_merge(self, fields: dict[str, Any]) -> None:
        if fields.get("id") != self.record.last_merge:
            self.record.has_merged, self.record.last_merge = True, fields.get("id", "")
            self.note(Event.MERGE, **fields)

    def _reopen(self) -> None:
        if not self.is_running:
            self.find_unsaved()
            if retention.has_work(self.folder, self.record):
                self.record.state = State.KEPT

    def _finish_if_empty(self) -> None:
        self.find_unsaved()
        self.record.edited_dependencies = overlays.edited_by_hand(self.folder, self.record)
        is_empty = not retention.has_work(self.folder, self.record)
        if is_empty:
            has_landed = self.record.has_merged or self.memory.has_accepted
            self.record.state = State.MERGED if has_landed else State.DISCARDED
        self.save()
        if is_empty:
            self.free_space()

    def _confine(self, program: str, *, readable: Sequence[Path], writable: Sequence[Path]) -> Helper:
        return self._backend.confine(program, readable=readable, writable=writable)

    @functools.cached_property
    def _backend(self) -> Backend:
        return helpers_backend(self.record)
