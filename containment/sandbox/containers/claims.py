"""Makes sure that a container is removed, even if its owner is killed.

A container ends with its stdin, and the engine then removes it. Where that fails, its claim is left: a file
that its owner had locked. A shell that waits beside the owner clears unlocked claims when the owner dies, and
so does the next use of the engine.
"""

import contextlib
import fcntl
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from containment import code_snapshot
from containment.sandbox.containers.engine import Engine

_RUN_UNLESS_CANCELLED = ("/bin/sh", "-c", 'read -r line || exec "$@"', "sh")
_CLEAR_LEFTOVERS = (
    "import sys; sys.path.insert(0, sys.argv[1]); from containment.sandbox.containers import container; "
    "container.clear_leftovers(container.Engine(*sys.argv[2:]))"
)
_MAX_CREATION_SECONDS = 300


class Claim:
    """Marks a container as in use. It is made first, and is empty until the engine has answered."""

    def __init__(self, engine: Engine, name: str) -> None:
        _folder(engine).mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = open(_folder(engine) / name, "w")  # noqa: SIM115
        fcntl.flock(self._file, fcntl.LOCK_EX)
        clear = [sys.executable, "-P", "-c", _CLEAR_LEFTOVERS, str(code_snapshot.package().parent)]
        self._watcher = subprocess.Popen(
            [*_RUN_UNLESS_CANCELLED, *clear, engine.name, engine.address],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def note(self, afterwards: object) -> None:
        print(json.dumps(afterwards), file=self._file, flush=True)

    def release(self, *, is_gone: bool) -> None:
        if self._file.closed:
            return
        if is_gone:
            Path(self._file.name).unlink(missing_ok=True)
        self._file.close()
        self._watcher.communicate(b"\n")


def abandoned(engine: Engine) -> Iterator[tuple[str, dict[str, object] | None]]:
    """The name and note of each container whose owner has gone. Advancing deletes the last one's claim."""
    for path in _folder(engine).glob("*"):
        with contextlib.suppress(OSError), path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not (facts := os.fstat(file.fileno())).st_nlink:  # its owner has just released it
                continue
            note = None
            with contextlib.suppress(ValueError):
                note = json.load(file)
            yield path.name, note
            # An engine may still be creating what a killed owner asked for.
            if facts.st_size or time.time() - facts.st_mtime > _MAX_CREATION_SECONDS:
                path.unlink()


def _folder(engine: Engine) -> Path:
    return engine.cache_file.with_suffix(".claims")
