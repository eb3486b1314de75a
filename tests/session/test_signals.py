"""Signals to `run`, which has no TUI."""

import os
import signal

import pytest

from containment.inside import procfs
from tests.support.person import eventually
from tests.support.terminal import Terminal

IDLE = "echo ready; while :; do sleep 0.1; done"


def signal_without_waking(pid, number):
    """As when it lands just before the main thread blocks. Linux prefers the thread whose id it is given."""
    eventually(lambda: procfs.stat(pid).state == "S")
    os.kill(max(set(map(int, os.listdir(f"/proc/{pid}/task"))) - {pid}), number)


def has_ended(person, name):
    return bool(person.log(name, "exit"))


@pytest.mark.slow_variants
@pytest.mark.parametrize("send", [os.kill, signal_without_waking])
@pytest.mark.parametrize("name", ["INT", "QUIT", "TERM"])
def test_a_signal_goes_to_the_command(person, send, name):
    process = person.start("run", "--", "sh", "-c", f"trap 'exit 3' {name}; {IDLE}")
    assert process.stdout.readline() == "ready\n"
    send(process.pid, signal.Signals[f"SIG{name}"])
    assert process.wait(60) == 3


@pytest.mark.slow
@pytest.mark.parametrize("last", [signal.SIGTERM, signal.SIGHUP])
def test_a_hang_up_or_a_second_term_stops_the_session(person, last):
    process = person.start("run", "--name", "box", "--", "sh", "-c", f"trap 'echo no' TERM; {IDLE}")
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert process.stdout.readline() == "no\n" and not has_ended(person, "box")
    signal_without_waking(process.pid, last)
    process.wait(60)
    assert person.log("box", "exit")[0]["reason"] == "stopped"


def test_output_that_nobody_reads_does_not_make_it_deaf(person):
    process = person.start("run", "--name", "box", "--", "head", "-c", "100000", "/dev/zero")
    assert process.stdout.buffer.raw.read(1) == b"\0"
    eventually(lambda: has_ended(person, "box"))
    assert process.poll() is None
    assert eventually(lambda: process.terminate() or process.poll()) == -signal.SIGTERM


def test_a_resize_during_the_start_is_not_lost(person):
    held, go = person.root / "held", person.root / "go"
    git = f"""#!/bin/sh
        if ! (: < /dev/tty) 2> /dev/null; then  # the supervisor's
            touch {held}; for _ in $(seq 600); do [ -e {go} ] || sleep 0.1; done
        fi
        exec /usr/bin/git "$@"
    """
    person.write({"git": git}, under=person.root / "bin")
    (person.root / "bin/git").chmod(0o755)
    person.environment["PATH"] = f"{person.root}/bin:{person.environment['PATH']}"
    with Terminal(person, "run", "--", "sh", "-c", "while sleep 0.1; do stty size; done") as terminal:
        eventually(held.exists)
        terminal.resize(90, 25)
        go.touch()
        terminal.wait_for("25 90")
