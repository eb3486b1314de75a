"""A session's start beside the engine's own `run`, and downloads through the relay. It needs root.

Name backends to measure only those: `python -m benchmarks.containers docker`.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pexpect

from benchmarks.gateway import serve
from tests.containers import images
from tests.support import network
from tests.support.engines import KINDS, as_ordinary_user
from tests.support.person import CONTAINMENT, Person
from tests.support.servers import HttpServer

ROUNDS = 11
# curl writes 4 KiB at a time, which under gVisor costs as much as all the rest. This one reads and no more.
DOWNLOAD = """/usr/bin/python3 -c '
import statistics, time, urllib.request
def speed():
    started, size, buffer = time.monotonic(), 0, bytearray(1 << 20)
    with urllib.request.urlopen("http://files.test/large") as answer:
        while count := answer.readinto(buffer):
            size += count
    return size / (time.monotonic() - started) / 1e6
print(statistics.median(speed() for _ in range(5)))'"""
CURL = "curl -sSf -o /dev/null -w '%{speed_download}e-6 ' http://files.test/large"
STALL = "curl -s http://files.test/large | sleep 100 & sleep 1"
CLIENTS = {
    "docker": ("docker", "run"),
    "podman": ("podman", "--remote", "run"),
    "gvisor": ("docker", "run", "--runtime", "runsc"),
}


def seconds_to_first_line(person: Person, *command: str) -> float:
    started = time.monotonic()
    with subprocess.Popen(
        command,
        cwd=person.repository,
        env=person.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as run:
        assert run.stdout and run.stdout.readline() == b"up\n", run.communicate()[1]
        seconds = time.monotonic() - started
        run.communicate()
        return seconds


def seconds_on_a_terminal(person: Person, *command: str) -> float:
    started = time.monotonic()
    with pexpect.spawn(command[0], list(command[1:]), cwd=person.repository, env=person.environment) as run:
        run.expect_exact("up\r")
        seconds = time.monotonic() - started
        run.expect(pexpect.EOF)
    return seconds


def speed_of_stdin(person: Person, *run: str) -> float:
    """What the engine can carry into a container that does nothing with it, in MB/s."""
    command = (*run, "sh", "-c", "echo up; cat >/dev/null")
    with subprocess.Popen(
        command, env=person.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as sink:
        assert sink.stdin and sink.stdout and sink.stdout.readline() == b"up\n"
        started = time.monotonic()
        sink.stdin.writelines([bytes(1_000_000)] * 1000)
        return 1000 / (time.monotonic() - started)


def measure(person: Person, backend: str, image: str, server: HttpServer) -> None:
    echo = ("sh", "-c", "echo up")
    our_run = (*CONTAINMENT, "run", "--backend", backend, "--", *echo)
    for name, flag, seconds in (
        ("pipes", "-i", seconds_to_first_line),
        ("a terminal", "-it", seconds_on_a_terminal),
    ):
        bare_run = (*CLIENTS[backend], flag, "--rm", "--network", "none", image, *echo)
        pairs = [[seconds(person, *run) for run in (bare_run, our_run)] for _ in range(ROUNDS + 1)]
        bare, ours = map(statistics.median, zip(*pairs[1:], strict=True))
        print(f"  start on {name} {ours:.2f} s, bare run {bare:.2f} s, {ours - bare:+.2f} s (target: +0.5 s)")

    script = f"{DOWNLOAD}; {CURL}; {STALL}; {DOWNLOAD}"
    alone, by_curl, beside = map(
        float, person.sh(script, "--backend", backend, *server.allow("files.test")).stdout.split()
    )
    bare = speed_of_stdin(person, *CLIENTS[backend], "-i", "--rm", "--network", "none", image)
    print(f"  download {alone:.0f} MB/s (target: 200 MB/s), the engine's bare stdin {bare:.0f} MB/s")
    print(f"  beside a stalled one {beside:.0f} MB/s, {beside / alone:.2f}x of alone (target: about 1x)")
    print(f"  by curl {by_curl:.0f} MB/s")


def main() -> None:
    network.isolate()
    for name in sys.argv[1:] or KINDS:
        print(name)
        engine = KINDS[name]()
        with contextlib.closing(engine), tempfile.TemporaryDirectory() as folder, HttpServer(serve) as server:
            person = Person(Path(folder))
            person.environment[engine.variable] = engine.address
            image = images.give(engine, images.TINY)
            with as_ordinary_user(person.root):
                measure(person, name.partition("-")[0], image, server)


if __name__ == "__main__":
    main()
