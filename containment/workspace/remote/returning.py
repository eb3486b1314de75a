"""Ends a run on another machine: fetches its last work if that can be reached, and names what cannot."""

import shutil
import time
from collections.abc import Callable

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
_NEARLY_FULL = 100 << 20


def storage_of(layout: WorkspaceLayout) -> Storage | None:
    """Find the storage of a run whose supervisor has died."""
    for _ in range(_TRIES if (key := AwayMark.load(layout).key) else 0):
        if storage := find_storage(key):
            return storage
        time.sleep(_PAUSE)  # `prune` may hold it for a moment
    return None


def bring_back(
    remote: RemoteFiles | None, layout: WorkspaceLayout, local_helper: Callable[[], HelperClient]
) -> list[str]:
    """Make the workspace wholly local again. Returns notices. If it raises, the next command tries again."""
    try:
        helper, notices = local_helper(), []
        failure = _fetch_all(remote, layout) if remote else None
    finally:
        if remote:
            remote.close()
    mark = AwayMark.load(layout)
    if failure or (not remote and (mark.key or not mark.tree)):  # a fork's mark has only a tree
        notices = [_what_may_be_lost(layout, mark, failure)]
    elif remote:
        notices = [
            f"Not brought back from {mark.where}: {it}." for it in remote.name_left("limit", "unusable")
        ]
    finish_restoring(helper, layout, mark, is_whole=bool(remote and not failure))
    save_notices(layout, notices)
    layout.away.unlink()
    if remote and (not failure or isinstance(failure, RemoteEnded)):
        release(remote.storage)
    elif remote:
        remote.storage.close()  # it ends by itself
    caches = remote.name_left("cache") if remote and not failure else ()
    return [*notices, *(f"Not brought back from {mark.where}: {it}." for it in caches)]


def _fetch_all(remote: RemoteFiles, layout: WorkspaceLayout) -> ContainmentError | None:
    """Returns why not all came back, if so. A full disk here is raised, so that nothing is given up."""
    failure, started = Unreachable("The connection kept ending."), time.monotonic()
    try:
        for _ in range(_TRIES):
            try:
                _fetch_once(remote, remote.connection.helper(PATIENCE))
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


def _fetch_once(remote: RemoteFiles, helper: HelperClient) -> None:
    try:
        remote.checkpoint(helper, "end")
    finally:
        remote.fetch_followed(helper)  # the conversation is worth having without the checkpoint
    remote.fetch_worktree(helper)


def _what_may_be_lost(layout: WorkspaceLayout, mark: AwayMark, failure: ContainmentError | None) -> str:
    latest = WorkspaceState.load(layout).checkpoints[-1]
    cause = f" {plain(failure.cause, limit=400)}" if failure else ""
    return (
        f"The last files could not be fetched from {mark.where}.{cause}\n"
        f"The session goes on from {describe(latest)}. What may be lost: later edits, the last\n"
        "seconds of the conversation, and this run's staged, ignored or very large files."
    )
