"""How soon a microVM reaches its command, and how fast its files are. The argument names a kernel."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.workspace import report
from tests.backends.vm import kernel
from tests.support.box import Box
from tests.support.person import Person

RUNS = 3
WORK = "for i in $(seq 200); do echo $i > f$i; done; git add -A; git commit -qm work"


def measure(person: Person, backend: str, name: str) -> tuple[float, float]:
    started = time.perf_counter()
    box = Box(person, "--backend", backend, name=name)
    reached = time.perf_counter()
    box.ok(WORK)
    worked = time.perf_counter()
    box.finish()
    return reached - started, worked - reached


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        person = Person(Path(folder))
        image = os.path.abspath(sys.argv[1]) if sys.argv[1:] else kernel()
        person.containment("config", "set", "kernel", image)
        first, _ = measure(person, "vm", "first")
        print(person.log("first", "start")[0]["enforced"][0])
        runs = {it: [measure(person, it, f"{it}{run}") for run in range(RUNS)] for it in ("vm", "bwrap")}
        person.leave()
    (start, work), (plain_start, plain_work) = (
        map(statistics.median, zip(*times, strict=True)) for times in runs.values()
    )
    report("to the command", start, "bwrap", plain_start, "10 s in software emulation")
    report("the first time, with the image and the trial of KVM", first, "later", start, "none")
    report("write and commit 200 files", work, "bwrap", plain_work, "none")


if __name__ == "__main__":
    main()
