"""Reads what is stored about a session, and leaves the memos that `quick_reading` recalls."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from containment import memo
from containment.errors import ContainmentError
from containment.session.record import Folder
from containment.session.stored_status import read_status
from containment.session.views import Status
from containment.workspace.decisions import SessionDecisions
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.store import FileSummary, Store


def checked_status(folder: Folder) -> Status:
    """The stored status. Raises if the session is damaged."""
    status = read_status(folder)
    Store(folder.workspace).check()
    return status


def remember_status(folder: Folder) -> None:
    """Bring the memo of the stored status up to date. A damaged session gets none."""
    layout = WorkspaceLayout(folder.workspace)
    sources = folder.record, folder.spend, layout.state, layout.decisions
    with contextlib.suppress(ContainmentError, OSError):
        if memo.recall(file := str(folder.status_memo)) is None:
            in_store = layout.store / "HEAD", layout.store / "objects"
            memo.remember(file, (*sources, *in_store), lambda: checked_status(folder))


def changes(folder: Folder) -> list[FileSummary]:
    """List the changed files. After a merge or with a mirror they depend on the person's files too."""
    layout, store = WorkspaceLayout(folder.workspace), Store(folder.workspace)

    def sources() -> Iterator[Path]:
        yield from (layout.state, layout.decisions, folder.mirror)
        state = store.state
        if SessionDecisions.load(layout, state).merges or folder.mirror.exists():
            raise memo.UnknownSources
        for objects in (layout.store / "objects", layout.history):  # so that damage to them still shows
            yield from objects.glob("pack/*")
            yield from (objects / tree[:2] / tree[2:] for tree in (state.base, state.checkpoints[-1].tree))

    return memo.remember(str(folder.changes_memo), sources(), store.changes)
