"""Deletes a large worktree after the front end has its answer, since with 50,000 files that takes 0.4 s.

Until then it lies in a locked folder beside the sessions. If the supervisor is killed, `prune` deletes it.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from containment.files import remove_tree
from containment.session.record import sessions_directory
from containment.workspace.layout import WorkspaceLayout

_LARGE_INDEX = 200_000  # bytes: about 2,000 files


def set_aside(later: contextlib.ExitStack, layout: WorkspaceLayout) -> None:
    """Move the worktree away if it is large, and delete it when `later` closes."""
    with contextlib.suppress(OSError):  # as on a full disk; it is then deleted where it is
        if layout.seed.lstat().st_size > _LARGE_INDEX:
            (aside := sessions_directory() / f".deleted-{os.urandom(6).hex()}").mkdir(mode=0o700)
            later.enter_context(removing(aside))
            layout.tree.rename(aside / "tree")


@contextlib.contextmanager
def removing(folder: Path) -> Iterator[None]:
    """Delete a folder after the block. Raises BlockingIOError if another process is about to."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
        remove_tree(folder)
    finally:
        os.close(lock)
