"""A container on a terminal: that is the engine's own, and the wire is lent by a second process."""

import hashlib
import os
import re
import signal
from pathlib import Path

import pytest

from containment.sandbox.base import Unavailable
from containment.sandbox.containers.container import Container
from containment.sandbox.containers.engine import Engine
from tests.containers import images
from tests.containers.test_engines import HOG, killed_status
from tests.support.box import FETCH
from tests.support.engines import KINDS
from tests.support.model import Model
from tests.support.person import AGENTS, eventually
from tests.support.servers import HttpServer, Reply
from tests.support.terminal import Terminal

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.timeout(600),
    pytest.mark.parametrize("backend", KINDS),
]
FIND_PASSER = "passer=$(grep -la 'stdio_passe[r]' /proc/[0-9]*/cmdline | cut -d/ -f3); test $passer -gt 1"
TRACE = "/usr/bin/python3 -c 'import ctypes, os; exit(ctypes.CDLL(None).ptrace(16, %s, 0, 0))'"  # attach


@pytest.fixture
def shell(person, use, backend):
    use(backend)
    with Terminal(person, "run", *person.flags, "--name", "box", "--", "bash", "--norc") as terminal:
        terminal.wait_for("$", timeout=60)
        yield terminal


def succeeds(shell, command):
    mark = os.urandom(4).hex()
    shell.type(f"{command}; echo {mark}=$?.\r")
    return shell.wait_until(lambda: re.search(rf"{mark}=(\d+)\.", shell.screen), command)[1] == "0"


def supervisor_of(shell):
    pid = shell.process.pid
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def test_every_key_goes_straight_to_the_engines_terminal(person, shell):
    assert "relay" not in shell.screen
    assert succeeds(shell, "echo a line > /dev/stdout")
    shell.type("stty raw -echo; echo raw-$?; while :; do head -c1 | od -An -tx1 | tr ' ' =; done\r")
    shell.wait_for("raw-0")
    os.kill(supervisor := supervisor_of(shell), signal.SIGSTOP)
    for key in b"\x10\x11\x00\x1e":  # engines hold back the first, and detach on the second
        shell.type(bytes([key]))
        shell.wait_for(f"={key:02x}")

    os.kill(supervisor, signal.SIGKILL)
    eventually(lambda: person.engine.containers() == [])


def test_the_lent_wire_carries_any_bytes_and_is_out_of_the_agents_reach(person, shell):
    data = os.urandom(8 << 20)
    with HttpServer(lambda _: Reply(data)) as server:
        person.containment("grant", "box", "host-port", server.port, "--for", "5m")
        assert succeeds(shell, f"{FETCH} {server.url} | sha256sum | grep {hashlib.sha256(data).hexdigest()}")
    assert succeeds(shell, "/usr/bin/python3 -c 'import os; exit(len(os.listdir(\"/proc/self/fd\")) - 4)'")
    assert succeeds(shell, FIND_PASSER)
    assert not succeeds(shell, "grep -a python /proc/$passer/cmdline /proc/$passer/comm")
    # Landlock or Yama may refuse a debugger too. An undumpable process shows by root's owning its files.
    assert succeeds(shell, "test -O /proc/$$/mem") and not succeeds(shell, "test -O /proc/$passer/mem")
    assert not succeeds(shell, TRACE % "'$passer'")
    assert succeeds(shell, TRACE % 'os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "9")')
    assert succeeds(shell, "kill $passer; echo precious > work")
    assert succeeds(shell, f"sleep 1; {FIND_PASSER}")  # the wire can outlast it, so ask for the process
    assert person.containment("exec", "box", "--", "cat", "work").stdout == "precious\n"

    shell.type("kill -9 $passer || exit 125\r")  # only a recent Landlock forbids that
    assert shell.wait_for_exit() == 125
    assert "+precious" in person.containment("diff", "box").stdout
    eventually(lambda: person.engine.containers() == [])


def test_the_containers_end_is_noticed(person, shell):
    assert succeeds(shell, "echo precious > work")
    (name,) = (each for each in person.engine.containers() if each.startswith("containment-box-"))
    person.engine.api.kill(name)
    assert shell.wait_for_exit() == 125 and "The container ended" in shell.screen
    assert "+precious" in person.containment("diff", "box").stdout


def test_running_out_of_memory_is_said(person, use, backend):
    use(backend)
    words = ["--memory", "300M", "--", "/usr/bin/python3", "-c", HOG]
    with Terminal(person, "run", *person.flags, *words) as terminal:
        assert terminal.wait_for_exit(120) == killed_status(backend) and "memory limit" in terminal.screen


def test_opencode_takes_a_prompt_and_its_palette_key_in_the_tui(person, use, backend, tmp_path):
    use(backend)
    with Model(tmp_path) as model:
        model.script("All done.")
        person.environment |= model.environment | {"ANTHROPIC_API_KEY": "sk-ant-made-up"}
        person.environment["PATH"] += f":{AGENTS}"
        with Terminal(person, *person.flags, *model.flags, "opencode") as terminal:
            terminal.wait_for("Ask anything", timeout=300)
            terminal.type("go on")
            terminal.wait_for("go on")
            terminal.type("\r")
            terminal.wait_for("All done.", timeout=200)
            terminal.type("\x10")
            terminal.wait_for("Commands")
            terminal.quit()
            terminal.wait_for_exit()
    assert person.engine.containers() == []


def test_a_flood_in_the_background_does_not_outlast_the_command(shell):
    shell.type("yes & sleep 1; exit 3\r")
    assert shell.wait_for_exit() == 3


def test_an_image_without_python_has_a_terminal_too(person, use, backend):
    use(backend)
    flags = [*person.flags, "--image", images.give(person.engine, images.TINY)]
    with Terminal(person, "run", *flags, "--", "sh", "-c", "test -t 0 && echo $FROM_IMAGE") as terminal:
        terminal.wait_for("yes", timeout=120)
        assert terminal.wait_for_exit() == 0


def test_what_is_said_in_place_of_the_relays_greeting_is_the_cause(person, use, as_person, backend):
    use(backend)
    config = {
        "Image": images.give(person.engine, images.TINY),
        "Cmd": ["sh", "-c", "echo no such library"],
        "OpenStdin": True,
        "HostConfig": {"NetworkMode": "none"},
    }
    engine = Engine("podman" if backend == "podman" else "docker", person.engine.address)
    with pytest.raises(Unavailable, match="no such library"):
        Container(engine, "box", config, passer=["cat"])
    assert person.engine.containers() == []
