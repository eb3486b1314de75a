"""Keeps a result in a file, for as long as the files that it was worked out from stay as they are.

It lets `ls`, `status` and completions do without the code that works their results out, which would double
their time. A memo is only a copy: a lost, damaged or outdated one is worked out again.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterable

from containment import __version__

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


_INSTALLATION = _stamp(__file__)


def _setting(file: str) -> list[object]:
    """What a result depends on besides its sources: the code, the memo's place and the person's folders."""
    folders = map(os.environ.get, ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"))
    return [__version__, _INSTALLATION, os.path.abspath(file), *folders]


def recall(file: str) -> Any:
    """The result in a memo, or None if there is none that still holds."""
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
        with open(file, "rb", buffering=0) as memo:
            stored = json.loads(memo.read())
        if (stored["format"], stored["setting"]) == (FORMAT, _setting(file)) and all(
            _stamp(path) == stamp for path, stamp in stored["sources"]
        ):
            return stored["result"]
    return None


def remember(file: str, sources: Iterable[Path], work_out: Callable[[], T]) -> T:
    """Return what `work_out` makes of the `sources`, and keep it if the memo's folder can be written."""
    draft = f"{file}.{os.urandom(4).hex()}"
    try:  # first, so that a change during the work outdates the memo
        stamps = [(path, _stamp(path)) for path in map(str, sources)]
    except (OSError, UnknownSources):
        return work_out()
    result = work_out()
    stored = {"format": FORMAT, "setting": _setting(file), "sources": stamps, "result": result}
    try:  # not `write_atomically`, which waits for the disk and would make a deleted session's folder again
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as memo:
            memo.write(json.dumps(stored).encode())
        os.replace(draft, file)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
    return result
