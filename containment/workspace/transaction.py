"""Writes a merge into the checkout, all or nothing.

The new files go to a staging folder first. Then, with git's index locked, each is renamed in while the old
one is kept, and the ref moves last. `finish_or_undo` finishes a merge whose ref has moved, and undoes any
other. Neither needs free space for files.
"""

import json
import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from containment.errors import ContainmentError
from containment.files import remove_tree, write_atomically
from containment.inside.workspace.entries import EXECUTABLE, LINK, Entry, mode_of, parents_of
from containment.workspace.checkout import Checkout, has_content, is_behind_link, on_disk
from containment.workspace.decisions import PastMerge, SessionDecisions
from containment.workspace.history import key_for
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.locks import LockTaken
from containment.workspace.pending_merge import BEGUN, DONE, PendingMerge, records_directory
from containment.workspace.state import WorkspaceState, state_lock

if TYPE_CHECKING:  # recovery needs no GitPython
    from containment.workspace.gitpython import BlobReader

Callback = Callable[[], object]
STAGING_FOLDER = ".containment-merge"
_LOCK_TEXT = b"Held by a containment merge. If none is running, `containment ls` finishes or undoes it.\n"
_MAX_FSYNCS = 500


class CheckoutChanged(ContainmentError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} changed during the merge, so nothing was merged.", "Merge again.")


def apply_merge(
    pending: PendingMerge, checkout: Checkout, blobs: "BlobReader", move_ref: Callback, recheck: Callback
) -> None:
    """Carry out a merge, within `merge_lock`. `recheck` runs once git's index is locked, and may raise."""
    transaction = MergeTransaction(pending, checkout)
    with state_lock(transaction.layout):
        state = WorkspaceState.load(transaction.layout)
        if state.pending:
            raise ContainmentError(
                "A sync or rollback of this session has not finished.",
                f"Finish it: containment sync {state.name}",
            )
        if state.base != pending.bases[0]:
            raise ContainmentError("The session was merged or synced since this review.", "Review it again.")
        if pending.files and os.path.lexists(checkout.root / STAGING_FOLDER):
            raise ContainmentError(
                f"{checkout.root / STAGING_FOLDER} is in the way of the merge.", "Move it elsewhere."
            )
        write_atomically(transaction.record, json.dumps(vars(pending)).encode())
        try:
            transaction.stage(blobs)
            transaction.lock_index()
            recheck()
            transaction.swap()
            move_ref()
            transaction.record = transaction.record.rename(transaction.record.with_suffix(DONE))
        finally:
            transaction.finish_or_undo()


