"""The commands that only look, beside a bare Python: from an installed wheel, among eleven sessions."""

import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from tests.support import network
from tests.support.person import PROJECT, Person, eventually

ROUNDS = 41
COMMANDS = (
    "ls",
    "ls --json",
    "status running",
    "status kept0",
    "peek running",
    "completions bash -- re",
    "completions bash -- run --o",
    "completions bash -- merge k",
)
WITHOUT_TARGET = "--version", "requests", "wait running"


def install(root):
    """Install the wheel with pip, in an environment that runs no code at Python's start. Returns its bin."""
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", root]
    subprocess.run(build, cwd=PROJECT, check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", root / "venv/bin/python", "install", "-q"]
    subprocess.run([*pip, "--no-deps", "--no-index", *root.glob("*.whl")], check=True)
    (site,) = root.glob("venv/lib/*/site-packages")
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if not library.name.startswith("containment") and library.suffix != ".pth":
            (site / library.name).symlink_to(library)
    return root / "venv/bin"


def timed(command, environment):
    """The seconds from its start to its exit, and those that it spent on a processor."""
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, environment, file_actions=quiet), 0)
    assert status == 0, command
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime


def compare(containment, python, environment, words, target):
    pair = [containment, *words.split()], [python, "-c", "pass"]
    rounds = [[it for command in pair for it in timed(command, environment)] for _ in range(ROUNDS)]
    ours, our_cpu, bare, bare_cpu = map(statistics.median, zip(*rounds, strict=True))
    times = "".join(f"{1000 * seconds:>7.1f} ms" for seconds in (rounds[0][0], ours, bare))
    print(f"{words:<30}{times}{ours / bare:>7.2f}×{our_cpu / bare_cpu:>7.2f}×  {target}")


def main():
    network.isolate()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        person, programs = Person(Path(folder)), install(Path(folder))
        containment, python = str(programs / "containment"), str(programs / "python")
        del person.environment["PYTHONPATH"]
        try:
            for number in range(10):
                person.call(containment, "run", "--name", f"kept{number}", "--", "touch", "made")
            person.call(containment, "--detach", "--name", "running", "sh", "-c", "echo ready; read _")
            eventually(lambda: "ready" in person.call(containment, "peek", "running").stdout)
            person.call(containment, "wait", "running")
            print(f"{'':<30}{'first':>10}{'median':>10}{'Python':>10}{'ratio':>8}{'of CPU':>8}  target")
            for words in sys.argv[1:] or (*COMMANDS, *WITHOUT_TARGET):
                compare(containment, python, person.environment, words, "3×" if words in COMMANDS else "")
        finally:
            person.leave()


if __name__ == "__main__":
    main()
