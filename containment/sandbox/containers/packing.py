"""Packs the relay's modules into one file for `inside.packed`, and caches it until a source changes."""

import contextlib
import hashlib
import marshal
import os
import subprocess
import time
from collections.abc import Iterable, Sequence

from containment import code_snapshot
from containment.directories import cache_directory
from containment.files import write_atomically
from containment.host import system
from containment.policy.plan import RUNTIME

PACKED_FILE = RUNTIME / "modules"
_PROGRAMS = ("relay", "stdio_passer")
_FORMAT = 1


def packed_command(python: Sequence[str], program: str) -> list[str]:
    """The command that runs a program from the pack. `python` must be the host's."""
    return [*python, "-I", "-S", str(system.INSIDE_PROGRAMS / "packed.py"), str(PACKED_FILE), program]


def packed_modules() -> bytes:
    maker = [str(system.python()), "-I", "-S", str(code_snapshot.package() / "inside/packed.py")]
    key = hashlib.sha256(os.fsencode(maker[0])).hexdigest()[:16]
    cache = cache_directory() / "modules" / f"{_FORMAT}-{key}"
    with contextlib.suppress(OSError, EOFError, ValueError, TypeError):
        stamps, packed = marshal.loads(cache.read_bytes())
        if maker[-1] in stamps and stamps == _stamps(stamps):
            return bytes(packed)
    started = time.time_ns()
    made = subprocess.run([*maker, "make", *_PROGRAMS], stdin=subprocess.DEVNULL, capture_output=True)
    if made.returncode:  # the same import then fails inside, where its error is shown
        return marshal.dumps({})
    sources = [source for source, _ in marshal.loads(made.stdout).values()]
    with contextlib.suppress(OSError):
        stamps = _stamps([maker[0], maker[-1], *sources])
        if all(changed < started for _, changed in stamps.values()):  # no upgrade came between
            write_atomically(cache, marshal.dumps((stamps, made.stdout)))
    return made.stdout


def _stamps(paths: Iterable[str]) -> dict[str, tuple[int, int]]:
    """Identify each file by inode and ctime, which no installer can set back."""
    found = {path: os.stat(path) for path in paths}
    return {path: (each.st_ino, each.st_ctime_ns) for path, each in found.items()}