class MergeTransaction:
    def __init__(self, pending: PendingMerge, checkout: Checkout) -> None:
        self.layout = WorkspaceLayout(Path(pending.workspace))
        self.record = records_directory() / f"{key_for(checkout.root)}{BEGUN}"
        self.notices: list[str] = []
        self._pending = pending
        self._checkout = checkout
        self._root = checkout.root
        self._stage = checkout.root / STAGING_FOLDER
        git_directory = checkout.git_directory or self._stage
        self._index = git_directory / "index"
        self._index_lock = git_directory / "index.lock"
        self._next_index = git_directory / "containment-index"
        self._lock_draft = git_directory / "containment-lock"
        # Deletions go first, since a folder may take a file's place.
        ordered = sorted(pending.files.items(), key=lambda item: item[1][1] is not None)
        self._swaps = [(path, old, new, str(number)) for number, (path, (old, new)) in enumerate(ordered)]

    def stage(self, blobs: "BlobReader") -> None:
        if not self._swaps:
            return
        self._stage.mkdir()
        (self._stage / ".gitignore").write_bytes(b"*\n")
        writes = [(path, *new, self._stage / f"new-{number}") for path, _, new, number in self._swaps if new]
        for path, mode, blob, staged in writes:
            with blobs.chunks(blob) as chunks:
                if mode == LINK:
                    staged.symlink_to(os.fsdecode(next(chunks, b"")))
                    continue
                bits = 0o777 if mode == EXECUTABLE else 0o666
                with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, bits), "wb") as file:
                    file.writelines(chunks)
                    file.flush()
                    _keep_permissions(self._root / path, file.fileno(), mode)
                    if len(writes) <= _MAX_FSYNCS:
                        os.fsync(file.fileno())

    def lock_index(self) -> None:
        if not self._pending.index:
            return
        self._lock_draft.write_bytes(_LOCK_TEXT)
        try:
            _link_or_move(self._lock_draft, self._index_lock)
        except FileExistsError:
            raise ContainmentError(
                f"Another git command is at work in your checkout: {self._index_lock} exists.",
                "Let it finish and merge again. If none is running, delete that file.",
            ) from None
        if self._index.exists():
            shutil.copy2(self._index, self._next_index)
        self._checkout.git.with_env(GIT_INDEX_FILE=self._next_index).stage(self._pending.index)

    def swap(self) -> None:
        """Rename the staged files into the checkout, keeping each old one and checking its content."""
        for path, old, new, number in self._swaps:
            file, kept = self._root / path, self._stage / f"old-{number}"
            self._make_folders(path)
            if old:
                try:
                    _link_or_move(file, kept) if new else file.rename(kept)
                except FileNotFoundError:
                    raise CheckoutChanged(path) from None
                if not has_content(kept, old):
                    raise CheckoutChanged(path)
            if old and new:
                (self._stage / f"new-{number}").replace(file)
            elif new:
                _remove_empty_folders(file)
                try:
                    _link_or_move(self._stage / f"new-{number}", file)
                except FileExistsError:
                    raise CheckoutChanged(path) from None
            else:
                self._prune(path)
        if self._pending.index:
            # A filter may be a script of the project, and so by now the agent's.
            filters = {name: "" for name in self._checkout.settings if name.startswith("filter.")}
            git = self._checkout.git.with_config(filters).with_env(GIT_INDEX_FILE=self._next_index)
            git.run("update-index", "-q", "--ignore-submodules", "--refresh", ok=(0, 1, 128))

    def finish_or_undo(self) -> bool:
        """Finish the merge or undo it, depending on how far it got. Returns True if it is finished."""
        pending, checkout = self._pending, self._checkout
        is_done = self.record.suffix == DONE or checkout.has_commit(pending.commit, pending.ref or "HEAD")
        has_lock = self._has_index_lock()
        self._remove_ref_locks()
        if not is_done:
            self._undo()
        elif has_lock:
            with suppress(FileNotFoundError):
                self._next_index.replace(self._index)
        elif self._next_index.exists() and checkout.resolve("HEAD") == pending.commit:
            checkout.git.stage(pending.index)  # the person removed the lock, and may have used the index
        if pending.index:
            for leftover in (self._next_index, self._next_index.with_suffix(".lock"), self._lock_draft):
                leftover.unlink(missing_ok=True)
        if has_lock:
            self._index_lock.unlink()
        if self._swaps:
            remove_tree(self._stage)
        if is_done:
            self._record_in_session()
        self.record.unlink()
        return is_done

    def _has_index_lock(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._pending.index) and self._index_lock.read_bytes() == _LOCK_TEXT
        return False

    def _remove_ref_locks(self) -> None:
        """Delete the lock files of a `git update-ref` that was killed with the merge."""
        checkout, pending = self._checkout, self._pending
        if pending.commit and checkout.git_directory and checkout.common_directory:
            locks = {checkout.git_directory / "HEAD.lock", checkout.common_directory / f"{pending.ref}.lock"}
            texts = {lock: lock.read_text(errors="replace").strip() for lock in locks if lock.is_file()}
            if pending.commit in texts.values():
                for lock in (lock for lock, text in texts.items() if text in ("", pending.commit)):
                    lock.unlink()

    def _undo(self) -> None:
        for path, old, new, number in reversed(self._swaps):
            file, kept = self._root / path, self._stage / f"old-{number}"
            if not old:
                if has_content(file, new) and not is_behind_link(self._root, path):
                    file.unlink()
                self._prune(path)
            elif os.path.lexists(kept):
                if not self._can_restore(path, new, kept):
                    file = self._root / f"{file.name[:50]}.before-merge-{os.urandom(2).hex()}"
                    self.notices.append(f"{path} was edited since. Its earlier version is {file.name}.")
                kept.replace(file)

    def _can_restore(self, path: str, new: Entry | None, kept: Path) -> bool:
        file = self._root / path
        try:
            self._make_folders(path)
        except (CheckoutChanged, FileExistsError, NotADirectoryError):
            return False
        _remove_empty_folders(file)
        is_ours = not os.path.lexists(file) or bool(new and has_content(file, new))
        return is_ours or on_disk(file) == on_disk(kept)

    def _record_in_session(self) -> None:
        """Record the merge in the session, and advance its base. Doing it twice is harmless."""
        pending = self._pending
        try:
            state = WorkspaceState.load(self.layout)
            with SessionDecisions.changing(self.layout, state) as decisions:
                if pending.past and (past := PastMerge(**pending.past)) not in decisions.merges:
                    decisions.merges.append(past)
        except LockTaken:
            raise
        except ContainmentError:
            return  # the session is gone or damaged, which is no reason to leave the merge open
        if state.base == pending.bases[0]:
            state.root, state.base = str(self._root), pending.bases[1]
            if not (pending.past and pending.past["branch"]):
                state.merged = sorted({*state.merged, *pending.merged})
                state.landed = pending.commit or state.landed
            state.save(self.layout)
        event = pending.event or {"commit": pending.commit, "files": len(pending.files)}
        write_atomically(self.layout.unreported, json.dumps(event).encode())

    def _make_folders(self, path: str) -> None:
        if is_behind_link(self._root, path):
            raise CheckoutChanged(path)
        (self._root / path).parent.mkdir(parents=True, exist_ok=True)

    def _prune(self, path: str) -> None:
        with suppress(OSError):
            for parent in () if is_behind_link(self._root, path) else parents_of(path):
                if (folder := self._root / parent).samefile("."):
                    break  # it is the current directory of the person's shell
                folder.rmdir()


def _link_or_move(source: Path, target: Path) -> None:
    """Hard-link a file to a name that must be free. Without hard links, move it there."""
    try:
        os.link(source, target, follow_symlinks=False)
    except (FileExistsError, FileNotFoundError):
        raise
    except OSError:
        if os.path.lexists(target):
            raise FileExistsError(target) from None
        source.rename(target)


def _remove_empty_folders(top: Path) -> None:
    if not top.is_symlink():
        for folder, _, _ in os.walk(top, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)


def _keep_permissions(old: Path, descriptor: int, mode: str) -> None:
    with suppress(OSError):
        status = old.lstat()
        if stat.S_ISREG(status.st_mode):
            bits = status.st_mode & 0o777
            if mode != mode_of(status):
                bits = bits | (bits & 0o444) >> 2 if mode == EXECUTABLE else bits & 0o666
            os.fchmod(descriptor, bits)
