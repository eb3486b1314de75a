"""`check -- true` beside `run -- true`, a new session's start, on a small and a large repository."""

import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.start import show, side_by_side, timed
from benchmarks.workspace import make_repository
from tests.support import network
from tests.support.person import Person

WORK = "echo new > new.py; for file in package0/module0/*; do echo changed >> $file; done"


def until_started(person, *words):
    """The seconds until the command's first output."""
    started = time.perf_counter()
    process = person.start(*words, "--", "echo")
    assert process.stdout.readline() == "\n"
    seconds = time.perf_counter() - started
    assert process.wait() == 0
    return seconds


def compare(person, what, rounds):
    def whole(*words):
        return timed(lambda: person.containment(*words, "--", "true"))

    for measure, name in ((whole, "in all"), (lambda *words: until_started(person, *words), "to its start")):
        figures = side_by_side(lambda m=measure: m("check", "work"), lambda m=measure: m("run"), rounds)
        show(f"check, {what}, {name}", *figures, "run", "1.2×")


def main():
    network.isolate()
    for files, rounds in ((200, 15), (10_000, 5)):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            person = Person(Path(folder))
            person.configure("spare_worktree = false")  # or the rounds would get one by chance
            shutil.rmtree(person.repository)
            make_repository(person.repository, files)
            person.sh(WORK, "--name", "work")
            compare(person, f"{files:,} files", rounds)
            person.commit({"later.py": "later\n"})
            compare(person, f"{files:,} files and a newer commit", rounds)
            person.leave()


if __name__ == "__main__":
    main()
