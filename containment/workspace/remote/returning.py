"""Ends a run on another machine: fetches its last work if that can be reached, and names what cannot."""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace

from containment.errors import ContainmentError
from containment.sandbox.remote.storage import find_storage
from containment.sandbox.storage import RemoteEnded, Storage, Unreachable
from containment.text import plain
from containment.workspace.helper import HelperClient, HelperLost
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.remote.away import AwayMark, save_notices
from containment.workspace.remote.files import PATIENCE, RemoteFiles, describe, release
from containment.workspace.remote.restoring import finish_restoring
from containment.workspace.state import WorkspaceState

_TRIES = 3
_PAUSE, _WORTH_RETRYING = 0.3, 4  # seconds. A refusal that comes sooner is tried again
_LATER_PATIENCE = 5  # seconds. Each command tries again, and must not be slow with the cluster gone
_NEARLY_FULL = 100 << 20
_TRIED_AGAIN = (
    "\nOnce the connection is back, `containment diff` or `prune` fetches them, until that machine gives up"
    "\nwaiting. After a `resume`, `exec`, `sync` or `rollback`, the session goes on without them."
)


def storage_of(layout: WorkspaceLayout) -> Storage | None:
    """Find the storage of a run whose supervisor has died."""
    key = AwayMark.load(layout).key or AwayMark.load(layout, layout.left_behind).key
    for _ in range(_TRIES if key else 0):
        if storage := find_storage(key):
            return storage
        time.sleep(_PAUSE)  # `prune` may hold it for a moment
    return None


def try_again(layout: WorkspaceLayout) -> bool:
    """Mark the files as away again, if an earlier return left work behind and none was done here since."""
    if layout.away.exists() or not layout.left_behind.exists():
        return False
    state, mark = WorkspaceState.load(layout), AwayMark.load(layout, layout.left_behind)
    if not state.pending and mark.tree == state.checkpoints[-1].tree:
        layout.left_behind.rename(layout.away)
        return True
    save_notices(layout, [it.removesuffix(_TRIED_AGAIN) for it in layout.read_remote_notices()])
    layout.left_behind.unlink()
    return False


def bring_back(
    remote: RemoteFiles | None,
    layout: WorkspaceLayout,
    local_helper: Callable[[], HelperClient],
    *,
    is_retry: bool,
) -> list[str]:
    """Make the workspace wholly local again. Returns notices. If it raises, the next command tries again."""
    try:
        helper, notices = local_helper(), []
        failure = _fetch_all(remote, layout, _LATER_PATIENCE if is_retry else PATIENCE) if remote else None
    finally:
        if remote:
            remote.close()
    mark, may_be_there = AwayMark.load(layout), bool(failure) and not isinstance(failure, RemoteEnded)
    if failure or (not remote and (mark.key or not mark.tree)):  # a fork's mark has only a tree
        notices = [_what_may_be_lost(layout, mark, failure) + _TRIED_AGAIN * may_be_there]
    elif remote:
        notices = [
            f"Not brought back from {mark.where}: {it}." for it in remote.name_left("limit", "unusable")
        ]
    finish_restoring(helper, layout, mark, is_whole=bool(remote and not failure))
    save_notices(layout, notices)
    if remote and may_be_there:
        replace(mark, index_of="").save(layout)
        layout.away.rename(layout.left_behind)
        remote.storage.close()
        return [] if is_retry else notices
    layout.away.unlink()
    if remote:
        release(remote.storage)
    caches = remote.name_left("cache") if remote and not failure else ()
    return [*notices, *(f"Not brought back from {mark.where}: {it}." for it in caches)]


def _fetch_all(remote: RemoteFiles, layout: WorkspaceLayout, patience: float) -> ContainmentError | None:
    """Returns why not all came back, if so. A full disk here is raised, so that nothing is given up."""
    failure, started = Unreachable("The connection kept ending."), time.monotonic()
    try:
        for _ in range(_TRIES):
            try:
                remote.fetch_last(remote.connection.helper(patience))
                return None
            except HelperLost:
                started = time.monotonic()
            except Unreachable as error:
                failure = error
                if time.monotonic() > started + _WORTH_RETRYING:
                    break
                time.sleep(_PAUSE)
    except (ContainmentError, OSError) as error:
        if ContainmentError.of(error).is_full_disk and shutil.disk_usage(layout.folder).free < _NEARLY_FULL:
            raise
        return ContainmentError.of(error)
    return failure


def _what_may_be_lost(layout: WorkspaceLayout, mark: AwayMark, failure: ContainmentError | None) -> str:
    latest = WorkspaceState.load(layout).checkpoints[-1]
    cause = f" {plain(failure.cause, limit=400)}" if failure else ""
    return (
        f"The last files could not be fetched from {mark.where}.{cause}\n"
        f"The session goes on from {describe(latest)}. What may be lost: later edits, the last\n"
        "seconds of the conversation and of ignored or staged work, and very large files."
    )
