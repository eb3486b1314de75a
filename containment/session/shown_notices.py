"""What the person has been told already, so that a start does not tell it again.

Each file holds the marks of one start's standing notices, and none of their words. One that is lost or
damaged only has them said once more.
"""

import contextlib
import hashlib
import json
from collections.abc import Collection
from pathlib import Path

from containment.directories import state_directory
from containment.files import write_atomically

FORMAT = 1


def digest(*words: object) -> str:
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:16]


def _file(name: str) -> Path:
    return state_directory() / "said" / f"{name}.json"


def load(name: str) -> set[str]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        stored = json.loads(_file(name).read_bytes()) if _file(name).is_file() else {}
        if stored["format"] == FORMAT:
            return set(stored["marks"])
    return set()


def save(name: str, marks: Collection[str]) -> None:
    """They replace the earlier ones, so that a notice that goes and comes back is said again."""
    with contextlib.suppress(OSError):
        write_atomically(_file(name), json.dumps({"format": FORMAT, "marks": sorted(marks)}).encode())
