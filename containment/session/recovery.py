"""Finishes or undoes merges that were killed, in the checkout and in their sessions."""

import contextlib

from containment.errors import ContainmentError
from containment.session.journal_copies import deliver_owed
from containment.session.record import Folder, sessions_directory
from containment.workspace import recovery
from containment.workspace.layout import WorkspaceLayout


def recover() -> list[str]:
    """Recover every killed merge, copy the journals that are owed, and return notices.

    A locked session is left to its lock's holder.
    """
    notices = recovery.recover()
    for root in sessions_directory().glob("[!.]*/"):
        with contextlib.suppress(ContainmentError, OSError):
            if WorkspaceLayout((folder := Folder(root.name)).workspace).unreported.exists():
                from containment.session.locked_session import LockedSession  # saves a fifth of `ls`

                with LockedSession.open(folder) as locked:
                    locked.merged()
    return notices + deliver_owed()
