"""Finds the project that a session belongs to, even after it has moved.

A project is known by its "mark": the inode and birth time of its git directory, which a move keeps. A copy,
as after a move to another disk, is known by holding the commit that the session started from. A clone or
another worktree holds that too, but has a reflog of its own.
"""

import ctypes
import os
import struct
from contextlib import suppress
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.linux import libc
from containment.inside.workspace.objects import blob_id
from containment.workspace.checkout import Checkout, ProjectGone, has_content
from containment.workspace.git import Git
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.state import WorkspaceState

_AT_FDCWD, _STATX_BTIME = -100, 0x800  # of statx(2)


def mark_of(checkout: Checkout) -> str | None:
    """Return the project's mark, or None without birth times: an inode alone is soon reused."""
    folder = checkout.git_directory or checkout.root
    status = folder.stat()
    born = getattr(status, "st_birthtime", None)
    answer = ctypes.create_string_buffer(256)
    if hasattr(libc, "statx") and not libc.statx(_AT_FDCWD, os.fsencode(folder), 0, _STATX_BTIME, answer):
        known, seconds, nanoseconds = struct.unpack_from("=I76xqI", answer)
        born = f"{seconds}.{nanoseconds:09}" if known & _STATX_BTIME else None
    return f"{status.st_ino}@{born}" if born else None


def first_reflog_entry(checkout: Checkout) -> str | None:
    """Return a digest of the first entry in HEAD's reflog."""
    if checkout.git_directory:
        with suppress(OSError), (checkout.git_directory / "logs/HEAD").open("rb") as log:
            return blob_id(log.readline())
    return None


def is_other_checkout(checkout: Checkout, state: WorkspaceState) -> bool:
    """Whether a checkout with the session's commit is a clone or worktree, not the moved project."""
    return not _has_mark(checkout, state) and state.reflog not in (None, first_reflog_entry(checkout))


def find(
    layout: WorkspaceLayout, state: WorkspaceState, *, accept_copy: bool = True, accept_other: bool = False
) -> Checkout:
    """Find the project at its last path or the current one. `accept_other` allows a clone: confirm first."""
    there, here = None, []
    with suppress(OSError, ContainmentError):
        there = Checkout.at(Path(state.root), is_repository=state.is_repository)
    if there and _has_mark(there, state):
        return there
    with suppress(OSError, ContainmentError):
        if state.is_repository:
            here = [Checkout.find(Path.cwd())]
        else:
            here = [Checkout(path, path) for path in (Path.cwd(), *Path.cwd().parents)]
    if found := next((each for each in here if _has_mark(each, state)), None):
        return found
    if there and (_is_copy(there, layout, state) or not (state.mark or state.origin)):
        return there
    if accept_copy and here and state.origin and _is_copy(here[0], layout, state):
        if accept_other or not is_other_checkout(here[0], state):
            return here[0]
        raise ProjectGone(
            f"The session's project is no longer at {state.root}, and this is another checkout of it.",
            f"If you moved it, run this from its new place. To go on here: containment merge {state.name}",
        )
    raise ProjectGone(
        f"{state.root} now holds another project than that of session {state.name}."
        if there
        else f"The session's project is no longer at {state.root}.",
        "If you moved it, run this from its new place.\n"
        f"Or take the work as a patch: containment diff {state.name} | git apply",
    )


def _has_mark(checkout: Checkout, state: WorkspaceState) -> bool:
    return bool(state.mark) and mark_of(checkout) == state.mark


def _is_copy(checkout: Checkout, layout: WorkspaceLayout, state: WorkspaceState) -> bool:
    if commits := [commit for commit in (state.origin, state.lent.get("HEAD"), state.landed) if commit]:
        return any(map(checkout.resolve, commits))
    files = Git.isolated(layout.store).listing(state.base)  # with no history, only its files can tell
    return 2 * sum(has_content(checkout.root / path, entry) for path, entry in files.items()) > len(files)
