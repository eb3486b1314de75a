"""The TUI beside tmux, in one run: key to echo, a flood of output, idle CPU and memory.

`plain`, `flood` or `opencode` as an argument runs only that part.
"""

import contextlib
import os
import select
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pexpect

from tests.support import network
from tests.support.model import Model
from tests.support.person import AGENTS, CONTAINMENT, Person, listener_of
from tests.support.servers import HttpServer, Reply

COLUMNS, ROWS = 200, 50
KEYS = [chr(code) for code in range(0x100, 0x178)]  # each is new to the screen, so its echo is unmistakable
FLOOD = 50_000_000
IDLE_SECONDS = 10
SETTLING_SECONDS = 4
AGENT = """
import os, select, subprocess, sys, time, tty
tty.setraw(0)
os.write(1, b"READY")
streaming, due = False, 0
while True:
    if select.select([0], [], [], max(0, due - time.monotonic()) if streaming else None)[0]:
        key = os.read(0, 64)
        if key == b"s":
            streaming = True
            fetch = ["curl", "-s", "--limit-rate", "100M", "-o", os.devnull, sys.argv[1]]
            download = subprocess.Popen(fetch)
        elif key == b"f":
            streaming = False
            os.write(1, b"DOWNLOADING" if download.poll() is None else b"FAILED")
            download.kill()
        elif key == b"g":
            block = b"".join(b"%6d %b\\r\\n" % (n, b"the quick brown fox " * 4) for n in range(1000))
            for _ in range(int(sys.argv[2]) // len(block)):
                sys.stdout.buffer.write(block)
            print("FINISHED", end="", flush=True)
        else:
            os.write(1, key)
    elif streaming:
        due = time.monotonic() + 1 / 60
        os.write(1, b"\\r\\n\\x1b[32m%f\\x1b[m some more of the model's answer" % due)
"""


class Window:
    """A PTY that is read as fast as can be, with no emulator in the way of the clock."""

    def __init__(self, person, command):
        self.process = pexpect.spawn(
            command[0], command[1:], cwd=person.repository, env=person.environment, dimensions=(ROWS, COLUMNS)
        )

    def read(self, seconds, until=None):
        deadline, recent, file = time.monotonic() + seconds, b"", self.process.child_fd
        while select.select([file], [], [], max(0, deadline - time.monotonic()))[0]:
            recent = recent[-32:] + (data := os.read(file, 1 << 16))
            if data.find(b"\x1b[c", 0, 1024) >= 0:  # every terminal answers this, and a start may wait for it
                os.write(file, b"\x1b[?62;22c")
            if until and until.encode() in recent:
                return
            if time.monotonic() > deadline:
                break
        assert not until, f"{until} never came"

    def time_to(self, key, answer):
        began = time.perf_counter()
        os.write(self.process.child_fd, key.encode())
        self.read(120, answer)
        return time.perf_counter() - began

    def echo(self, keys, pause=0.023):
        return 1000 * statistics.median(self.read(pause) or self.time_to(key, key) for key in keys)

    def close(self):
        self.process.close(force=True)


def cpu_seconds(pid):
    return sum(int(it.read_text().split()[0]) for it in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextlib.contextmanager
def in_tmux(person, command):
    tmux = ["tmux", "-S", str(person.root / "tmux"), "-f", os.devnull]
    with contextlib.closing(Window(person, [*tmux, "-u", "new-session", *command])) as window:
        try:
            yield window, lambda: [int(person.call(*tmux, "display", "-p", "#{pid}").stdout)]
        finally:
            person.call(*tmux, "kill-server", status=None)


@contextlib.contextmanager
def in_containment(person, command):
    def find_pids():
        hosts = map(listener_of, person.state.glob("sessions/*/terminal.sock"))
        return [window.process.pid, *filter(None, hosts)]

    with contextlib.closing(Window(person, [*CONTAINMENT, *command])) as window:
        try:
            yield window, find_pids
        finally:
            person.leave()


@contextlib.contextmanager
def bare(person, command):
    with contextlib.closing(Window(person, command)) as window:
        yield window, lambda: [window.process.pid]


def measure_plain(opened):
    with opened as (window, find_pids):
        window.read(60, "READY")
        window.read(SETTLING_SECONDS)
        pids = find_pids()
        before = sum(map(cpu_seconds, pids))
        window.read(IDLE_SECONDS)
        idle = 100 * (sum(map(cpu_seconds, pids)) - before) / IDLE_SECONDS
        quiet = window.echo(KEYS[:60])
        window.time_to("s", "answer")
        window.read(1)
        busy = window.echo(KEYS[60:])
        window.time_to("f", "DOWNLOADING")
        window.time_to("g", "FINISHED")  # to fill the scrollback
        return quiet, busy, idle, sum(map(peak_megabytes, pids))


def measure_opencode(opened):
    with opened as (window, _):
        window.read(120, "anything")
        window.read(SETTLING_SECONDS)
        return window.echo(KEYS[:60], pause=0.07)


def report(name, ours, theirs, target):
    print(f"{name:<44}{ours:>12.2f}{theirs:>9.2f}{ours / theirs if theirs else float('nan'):>8.2f}  {target}")


def compare_plain(person, server):
    agent = ["python3", "agent.py"]
    flags = [*server.allow("download.test"), "--"]
    ours = measure_plain(in_containment(person, [*flags, *agent, "http://download.test", str(FLOOD)]))
    theirs = measure_plain(in_tmux(person, [*agent, server.url, str(FLOOD)]))
    for index, (name, target) in enumerate(
        (
            ("key to echo, idle (p50, ms)", "ratio ≤ 3"),
            ("the same, with output and a download", "ratio ≤ 3"),
            ("idle CPU (%)", "< 0.5"),
            ("peak memory of TUI and terminal host (MB)", "< 100"),
        )
    ):
        report(name, ours[index], theirs[index], target)


def compare_floods(person):
    """Each in a new session, whose recording is not yet full."""

    def flood(opened):
        with opened as (window, _):
            window.read(60, "READY")
            window.read(1)
            return window.time_to("g", "FINISHED")

    agent = ["python3", "agent.py", "", str(FLOOD)]
    rounds = [[flood(way(person, agent)) for way in (in_containment, in_tmux, bare)] for _ in range(5)]
    ours, theirs, least = map(statistics.median, zip(*rounds, strict=True))
    report("50 MB of output (s)", ours, theirs, f"ratio ≤ 0.33; a bare PTY takes {least:.2f}")


def compare_opencode(person, model):
    report(
        "key to echo in opencode (p50, ms)",
        measure_opencode(in_containment(person, [*model.flags, "opencode"])),
        measure_opencode(in_tmux(person, ["opencode"])),
        "ratio ≤ 1.2",
    )


def main(parts):
    network.isolate()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        HttpServer(lambda _: Reply(bytes(1 << 20) for _ in range(10_000))) as server,
        Model(Path(folder)) as model,
    ):
        person = Person(Path(folder))
        person.commit({"agent.py": AGENT})
        person.environment |= model.environment | {
            "PATH": f"{AGENTS}:{person.environment['PATH']}",
            "ANTHROPIC_API_KEY": "made-up-key",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
        }
        print(f"{'':<44}{'containment':>12}{'tmux':>9}{'ratio':>8}  target")
        if "plain" in parts:
            compare_plain(person, server)
        if "flood" in parts:
            compare_floods(person)
        if "opencode" in parts:
            compare_opencode(person, model)


if __name__ == "__main__":
    main(sys.argv[1:] or ["plain", "flood", "opencode"])
