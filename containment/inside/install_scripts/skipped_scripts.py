"""Remembers each skipped script in the session's HOME, and reads the allowances."""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeVar

from ..messages import Message, Schema
from .protocol import ALLOWANCE, ALLOWANCES, GRANTS_VARIABLE, Allowance

M = TypeVar("M", bound=Message)


class SkippedScript(Message, method="skipped"):
    """What is known of one copy of a package whose script was skipped."""

    target: str
    kind: Literal["node", "sdist"]
    path: str  # the package's folder, or the archive of its source
    origin: str = ""  # where that archive came from
    build: list[str] = []  # noqa: RUF012  # the command that makes its wheel; none if the install builds it
    directory: str = ""  # those of the install
    search_path: str = ""
    # A script may change its package. What it leaves still counts as the content that was allowed.
    digest_before: str = ""
    digest_after: str = ""
    status: int | None = None  # of the script's last run
    ended: float = 0


_STORED = Schema(1, SkippedScript)


def _read_all(folder: Path, schema: Schema, kind: type[M]) -> Iterator[M]:
    """The messages in a folder's files. A damaged one counts as absent."""
    for file in sorted(folder.glob("*.json")):
        with contextlib.suppress(OSError):
            if isinstance(message := schema.decode(file.read_bytes()), kind):
                yield message


class SkippedScripts:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    def __iter__(self) -> Iterator[SkippedScript]:
        return (
            script for script in _read_all(self.folder, _STORED, SkippedScript) if os.path.exists(script.path)
        )

    def file(self, path: str, suffix: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:24]}{suffix}"

    def at(self, path: str) -> SkippedScript | None:
        with contextlib.suppress(OSError):
            if isinstance(script := _STORED.decode(self.file(path, ".json").read_bytes()), SkippedScript):
                return script
        return None

    def save(self, script: SkippedScript) -> None:
        draft = self.file(script.path, f".{os.getpid()}")
        draft.write_bytes(_STORED.encode(script))
        draft.replace(self.file(script.path, ".json"))

    @contextlib.contextmanager
    def locked(self, script: SkippedScript) -> Iterator[SkippedScript]:
        """Wait for a run of this script that is under way. Yields what is then known of it."""
        with self.file(script.path, ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield self.at(script.path) or script


def allowances(target: str) -> list[Allowance]:
    folder = Path(os.environ.get(GRANTS_VARIABLE, "/grants"), ALLOWANCES)
    return [it for it in _read_all(folder, ALLOWANCE, Allowance) if it.target == target]
