"""The mark of a workspace whose files are on another machine, and the notices about what came back."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from containment.files import write_atomically
from containment.workspace.layout import WorkspaceLayout

_FORMAT = 1


@dataclass
class AwayMark:
    """It exists from when the other machine has all the files until the worktree here is up to date."""

    key: str = ""  # of the storage. Empty if there is nothing more to fetch
    where: str = "the other machine"
    tree: str = ""  # the checkpoint that the worktree here holds
    index_of: str = ""  # the commit of the index here, if that says no more than its commit does

    @classmethod
    def load(cls, layout: WorkspaceLayout, file: Path | None = None) -> "AwayMark":
        """A damaged or newer one says only that the files were away."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            stored = dict(json.loads((file or layout.away).read_bytes()))
            if stored.pop("format") == _FORMAT and all(isinstance(it, str) for it in stored.values()):
                return cls(**stored)
        return cls()

    def save(self, layout: WorkspaceLayout) -> None:
        write_atomically(layout.away, json.dumps({"format": _FORMAT, **vars(self)}).encode())


def save_notices(layout: WorkspaceLayout, notices: list[str]) -> None:
    """Store what `layout.read_remote_notices` returns."""
    with suppress(OSError):
        if notices:
            write_atomically(
                layout.remote_notices, json.dumps({"format": _FORMAT, "notices": notices}).encode()
            )
        else:
            layout.remote_notices.unlink(missing_ok=True)
