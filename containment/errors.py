"""The error type that is shown to a person, and the exit statuses."""

from __future__ import annotations

import contextlib
import errno

TYPE_CHECKING = False  # see cli/__init__.py
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

TIMED_OUT = 124
FAILED = 125
NOT_FOUND = 127

_FREE_SPACE = (
    "Free some space and try again. `containment prune` deletes what finished sessions no longer need,\n"
    "and `containment discard NAME --now` a whole session."
)
_FIXES = {
    errno.ENOSPC: _FREE_SPACE,
    errno.EDQUOT: _FREE_SPACE,
    errno.EACCES: "Check who owns it, and its permissions.",
    errno.EROFS: "Set XDG_STATE_HOME and XDG_CACHE_HOME to folders that you can write.",
}


class ContainmentError(Exception):
    """What went wrong, what to do about it, and the status to exit with."""

    def __init__(self, cause: str, fix: str = "", status: int = FAILED) -> None:
        super().__init__(cause, fix, status)
        self.cause = cause
        self.fix = fix
        self.status = status

    def __str__(self) -> str:
        return f"{self.cause}\n{self.fix}" if self.fix else self.cause

    @property
    def is_full_disk(self) -> bool:
        return self.fix == _FREE_SPACE

    @classmethod
    def of(cls, error: ContainmentError | OSError) -> ContainmentError:
        if isinstance(error, ContainmentError):
            return error
        place = f": {error.filename}" if error.filename else ""
        fix = _FIXES.get(error.errno or 0, "`containment doctor` checks this machine.")
        return cls(f"{error.strerror or error}{place}.", fix)


def trace(error: BaseException) -> str:
    """A traceback for a bug report. It leaves out the exception's text, which could hold a key."""
    import traceback  # late: see loading.py

    return "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__


def log_fault(path: Path, context: dict[str, Any]) -> None:
    """Append what an event loop's exception handler was given to a log of at most 1 MiB."""
    error = context.get("exception")
    with contextlib.suppress(OSError), path.open("a") as log:
        if log.tell() < 1 << 20:
            print(trace(error) if error else context["message"], file=log)
