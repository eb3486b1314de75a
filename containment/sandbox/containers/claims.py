"""Makes sure that a container is removed, even if its owner is killed.

A container ends with its stdin, and the engine then removes it. Where that fails, its claim is left: a file
that its owner had locked. A shell that waits beside the owner clears unlocked claims when the owner dies, and
so does the next use of the engine.

A group's claim covers every container and volume whose name begins with the claim's.
"""

import contextlib
import fcntl
import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import docker.errors

from containment import code_snapshot
from containment.sandbox.base import Unavailable
from containment.sandbox.containers.engine import Engine
from containment.sandbox.if_killed import run_if_killed

_MAX_CREATION_SECONDS = 300
_REMOVAL_TIMEOUT, _RETRY_DELAY = 30, 0.1


class Claim:
    """Marks a container as in use. It is made first, and is empty until the engine has answered."""

    _suffix = ".claims"
    _clear = "containment.sandbox.containers.container", "clear_leftovers(it.Engine(*sys.argv[1:]))"

    def __init__(self, engine: Engine, name: str) -> None:
        folder = engine.cache_file.with_suffix(self._suffix)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        while True:
            self._file = open(folder / name, "w")  # noqa: SIM115
            fcntl.flock(self._file, fcntl.LOCK_EX)
            if os.fstat(self._file.fileno()).st_nlink:  # or else it was cleared before it was locked
                break
            self._file.close()
        clear = code_snapshot.python_command(*self._clear)
        self._call_off = run_if_killed([*clear, engine.name, engine.address])

    def note(self, afterwards: object) -> None:
        print(json.dumps(afterwards), file=self._file, flush=True)

    def release(self, *, is_gone: bool) -> None:
        if self._file.closed:
            return
        if is_gone:
            Path(self._file.name).unlink(missing_ok=True)
        self._file.close()
        self._call_off()


class GroupClaim(Claim):
    """Marks a group as in use. The file's size is the number of creations that await the engine's answer."""

    _suffix = ".groups"
    _clear = __name__, "clear_groups(it.Engine(*sys.argv[1:]), patience=30)"
    _lock = threading.Lock()
    _creations = 0

    @contextlib.contextmanager
    def creating(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._creations += change
            self._file.truncate(self._creations)


def abandoned(engine: Engine) -> Iterator[tuple[str, dict[str, object] | None]]:
    """The name and note of each container whose owner has gone. Advancing deletes the last one's claim."""
    for path, facts in _unlocked(engine, Claim):
        note = None
        with contextlib.suppress(OSError, ValueError):
            note = json.loads(path.read_bytes())
        yield path.name, note
        # An engine may still be creating what a killed owner asked for.
        if facts.st_size or time.time() - facts.st_mtime > _MAX_CREATION_SECONDS:
            path.unlink(missing_ok=True)


def clear_groups(engine: Engine, patience: float = 0) -> None:
    """Remove each group whose owner has gone. What it was creating is awaited for `patience` seconds."""
    for path, facts in _unlocked(engine, GroupClaim):
        with contextlib.suppress(Unavailable):
            remove_all(engine, path.name)
            while facts.st_size and time.time() - facts.st_mtime < patience:
                time.sleep(5 * _RETRY_DELAY)
                remove_all(engine, path.name)
            if not facts.st_size or time.time() - facts.st_mtime > _MAX_CREATION_SECONDS:
                path.unlink(missing_ok=True)


def remove_all(engine: Engine, prefix: str) -> None:
    """Remove the containers whose names begin so, the last name first, and then such volumes."""
    api, wanted, deadline = engine.api, {"name": prefix}, time.monotonic() + _REMOVAL_TIMEOUT

    def remove_each(names: Iterable[str], remove: Callable[[str], object]) -> None:
        for name in sorted((name for name in names if name.startswith(prefix)), reverse=True):
            with contextlib.suppress(docker.errors.NotFound):
                remove(name)

    with engine.translating_errors():
        while True:
            try:
                containers = (
                    each["Names"][0].lstrip("/") for each in api.containers(all=True, filters=wanted)
                )
                remove_each(containers, lambda name: api.remove_container(name, v=True, force=True))
                remove_each(
                    (each["Name"] for each in api.volumes(wanted)["Volumes"] or ()), api.remove_volume
                )
                return
            except docker.errors.APIError:  # the engine is still starting or removing one of them
                if time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_DELAY)


def _unlocked(engine: Engine, kind: type[Claim]) -> Iterator[tuple[Path, os.stat_result]]:
    """Each claim whose owner has gone. It is locked until the next is asked for."""
    for path in engine.cache_file.with_suffix(kind._suffix).glob("*"):
        with contextlib.suppress(OSError), path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (facts := os.fstat(file.fileno())).st_nlink:  # or else its owner has just released it
                yield path, facts
