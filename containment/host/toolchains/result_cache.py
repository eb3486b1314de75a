"""Caches slow results on disk, until a file that they depend on changes."""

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
from containment.host.provisions import Provisions
from containment.policy.left_out import LeftOut
from containment.policy.plan import Mount

_FORMAT = [4, __version__]


def file_stamp(path: str, *, follow_symlinks: bool) -> list[int] | None:
    """A value that differs once the file has been changed or replaced. None if there is no such file."""
    try:
        status = os.stat(path, follow_symlinks=follow_symlinks)
    except OSError:
        return None
    return [status.st_ino, status.st_ctime_ns]


class CachedResult:
    """One cached JSON value, identified by `topic` and `key`. Neither key nor value may hold a secret."""

    def __init__(self, topic: str, key: object) -> None:
        digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]
        self._file = cache_directory() / "toolchains" / f"{topic}-{digest}.json"

    def load(self) -> Any:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            kept = json.loads(self._file.read_bytes())
            is_fresh = (file_stamp(path, follow_symlinks=False) == was for path, was in kept["stamps"])
            if kept["format"] == _FORMAT and all(is_fresh):
                return kept["answer"]
        return None

    def store(self, answer: Any, watched: Iterable[Path] = ()) -> None:
        # Links are not followed: a link that is pointed elsewhere makes the value stale.
        stamps = [(path, file_stamp(path, follow_symlinks=False)) for path in map(str, watched)]
        record = {"format": _FORMAT, "stamps": stamps, "answer": answer}
        with contextlib.suppress(OSError):  # it is found again next time
            write_atomically(self._file, json.dumps(record).encode())

    def get(self, find: Callable[[], tuple[Any, Iterable[Path]]]) -> Any:
        """The cached value, or else `find()`, which returns it with the paths whose change makes it stale."""
        if (answer := self.load()) is None:
            answer, watched = find()
            self.store(answer, watched)
        return answer


def cached_installs(topic: str, key: object, find: Callable[[], tuple[Provisions, set[Path]]]) -> Provisions:
    """Cache the search for installed tools. Only read-only files, PATH and variables are kept of it."""

    def encoded() -> tuple[dict[str, Any], set[Path]]:
        found, watched = find()
        return {
            "path": found.path,
            "environment": found.environment,
            "mounts": [(str(it.source), it.origin) for it in found.mounts],
            "overrides": [(str(it.source), str(it.target), it.origin) for it in found.overrides],
            "links": {str(link): target for link, target in found.links.items()},
            "home_files": {name: content.decode("latin-1") for name, content in found.home_files.items()},
            "withheld": {str(file): secret for file, secret in found.withheld.items()},
            "left_out": [(it.what, it.reason, it.advice) for it in found.left_out],
        }, watched

    kept = CachedResult(topic, key).get(encoded)
    return Provisions(
        path=kept["path"],
        environment=kept["environment"],
        mounts=[Mount(Path(path), Path(path), origin=why) for path, why in kept["mounts"]],
        overrides=[Mount(Path(source), Path(at), origin=why) for source, at, why in kept["overrides"]],
        links={Path(link): target for link, target in kept["links"].items()},
        home_files={name: content.encode("latin-1") for name, content in kept["home_files"].items()},
        withheld={Path(file): secret for file, secret in kept["withheld"].items()},
        left_out=[LeftOut(what, reason, advice=advice) for what, reason, advice in kept["left_out"]],
    )
