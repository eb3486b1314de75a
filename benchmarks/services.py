"""Queries to a PostgreSQL service from inside bubblewrap, beside a direct connection to it. It needs root.

The direct client runs in the service's own network namespace. Name engines to measure only those:
`python -m benchmarks.services docker`.
"""

import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import network
from tests.support.box import Box, processes_with
from tests.support.engines import KINDS, as_ordinary_user
from tests.support.person import Person
from tests.support.services import POSTGRES_BIN, give_postgres

ROUNDS, SECONDS = 5, 3
CLIENTS = (1, 8)
PGBENCH = f"env PGDATABASE=postgres {POSTGRES_BIN}/pgbench -h 127.0.0.1 -U postgres"


def rate(output: str) -> float:
    found = re.search(r"tps = ([\d.]+)", output)
    assert found, output
    return float(found[1])


def measure(person: Person, image: str) -> None:
    marker = f"cluster_name={person.root.name}"
    service = {
        "image": image,
        "command": ["postgres", "-c", marker],
        "environment": {"POSTGRES_HOST_AUTH_METHOD": "trust"},
        "ports": ["5432:5432"],
    }
    with as_ordinary_user(person.root):
        person.commit({"compose.yaml": json.dumps({"services": {"db": service}})})
        box = Box(person, "--backend", "bwrap")
        started = time.monotonic()
        box.grant("service", "db", time="1h")
        print(f"  from the grant until it answers, with initdb: {time.monotonic() - started:.1f} s")
        box.ok(f"{PGBENCH} --initialize")
    enter = f"nsenter --net=/proc/{processes_with(marker)[0]}/ns/net"
    for clients in CLIENTS:
        run = f"{PGBENCH} --select-only --no-vacuum --time {SECONDS} --client {clients}"
        pairs = [(rate(subprocess.getoutput(f"{enter} {run}")), rate(box.ok(run))) for _ in range(ROUNDS)]
        direct, inside = map(statistics.median, zip(*pairs, strict=True))
        ratio = f"{inside / direct:.2f}x (target: 0.5x)"
        print(f"  {clients} at once: {inside:,.0f} queries/s, direct {direct:,.0f}, {ratio}")
    box.finish()


def main() -> None:
    network.isolate()
    for name in sys.argv[1:] or ("docker", "podman"):
        print(name)
        with contextlib.closing(KINDS[name]()) as engine, tempfile.TemporaryDirectory() as folder:
            person = Person(Path(folder))
            person.environment[engine.variable] = engine.address
            try:
                measure(person, give_postgres(engine))
            finally:
                person.leave()


if __name__ == "__main__":
    main()
