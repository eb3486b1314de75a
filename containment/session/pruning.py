"""Frees disk space: finished sessions, and what interrupted commands left. `retention` says what may go."""

import contextlib
import os
import shutil
import time
from typing import NamedTuple

from containment import snapshot
from containment.errors import ContainmentError
from containment.files import remove_tree
from containment.places import state_directory
from containment.session import retention
from containment.session.keeper import Busy, Keeper, delete, take_lock
from containment.session.record import Folder, State, sessions_directory
from containment.workspace.history import prune_cache
from containment.workspace.store import Store

_DAY = 86400
_NEARLY_FULL = 100 << 20


class Pruned(NamedTuple):
    deleted: list[str]
    waiting: list[str]  # finished, and within their week
    damaged: list[str]  # why each one was spared


def prune(*, keep_recent: bool) -> Pruned:
    result = Pruned([], [], [])
    for root in sorted(sessions_directory().glob("*/")):
        try:
            with contextlib.suppress(Busy, FileNotFoundError):
                if root.name.startswith(".deleted-"):
                    remove_tree(root)
                else:
                    _prune_one(Folder(root.name), keep_recent, result)
        except (ContainmentError, OSError) as error:
            result.damaged.append(f"Spared {root.name}: {error}")
    snapshot.delete_unused()
    with contextlib.suppress(OSError):
        is_full = shutil.disk_usage(state_directory()).free < _NEARLY_FULL
        prune_cache(0) if is_full and not keep_recent else prune_cache()
    return result


def _prune_one(folder: Folder, keep_recent: bool, result: Pruned) -> None:
    with contextlib.ExitStack() as held:
        held.callback(os.close, take_lock(folder))
        if not folder.has_started:
            delete(folder)
            result.deleted.append(folder.name)
            return
        remove_tree(folder.scratch)
        Store(folder.workspace).remove_temporary_files()
    with Keeper.open(folder) as keeper:
        record = keeper.record
        keeper.store.check()
        if record.state == State.KEPT:
            return
        keeper.survey()
        if retention.may_prune(folder, record, keep_recent=keep_recent):
            keeper.workspace.close()
            delete(folder)
            result.deleted.append(folder.name)
        elif retention.is_unfinished(folder, record):
            record.state = State.KEPT
            keeper.save()
        else:
            keeper.free_space()
            result.waiting.append(folder.name)


def prune_daily() -> None:
    stamp = state_directory() / "pruned"
    with contextlib.suppress(OSError):
        if not stamp.exists():
            stamp.touch()
        elif time.time() - stamp.stat().st_mtime > _DAY:
            stamp.touch()
            prune(keep_recent=True)
