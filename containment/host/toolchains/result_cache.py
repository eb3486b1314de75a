"""Answers that are slow to find, kept until something that they rest on changes."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from containment import __version__
from containment.directories import cache_directory
from containment.files import write_atomically

_FORMAT = [3, __version__]


def _link_stamp(path: str) -> list[int] | None:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return [found.st_ino, found.st_ctime_ns]


class CachedResult:
    """One answer, to the question that `key` puts. Neither may hold a secret."""

    def __init__(self, topic: str, key: object) -> None:
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]
        self._file = cache_directory() / "toolchains" / f"{topic}-{digest}.json"

    def load(self) -> Any:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            kept = json.loads(self._file.read_bytes())
            if kept["format"] == _FORMAT and all(_link_stamp(path) == was for path, was in kept["stamps"]):
                return kept["answer"]
        return None

    def store(self, answer: Any, watched: Iterable[Path] = ()) -> None:
        stamps = [(path, _link_stamp(path)) for path in map(str, watched)]
        with contextlib.suppress(OSError):  # it is found again next time
            write_atomically(
                self._file, json.dumps({"format": _FORMAT, "stamps": stamps, "answer": answer}).encode()
            )

    def get(self, find: Callable[[], tuple[Any, Iterable[Path]]]) -> Any:
        """`find` returns the answer, and the paths whose change would make it stale."""
        if (answer := self.load()) is None:
            answer, watched = find()
            self.store(answer, watched)
        return answer
