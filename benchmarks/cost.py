"""What the store and the memory pay for a file that keeps changing, an amend and a large file."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support import network
from tests.support.box import Box
from tests.support.person import CONTAINMENT, Person

MB = 1_000_000
# It adopts and waits for every process below it, so the kernel's figure is the largest peak among them all.
PEAK = """
import contextlib, os, resource, subprocess, sys
from containment.inside.linux import SET_CHILD_SUBREAPER, prctl
prctl(SET_CHILD_SUBREAPER, 1)
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
with contextlib.suppress(ChildProcessError):
    while os.wait():
        pass
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


@contextlib.contextmanager
def new_person() -> Iterator[Person]:
    with tempfile.TemporaryDirectory() as folder:
        yield (person := Person(Path(folder)))
        person.leave()


def size_of(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.lstat().st_blocks * 512 * path.is_file()
    return total


def changing_file(what: str, change: str) -> None:
    with new_person() as person:
        box = Box(person)
        store, largest = person.state / "sessions/box/workspace/store", 0
        box.ok(f"head -c {4 * MB} /dev/urandom > file")
        for _ in range(60):
            box.ok(change)
            time.sleep(0.5)
            largest = max(largest, size_of(store))
        size = int(box.ok("stat -c %s file"))
        box.finish()
        made, kept = len(person.log("box", "checkpoint")), len(person.json("checkpoints", "box"))
        figures = f"{size_of(store) / size:.2f}× its size, {largest / size:.2f}× at the most"
        print(f"4 MB, {what} twice a second for 30 s: {figures}; {kept} of {made + 1} checkpoints; target 3×")


def amend() -> None:
    with new_person() as person:
        person.commit({"large": os.urandom(8 * MB)})
        person.sh("true", "--name", "box")
        history = person.state / "sessions/box/workspace/history"
        before = size_of(history)
        for number in range(5):
            person.inside("box", f"git commit -q --amend -m {number}")
        each = (size_of(history) - before) / 5000
        print(f"an amend of a commit of 8 MB stores {each:.0f} kB; target only its new objects")


def large_file() -> None:
    write = f"head -c {200 * MB} /dev/urandom > large"
    steps = {
        "writing it": ("run", "--name", "box", "--", "sh", "-c", write),
        "rewriting it": ("exec", "box", "--", "sh", "-c", write),
        "rollback": ("rollback", "box", "FIRST"),
        "committing it inside": ("exec", "box", "--", "sh", "-c", "git add large; git commit -qm Large"),
        "diff": ("diff", "box"),
        "export": ("export", "box", "-o", "../box.tar.gz"),
        "merge --branch": ("merge", "box", "--branch", "try", "--yes"),
        "merge": ("merge", "box", "--yes"),
        "the next start": ("run", "--", "true"),
    }
    with new_person() as person:
        first = ""
        for what, step in steps.items():
            words = [first if word == "FIRST" else word for word in step]
            started = time.monotonic()
            peak = int(person.call(sys.executable, "-c", PEAK, *CONTAINMENT, *words, timeout=600).stdout)
            seconds = time.monotonic() - started
            first = first or person.json("checkpoints", "box")[-1]["id"]
            print(
                f"200 MB, {what}: the largest process has {peak / MB:.0f} MB, {seconds:.0f} s; target 150 MB"
            )


def main() -> None:
    network.isolate()
    changing_file("appended to", "head -c 1000 /dev/urandom >> file")
    changing_file("written anew", f"head -c {4 * MB} /dev/urandom > file")
    amend()
    large_file()


if __name__ == "__main__":
    main()
