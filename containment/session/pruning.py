"""Deletes finished sessions and what interrupted commands left behind, as `retention` allows."""

import contextlib
import os
import shutil
import time
from typing import NamedTuple

from containment import code_snapshot
from containment.directories import remote_directory, state_directory
from containment.errors import ContainmentError
from containment.files import remove_tree
from containment.session import late_removal, retention
from containment.session.check.folders import delete_abandoned
from containment.session.locked_session import LockedSession, SessionBusy, delete, take_lock
from containment.session.record import Folder, State, sessions_directory
from containment.workspace.history import prune_cache
from containment.workspace.spares import prune_spares
from containment.workspace.store import Store

_DAY = 86400
_PACKAGES_LAST = 30 * _DAY
_NEARLY_FULL = 100 << 20


class Pruned(NamedTuple):
    deleted: list[str]
    waiting: list[str]  # finished, and within their week
    damaged: list[str]  # why each one was spared
    remote: list[str]  # what became of the containers that were left on other machines
    spares: int  # how many spare worktrees went


def prune(*, keep_recent: bool) -> Pruned:
    result = Pruned([], [], [], _prune_remote(), prune_spares(keep_recent=keep_recent))
    for root in sorted(sessions_directory().glob("*/")):
        try:
            with contextlib.suppress(SessionBusy, FileNotFoundError, BlockingIOError):
                if root.name.startswith(".deleted-"):
                    with late_removal.removing(root):
                        pass
                else:
                    _prune_one(Folder(root.name), keep_recent, result)
        except (ContainmentError, OSError) as error:
            result.damaged.append(f"Spared {root.name}: {error}")
    delete_abandoned()
    code_snapshot.delete_unused()
    _prune_packages(_PACKAGES_LAST if keep_recent else 0)
    with contextlib.suppress(OSError):
        is_full = shutil.disk_usage(state_directory()).free < _NEARLY_FULL
        prune_cache(0) if is_full and not keep_recent else prune_cache()
    return result


def _prune_remote() -> list[str]:
    if not any(remote_directory().glob("*")):
        return []
    from containment.session.remote_leftovers import remove_leftovers  # late: every start imports this module

    return list(remove_leftovers())


def _prune_packages(unused_for: float) -> None:
    """Delete old packages, except those that a resume would show again."""
    from containment.host.packages import bundles, cache  # late: every start imports this module

    files = sessions_directory().glob(f"*/{Folder('any').packages.name}")
    cache.prune_packages({it.key for file in files for it in bundles.load_bundles(file).values()}, unused_for)


def _prune_one(folder: Folder, keep_recent: bool, result: Pruned) -> None:
    with contextlib.ExitStack() as held:
        held.callback(os.close, take_lock(folder))
        if not folder.has_started:
            delete(folder)
            result.deleted.append(folder.name)
            return
        remove_tree(folder.scratch)
        Store(folder.workspace).remove_temporary_files()
    with LockedSession.open(folder) as locked:
        record = locked.record
        locked.store.check()
        if record.state == State.KEPT:
            return
        locked.find_unsaved()
        if retention.may_prune(folder, record, keep_recent=keep_recent):
            locked.workspace.close()
            delete(folder)
            result.deleted.append(folder.name)
        elif retention.is_unfinished(folder, record):
            record.state = State.KEPT
            locked.save()
        else:
            locked.free_space()
            result.waiting.append(folder.name)


def prune_daily() -> None:
    stamp = state_directory() / "pruned"
    with contextlib.suppress(OSError):
        if not stamp.exists():
            stamp.touch()
        elif time.time() - stamp.stat().st_mtime > _DAY:
            stamp.touch()
            prune(keep_recent=True)
