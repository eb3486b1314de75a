"""The notices of a start, and a record of those already shown, so that the next start does not repeat them.

Each file holds digests of one start's recurring notices, never their text. If one is lost or damaged, they
are shown once more.
"""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from containment.directories import state_directory
from containment.files import write_atomically
from containment.inside.messages import Message

FORMAT = 1


class StartReport(Message):
    """What a front end is to show when a session has started."""

    notices: Sequence[str] = ()
    unchanged: Sequence[str] = ()  # notices that an earlier start has shown
    left_out: str = ""  # the line that counts what is left out, unless it was shown before
    explain: str = ""  # the command that lists what is left out
    record: str = ""  # the file to store `digests` in; empty if it has them already
    digests: Sequence[str] = ()

    def lines(self, key: str = "") -> list[str]:
        """The lines to show. `key` is the key that opens the list of what is left out."""
        pointer = f"Press {key} to see why." if key else f"To see why: {self.explain}"
        return [*self.notices, *([f"{self.left_out} {pointer}"] if self.left_out else [])]

    def mark_shown(self) -> None:
        """Record that the person has seen the report. A notice that goes and comes back is shown again."""
        if self.record:
            stored = {"format": FORMAT, "marks": sorted(self.digests)}
            with contextlib.suppress(OSError):
                write_atomically(_file(self.record), json.dumps(stored).encode())

    def mark_printed(self) -> None:
        """Record it as seen after printing it to stderr, unless that is /dev/null."""
        with contextlib.suppress(OSError):
            if not self.lines() or not os.path.samestat(os.fstat(sys.stderr.fileno()), os.stat(os.devnull)):
                self.mark_shown()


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
