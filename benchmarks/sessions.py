"""Many sessions beside tmux, in one run: attaching, switching, typing among twenty, and the cost of idling.

`idle`, `attach`, `switch` or `twenty` as an argument runs only that part.
"""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.terminal import KEYS, SETTLING_SECONDS, Window, cpu_seconds, in_containment, in_tmux, report
from containment.inside import procfs
from tests.support import network
from tests.support.person import CONTAINMENT, Person, eventually, listener_of

IDLE_SECONDS = 30
NEXT_OURS, NEXT_TMUX = "\x1c)", "\x02n"
EMPTY_APP = """
from textual.app import App
from textual.widgets import Static
class Empty(App):
    def compose(self):
        yield Static("READY")
Empty().run()
"""
# It fills the scrollback and the screen with its own letter, and its number is the last that it shows.
# With `busy`, it goes on to print ten lines a second.
AGENT = """
import os, select, sys, time, tty
number, is_busy = int(sys.argv[1]), "busy" in sys.argv
tty.setraw(0)
word, last = chr(97 + number % 26) * 9, chr(0x410 + number) * 8
lines = (f"\\x1b[3{1 + (line + number) % 6}m{word}\\x1b[m {word * 11}\\r\\n" for line in range(10_000))
print(*lines, last, sep="", end=" ", flush=True)
while True:
    if select.select([0], [], [], 0.1 if is_busy else None)[0]:
        os.write(1, os.read(0, 64))
    else:
        print(f"\\r\\n{time.time()} some more of the model's answer", last, end="", flush=True)
"""


def mark(number):
    return chr(0x410 + number) * 8


def agent(number, *words):
    return ["python3", "agent.py", str(number), *words]


def start(person, count, *words):
    """Start sessions, of which the first is never busy. Returns their names."""
    names = [f"s{time.monotonic_ns()}" for _ in range(count)]
    for number, name in enumerate(names):
        person.detach(name, "--", *agent(number, *words if number else ()))
    eventually(lambda: mark(count - 1) in person.peek(names[-1]))
    return names


@contextlib.contextmanager
def ours(person, count, *words):
    """A TUI that has shown each session once, and is back at the first."""
    with in_containment(person, ["attach", start(person, count, *words)[0]]) as (window, _):
        yield go_round(window, count, NEXT_OURS), NEXT_OURS


@contextlib.contextmanager
def theirs(person, count, *words):
    others = [
        word for number in range(1, count) for word in (";", "new-window", "-d", *agent(number, *words))
    ]
    with in_tmux(person, [*agent(0), *others]) as (window, _):
        yield go_round(window, count, NEXT_TMUX), NEXT_TMUX


def go_round(window, count, key):
    window.read(60, mark(0))
    window.read(SETTLING_SECONDS)
    for number in (*range(1, count), 0):
        window.time_to(key, mark(number))
        window.read(0.2)
    window.read(SETTLING_SECONDS)
    return window


def megabytes(pid, kind):
    return int(procfs.read(f"/proc/{pid}/smaps_rollup").partition(f"\n{kind}:")[2].split()[0]) * 1024 / 1e6


def measure_idling(person):
    for label, command in (("new", ["sleep", "1000"]), ("full-scrollback", agent(0))):
        person.detach(label, "--", *command)
        time.sleep(10)
        host, supervisor = (
            listener_of(person.state / "sessions" / label / name)
            for name in ("terminal.sock", "control.sock")
        )
        pids = [host, supervisor, *procfs.descendants(supervisor)]
        pids = [pid for pid in pids if not procfs.read(f"/proc/{pid}/cmdline").startswith(command[0])]
        before = sum(map(cpu_seconds, pids))
        time.sleep(IDLE_SECONDS)
        cpu = 100 * (sum(map(cpu_seconds, pids)) - before) / IDLE_SECONDS
        each = " + ".join(f"{megabytes(pid, 'Pss'):.0f}" for pid in pids)
        memory, resident = (sum(megabytes(pid, kind) for pid in pids) for kind in ("Pss", "Rss"))
        print(f"idle and detached, {label}: {cpu:.2f}% CPU (< 0.5), {memory:.0f} MB (< 80)", end=" ")
        print(f"= {each}; {resident:.0f} MB with shared pages counted in each")
        person.containment("stop", label)


def compare_attaching(person):
    def first_paint(command, shown):
        began = time.perf_counter()
        with contextlib.closing(Window(person, command)) as window:
            window.read(60, shown)
            return 1000 * (time.perf_counter() - began)

    (name,) = start(person, 1)
    time.sleep(SETTLING_SECONDS)
    ways = (
        ([*CONTAINMENT, "attach", name], mark(0)),
        ([*CONTAINMENT, "attach"], name[:8]),
        ([sys.executable, "-c", EMPTY_APP], "READY"),
    )
    rounds = [[first_paint(*way) for way in ways] for _ in range(15)]
    one, overview, empty = map(statistics.median, zip(*rounds, strict=True))
    report("attach to first paint (ms)", one, empty, "ratio ≤ 1.5, to an empty Textual app")
    report("the same for the overview", overview, empty, "")
    person.leave()


def compare_switching(person):
    def measure(opened):
        with opened as (window, key):
            times = (window.read(0.2) or window.time_to(key, mark(turn % 2)) for turn in range(1, 61))
            return 1000 * statistics.median(times)

    report("switching sessions (p50, ms)", measure(ours(person, 2)), measure(theirs(person, 2)), "ratio ≤ 3")


def compare_typing(person):
    def measure(opened):
        with opened as (window, _):
            return window.echo(KEYS)

    for label, words in (("idle", []), ("printing", ["busy"])):
        times = measure(ours(person, 20, *words)), measure(theirs(person, 20, *words))
        report(f"key to echo, 19 others {label} (p50, ms)", *times, "ratio ≤ 3")


PARTS = {
    "idle": measure_idling,
    "attach": compare_attaching,
    "switch": compare_switching,
    "twenty": compare_typing,
}


def main(parts):
    network.isolate()
    print(f"{'':<44}{'containment':>12}{'other':>9}{'ratio':>8}  target")
    for part in parts:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            person = Person(Path(folder))
            person.commit({"agent.py": AGENT})
            try:
                PARTS[part](person)
            finally:
                person.leave()


if __name__ == "__main__":
    main(sys.argv[1:] or PARTS)
