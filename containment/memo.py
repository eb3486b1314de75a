"""Keeps a result in a file, for as long as the files that it was worked out from stay as they are.

It lets `ls`, `status` and completions do without the code that works their results out, which would double
their time. A memo is only a copy: a lost, damaged or outdated one is worked out again.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterable

TYPE_CHECKING = False  # see cli/__init__.py
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any, TypeVar

    T = TypeVar("T")

FORMAT = 1


class UnknownSources(Exception):
    """Raised by the `sources` of a result that cannot be kept."""


def _stamp(path: str) -> list[int] | None:
    """A read-only file's times do not count: other sessions link and touch the same git packs."""
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return None
    changed = found.st_ctime_ns if found.st_mode & 0o200 else 0
    return [found.st_ino, found.st_mode, found.st_size, changed]


_INSTALLATION = _stamp(__file__)  # another version may work out another result


def recall(file: str) -> Any:
    """The result in a memo, or None if there is none that still holds."""
    folder = os.path.dirname(file)
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
        with open(file, "rb", buffering=0) as memo:
            stored = json.loads(memo.read())
        if (stored["format"], stored["installation"]) == (FORMAT, _INSTALLATION) and all(
            _stamp(os.path.join(folder, name)) == stamp for name, stamp in stored["sources"]
        ):
            return stored["result"]
    return None


def remember(file: str, sources: Iterable[Path], work_out: Callable[[], T]) -> T:
    """Return what `work_out` makes of the `sources`, and keep it if the memo's folder can be written."""
    folder, draft = os.path.dirname(file), f"{file}.{os.urandom(4).hex()}"
    # Taken first, so that a change during the work outdates it, and relative, so that copying it does.
    try:
        stamps = [(str(it).removeprefix(f"{folder}/"), _stamp(str(it))) for it in sources]
    except (OSError, UnknownSources):
        return work_out()
    result = work_out()
    stored = {"format": FORMAT, "installation": _INSTALLATION, "sources": stamps, "result": result}
    try:  # not `write_atomically`, which waits for the disk and would make a deleted session's folder again
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as memo:
            memo.write(json.dumps(stored).encode())
        os.replace(draft, file)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
    return result
