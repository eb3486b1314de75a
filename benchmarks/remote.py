"""Sessions on a cluster and over SSH: the start, a download, and what ten of them cost. It needs root.

Name backends or parts to measure only those: `python -m benchmarks.remote kubernetes start`.
"""

import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from benchmarks.containers import DOWNLOAD, seconds_to_first_line, speed_of_stdin
from benchmarks.gateway import serve
from benchmarks.sessions import megabytes
from benchmarks.terminal import cpu_seconds
from containment.inside import procfs
from tests.support import network
from tests.support.cluster import give_cluster
from tests.support.person import CONTAINMENT, IMAGE, Person, eventually, listener_of
from tests.support.servers import HttpServer, Reply
from tests.support.sshd import give_ssh_engine, ssh_machine

ROUNDS, SESSIONS, SECONDS = 7, 10, 30
LATENCY = 0.05  # of a round trip to a distant machine
ECHO = ("sh", "-c", "echo up")
REQUEST_KB, ANSWER_KB, TURN_SECONDS = 100, 20, 5
# An agent at work: it prints ten lines a second, and for each turn calls its model, edits a file, and logs.
WORK = f"""
import itertools, os, time, urllib.request
for turn in itertools.count():
    answer = urllib.request.urlopen("http://model.test/", os.urandom({REQUEST_KB}_000)).read()
    with open("notes.txt", "a") as notes, open(os.path.expanduser("~/log"), "a") as log:
        print("turn", turn, file=notes)
        print(os.urandom(1000).hex(), file=log)
    for _ in range({TURN_SECONDS} * 10):
        print(time.time(), "some more of the model's answer", flush=True)
        time.sleep(0.1)
"""


@contextlib.contextmanager
def bare_pod(person: Person) -> Iterator[tuple[str, ...]]:
    """The least that a restricted namespace admits. Yields the words that run a command in it."""
    name = f"bare-{time.monotonic_ns()}"
    security = {
        "runAsNonRoot": True,
        "runAsUser": 10_000,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "bare", "image": IMAGE, "imagePullPolicy": "Never", "securityContext": security}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    person.call("kubectl", "create", "--validate=false", "--filename=-", input=json.dumps(pod))
    person.call("kubectl", "wait", "--for=condition=Ready", f"pod/{name}")
    yield "kubectl", "exec", "-i", name, "--"
    person.call("kubectl", "delete", "pod", name)


@contextlib.contextmanager
def bare_container(person: Person) -> Iterator[tuple[str, ...]]:
    name = person.call("docker", "run", "--detach", "--network=none", IMAGE).stdout.strip()
    yield "docker", "exec", "-i", name
    person.call("docker", "rm", "--force", name)


def give_quiet_ssh_engine(person: Person, request: SimpleNamespace) -> None:
    """Docker's own client fails on the greeting that the tests' login shell prints."""
    (ssh_machine(request).folder / "shell").write_text('#!/bin/sh\nexec /bin/sh "$@"\n')
    give_ssh_engine(person, request)


MACHINES = {"kubernetes": (give_cluster, bare_pod), "ssh": (give_quiet_ssh_engine, bare_container)}


def compare_starts(person: Person) -> None:
    def bare() -> float:
        began = time.monotonic()
        with person.bare(person) as run:
            return time.monotonic() - began + seconds_to_first_line(person, *run, *ECHO)

    def ours() -> float:
        return seconds_to_first_line(person, *CONTAINMENT, "run", *person.flags, "--", *ECHO)

    def settled(measure) -> float:
        time.sleep(2)  # the other machine is still removing the last one
        return measure()

    for person.link.latency in (LATENCY, 0):
        pairs = [(settled(bare), settled(ours)) for _ in range(ROUNDS + 1)]
        theirs, mine = map(statistics.median, zip(*pairs[1:], strict=True))
        print(
            f"  start at {person.link.latency * 1000:.0f} ms: {mine:.2f} s, a bare start and first exec "
            f"{theirs:.2f} s, {mine / theirs:.2f}x (target for a pod: 1.5x)"
        )


def compare_downloads(person: Person) -> None:
    with HttpServer(serve) as server:
        ours = float(person.sh(DOWNLOAD, *person.flags, *server.allow("files.test"), timeout=900).stdout)
    with person.bare(person) as run:
        bare = statistics.median(speed_of_stdin(person, *run) for _ in range(3))
    print(
        f"  download {ours:.0f} MB/s, the bare exec stream {bare:.0f} MB/s, {ours / bare:.2f}x (target: 0.7x)"
    )


def processes_here(person: Person) -> list[int]:
    """Each session's terminal host and supervisor, with their children."""
    sockets = (
        path for name in ("terminal", "control") for path in person.state.glob(f"sessions/*/{name}.sock")
    )
    tops = list(filter(None, map(listener_of, sockets)))
    return list({*tops, *(pid for top in tops for pid in procfs.descendants(top))})


def report_cost(person: Person, model: HttpServer, label: str) -> None:
    time.sleep(15)
    link, pids = person.link, processes_here(person)

    def counters() -> tuple[float, ...]:
        calls, cpu = len(model.requests) * (REQUEST_KB + ANSWER_KB), sum(map(cpu_seconds, pids))
        return link.sent / 1000, link.received / 1000, calls, link.connections * 60, cpu * 100

    before = counters()
    time.sleep(SECONDS)
    rates = ((now - then) / SECONDS for now, then in zip(counters(), before, strict=True))
    sent, received, calls, new, cpu = rates
    memory = sum(megabytes(pid, "Pss") for pid in pids)
    print(
        f"  {SESSIONS} sessions {label}: {link.open_connections} connections ({new:.0f} new a minute), "
        f"{sent:.1f} KB/s out, {received:.1f} KB/s in, of which {calls:.0f} KB/s are the model's; "
        f"here {len(pids)} processes, {memory:.0f} MB, {cpu:.1f}% of a core"
    )


def measure_sessions(person: Person) -> None:
    person.commit({"work.py": WORK})
    names = [f"s{number}" for number in range(SESSIONS)]
    with HttpServer(lambda _: Reply(bytes(ANSWER_KB * 1000))) as model:
        for name in names:
            person.detach(name, *person.flags, *model.allow("model.test"), "--memory", "1g", "sh")
        report_cost(person, model, "idle")
        for name in names:
            person.containment("send", name, "python3 work.py")
        eventually(lambda: "answer" in person.peek(names[-1]))
        report_cost(person, model, "at work")
        for name in names:
            person.containment("stop", name)


PARTS = {"start": compare_starts, "download": compare_downloads, "sessions": measure_sessions}


def main(words: list[str]) -> None:
    if unknown := set(words) - {*MACHINES, *PARTS}:
        sys.exit(f"Unknown: {' '.join(unknown)}. Choose from: {' '.join([*MACHINES, *PARTS])}")
    network.isolate()
    for name in [it for it in MACHINES if it in words] or MACHINES:
        print(name)
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as ending:
            person = Person(Path(folder))
            give, person.bare = MACHINES[name]
            config = SimpleNamespace(stash={}, add_cleanup=ending.callback)
            give(person, SimpleNamespace(config=config, addfinalizer=ending.callback))  # as pytest's request
            ending.callback(person.leave)
            for part in [it for it in PARTS if it in words] or PARTS:
                PARTS[part](person)


if __name__ == "__main__":
    main(sys.argv[1:])
