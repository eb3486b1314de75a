"""Deleting what is finished. Work that was neither merged nor discarded is never taken."""

import contextlib
import os
import time

from containment.errors import ContainmentError
from containment.files import remove_tree
from containment.places import state_directory
from containment.session.keeper import delete, take_lock
from containment.session.record import Folder, Record, State, sessions_directory
from containment.workspace.history import prune_cache
from containment.workspace.store import Store

_DAY = 86400
GRACE = 7 * _DAY


def prune(*, keep_recent: bool) -> list[str]:
    """Returns the names. Discarded work always has its week; with `keep_recent`, so has all else."""
    pruned = []
    for root in sorted(sessions_directory().glob("*")):
        with contextlib.suppress(ContainmentError, FileNotFoundError):  # busy, or not ours to judge
            if root.name.startswith(".deleted-"):
                remove_tree(root)
            elif _prune_one(Folder(root.name), keep_recent):
                pruned.append(root.name)
    prune_cache()
    return pruned


def _prune_one(folder: Folder, keep_recent: bool) -> bool:
    lock = take_lock(folder)
    try:
        if folder.record.exists():  # otherwise a start was killed before the agent ran
            record = Record.load(folder)
            if record.state == State.KEPT or not record.settled:
                return False
            if time.time() - record.updated < GRACE and (keep_recent or _holds_work(folder, record)):
                return False
        delete(folder)
        return True
    finally:
        os.close(lock)


def _holds_work(folder: Folder, record: Record) -> bool:
    store = Store(folder.workspace)
    has_output = folder.collected.exists() or folder.held.exists()
    was_undone = not record.has_merged and any(checkpoint.files for checkpoint in store.checkpoints())
    return has_output or was_undone or store.has_unmerged_work() or bool(store.only_in_worktree())


def prune_daily() -> None:
    stamp = state_directory() / "pruned"
    with contextlib.suppress(OSError):
        if not stamp.exists():
            stamp.touch()
        elif time.time() - stamp.stat().st_mtime > _DAY:
            stamp.touch()
            prune(keep_recent=True)
