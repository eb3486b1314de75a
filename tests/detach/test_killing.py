"""Whichever process of a session is killed, its work is kept and nothing of it stays behind."""

import os
import signal

import pytest

from containment.inside import procfs
from tests.support.box import odd_number, processes_with
from tests.support.person import eventually, listener_of
from tests.support.terminal import Terminal

# Whether the session goes on without it.
VICTIMS = {
    "TUI": True,
    "restorer": True,
    "terminal host": False,
    "supervisor": False,
    "helper": True,
    "bubblewrap": False,
    "init": False,
    "agent": False,
}


def is_alive(pid):
    return (found := procfs.stat(pid)) is not None and found.state not in "ZX"


def command_of(pid):
    return procfs.read(f"/proc/{pid}/cmdline").split("\0")[:-1]


def processes_of(person):
    """Those that have one of the person's folders as their own, in their command or among their mounts."""
    found = set()
    for pid in procfs.pids():
        words = procfs.read_link(f"/proc/{pid}/cwd"), *command_of(pid), procfs.read(f"/proc/{pid}/mountinfo")
        if any(f"{person.root}/" in word for word in words) and is_alive(pid):
            found.add(pid)
    return found


@pytest.mark.slow_variants("terminal host", "supervisor")
@pytest.mark.both_users
@pytest.mark.parametrize("victim", VICTIMS)
def test_killing_one_process_loses_no_work_and_leaves_no_orphan(person, victim):
    folder, marker = person.state / "sessions/box", odd_number()
    with Terminal(person, "--name", "box", "sh") as terminal:
        terminal.wait_for("box")
        terminal.type(f"echo first > made; setsid sleep {marker} & echo is $((6 * 7))\r")
        terminal.wait_for("is 42")
        assert "+first" in person.containment("diff", "box").stdout
        terminal.type("echo last >> made; echo is $((6 * 9))\r")
        terminal.wait_for("is 54")

        tui, family = terminal.process.pid, procfs.descendants(terminal.process.pid)
        agent = procfs.parent_of(eventually(lambda: processes_with(marker))[0])
        line = [agent]  # the agent and its ancestors, up to the supervisor
        while line[-1] != listener_of(folder / "control.sock"):
            line.append(procfs.parent_of(line[-1]))
        pid = {
            "TUI": tui,
            "restorer": next(it for it in family if command_of(it)[-1].endswith("restorer.py")),
            "terminal host": listener_of(folder / "terminal.sock"),
            "supervisor": line[-1],
            "helper": [it for it in family if command_of(it)[-1:] == ["workspace"]][-1],
            "bubblewrap": line[-2],
            "init": line[1],
            "agent": agent,
        }[victim]
        assert processes_of(person) >= {tui, agent, line[-1]}
        os.kill(pid, signal.SIGKILL)

        if VICTIMS[victim]:
            person.containment("send", "box", "echo is $((6 * 11))")
            eventually(lambda: "is 66" in person.peek("box"))
            person.containment("stop", "box")
        eventually(lambda: person.states() == {"box": "kept"})
        if victim in ("terminal host", "supervisor"):
            assert terminal.wait_for_exit() == 125 and terminal.is_restored
            assert victim in terminal.screen and "containment resume" in terminal.screen
    eventually(lambda: not any(map(is_alive, family)) and not processes_of(person))
    assert "+first\n+last\n" in person.containment("diff", "box").stdout

    person.containment("resume", "--detach", "box")
    person.containment("send", "box", "tr a-z A-Z < made")
    eventually(lambda: "LAST" in person.peek("box"))
