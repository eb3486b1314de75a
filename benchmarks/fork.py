"""How long `fork` takes, beside a new session's start on the same repository. Arguments: numbers of files."""

import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.start import show, side_by_side, timed
from benchmarks.workspace import FILES, git, make_repository
from tests.support.box import Box
from tests.support.person import Person

WORK = "echo new > file; git add file; git commit -qm Work; head -c 1000000 /dev/urandom > ~/conversation"


def measure(person: Person, files: int) -> None:
    person.repository = make_repository(person.home / f"with-{files}", files)
    time.sleep(1)  # git rereads the files that are as new as its index, until it has written a later one
    git(person.repository, "status")

    def start() -> float:
        """Until its command answers. Its end is not counted."""
        started = time.perf_counter()
        box = Box(person, name="new")
        seconds = time.perf_counter() - started
        box.finish()
        person.containment("discard", "new", "--now", "--yes")
        return seconds

    def fork() -> float:
        seconds = timed(lambda: person.containment("fork", "original", "--name", "copy"))
        person.containment("discard", "copy", "--now", "--yes")
        return seconds

    original, rounds = Box(person, name="original"), 7 if files > 10_000 else 11
    original.ok(WORK)
    for state in ("running", "kept"):
        show(f"fork, {state}, {files:,} files", *side_by_side(fork, start, rounds), "a start", "1.2×")
        if state == "running":
            original.finish()
    person.containment("discard", "original", "--now", "--yes")


def main() -> None:
    # In memory unless TMPDIR says otherwise: a disk's delays would hide ours.
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/dev/shm")) as folder:
        person = Person(Path(folder))
        person.configure("spare_worktree = false")  # so that every start writes all files, as a fork does
        for files in map(int, sys.argv[1:] or (20, 2000, FILES)):
            measure(person, files)
        person.leave()


if __name__ == "__main__":
    main()
