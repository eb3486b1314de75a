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

from benchmarks.gateway import serve
from tests.containers import images
from tests.support import network
from tests.support.engines import Engine, RootlessPodman, as_ordinary_user
from tests.support.person import CONTAINMENT, Person
from tests.support.servers import HttpServer

ROUNDS = 7
DOWNLOAD = "curl -sSf -o /dev/null -w '%{speed_download}e-6 ' http://files.test/large"
STALL = "curl -s http://files.test/large | sleep 100 & sleep 1"
CLIENTS = {
    "docker": ("docker", "run"),
    "gvisor": ("docker", "run", "--runtime", "runsc"),
    "podman": ("podman", "--remote", "run"),
}


def seconds_to_first_line(person: Person, *command: str) -> float:
    started = time.monotonic()
    with subprocess.Popen(
        command, cwd=person.repository, env=person.environment, stdout=subprocess.PIPE
    ) as run:
        assert run.stdout and run.stdout.readline() == b"up\n"
        return time.monotonic() - started


def measure(person: Person, backend: str, image: str, server: HttpServer) -> None:
    echo = ("sh", "-c", "echo up")
    bare_run = (*CLIENTS[backend], "--rm", "--network", "none", image, *echo)
    our_run = (*CONTAINMENT, "run", "--backend", backend, "--", *echo)
    pairs = [[seconds_to_first_line(person, *run) for run in (bare_run, our_run)] for _ in range(ROUNDS + 1)]
    bare, ours = map(statistics.median, zip(*pairs[1:], strict=True))
    print(
        f"{backend}: start {ours:.2f} s, bare run {bare:.2f} s, {ours / bare:.1f}x, "
        f"{ours - bare:+.2f} s (target: +0.5 s at most)"
    )

    direct = float(person.call("sh", "-c", DOWNLOAD.replace("http://files.test", server.url)).stdout)
    script = f"{DOWNLOAD}; {STALL}; {DOWNLOAD}"
    alone, beside = map(
        float, person.sh(script, "--backend", backend, *server.allow("files.test")).stdout.split()
    )
    print(f"  download {alone:.0f} MB/s, direct {direct:.0f} MB/s, {alone / direct:.2f}x (target: 200 MB/s)")
    print(f"  beside a stalled one {beside:.0f} MB/s, {beside / alone:.2f}x of alone (target: about 1x)")


def main() -> None:
    network.isolate()
    for backend in sys.argv[1:] or CLIENTS:
        engine = RootlessPodman() if backend == "podman" else Engine()
        with contextlib.closing(engine), tempfile.TemporaryDirectory() as folder, HttpServer(serve) as server:
            person = Person(Path(folder))
            person.environment[engine.variable] = engine.address
            image = images.give(engine, images.TINY)
            with as_ordinary_user(person.root):
                measure(person, backend, image, server)


if __name__ == "__main__":
    main()
