"""The bytes that a one-line change moves in a remote session on 50,000 files. It needs root.

They are counted on the link, both ways, with the protocols' own. Name `kubernetes` or `ssh` for only that.
"""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

from tests.support import network
from tests.support.cluster import give_cluster
from tests.support.person import Person, eventually
from tests.support.sshd import give_ssh_engine

FILES, FOLDERS, TAGS = 50_000, 10, 2000  # large folders and many tags are the hard case
SETTLE = 10  # seconds, in which all that follows from a change has passed
MACHINES = {"kubernetes": give_cluster, "ssh": give_ssh_engine}


def make_project(person: Person) -> None:
    files = {f"part{n % FOLDERS}/file{n}.py": f"value = {n}\n" * 20 for n in range(FILES)}
    files["lock"] = "".join(f"package{n} {os.urandom(24).hex()}\n" for n in range(8500))  # 500 KB
    person.git("config", "gc.auto", "0")
    person.commit(files | {".env": "TOKEN=committed\n"})
    tags = "".join(f"create refs/tags/v{number} HEAD\n" for number in range(TAGS))
    person.call("git", "update-ref", "--stdin", input=tags)
    person.git("gc", "-q")


def measure(person: Person) -> None:
    def count(label: str, action: Callable[[], object]) -> None:
        before = person.link.moved
        action()
        time.sleep(SETTLE)
        print(f"  {label}: {(person.link.moved - before) / 1000:,.0f} KB", flush=True)

    def saved(command: str) -> None:
        before = person.json("checkpoints", "large")
        person.containment("send", "large", command)
        eventually(lambda: person.json("checkpoints", "large") != before)

    def sync() -> None:
        person.write({"part2/file2.py": "the person's line\n"})
        person.containment("sync", "large")

    count("the start", lambda: person.detach("large", *person.flags, "sh", timeout=600))
    time.sleep(SETTLE)
    count(f"nothing, for {SETTLE} s", lambda: None)
    print("  (target for each of the following: under 100 KB)")
    count("a line by the agent, with its checkpoint", lambda: saved("echo line >> part1/file1.py"))
    count("its commit", lambda: saved("git commit -qam line"))
    count("a diff, with its full checkpoint", lambda: person.containment("diff", "large"))
    count("a line by the person, with its sync", sync)
    count(
        "another line by the agent, committed", lambda: saved("echo 2 >> part1/file1.py; git commit -qam 2")
    )
    count("a line in a 500 KB file, committed", lambda: saved("sed -i 4000d lock; git commit -qam 3"))
    count("the end", lambda: person.containment("stop", "large"))


def main(names: list[str]) -> None:
    if unknown := set(names) - MACHINES.keys():
        sys.exit(f"Unknown: {' '.join(unknown)}. Choose from: {' '.join(MACHINES)}")
    network.isolate()
    for name in names or MACHINES:
        print(name)
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as ending:
            make_project(person := Person(Path(folder)))
            person.configure("spare_worktree = false")  # making one would take a core meanwhile
            config = SimpleNamespace(stash={}, add_cleanup=ending.callback)
            MACHINES[name](person, SimpleNamespace(config=config, addfinalizer=ending.callback))
            ending.callback(person.leave)
            measure(person)


if __name__ == "__main__":
    main(sys.argv[1:])
