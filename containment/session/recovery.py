"""Completes what a killed merge left undone, in the checkout and in its session."""

import contextlib

from containment.errors import ContainmentError
from containment.session.locked_session import LockedSession
from containment.session.record import Folder, sessions_directory
from containment.workspace import recovery
from containment.workspace.layout import WorkspaceLayout


def recover() -> list[str]:
    """Returns what to tell the person. It waits for no session: the holder of its lock sees to it later."""
    notices = recovery.recover()
    for root in sessions_directory().glob("[!.]*/"):
        with contextlib.suppress(ContainmentError, OSError):
            if WorkspaceLayout((folder := Folder(root.name)).workspace).unreported.exists():
                with LockedSession.open(folder) as locked:
                    locked.merged()
    return notices
