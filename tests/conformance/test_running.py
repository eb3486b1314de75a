import contextlib
import os
import signal
import time

import pexpect
import pytest

from tests.support.box import FETCH, Box, odd_number, processes_with
from tests.support.model import Model, Shell
from tests.support.person import AGENTS, CONTAINMENT, eventually, listener_of
from tests.support.servers import HttpServer
from tests.support.terminal import Terminal


def test_streams_and_status_pass_through(person):
    data = os.urandom(3 << 20)
    script = "cat; echo apart >&2; exit 7"
    result = person.sh(script, *person.flags, input=data, status=7, timeout=300)
    assert result.stdout == data and result.stderr.endswith(b"apart\n")


@pytest.mark.slow
def test_a_signal_reaches_the_command_and_a_timeout_ends_it(person):
    script = "trap 'echo caught; exit 3' INT; echo ready; while :; do sleep 0.1; done"
    process = person.start("run", *person.flags, "--", "sh", "-c", script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert (process.wait(120), process.stdout.read()) == (3, "caught\n")
    person.sh("trap '' TERM; sleep 100", *person.flags, "--timeout", "1s", status=124)


def test_a_terminal_has_its_size_and_its_keys(person):
    script = """
        trap 'echo size $(stty size < /dev/tty)' WINCH; trap 'echo interrupted; exit 4' INT
        echo size $(stty size); while :; do sleep 0.1; done
    """
    if "dev-tty" in person.lacks:
        script = script.replace(" < /dev/tty", "")
    with Terminal(person, "run", *person.flags, "--", "bash", "-c", script, size=(100, 30)) as terminal:
        terminal.wait_for("size 30 100", timeout=120)
        terminal.type("\x1a")  # Ctrl+Z must not leave it stopped
        terminal.resize(90, 25)
        terminal.wait_for("size 25 90")
        terminal.type("\x03")
        terminal.wait_for("interrupted")
        assert terminal.wait_for_exit() == 4


def unread_terminal(person, *words):
    command = [*CONTAINMENT, "run", *person.flags, "--name", "box", *words]
    return pexpect.spawn(str(command[0]), command[1:], cwd=person.repository, env=person.environment)


@pytest.mark.slow
def test_a_stalled_terminal_gets_the_last_of_the_output(person):
    fill = """
import os, pathlib, select, sys
os.set_blocking(1, False)
count = 0
while count < 1 << 24 and select.select([], [1], [], 1)[1]:
    try:
        count += os.write(1, b"~" * 1000)
    except BlockingIOError:
        pass
pathlib.Path.home().joinpath("count").write_text(str(count))
"""
    count = person.state / "sessions/box/home/count"
    with unread_terminal(person, "--", "/usr/bin/python3", "-c", fill) as terminal:
        written = int(eventually(lambda: count.exists() and count.read_text(), 300))
        time.sleep(4)  # longer than an engine keeps the output of a container that has ended
        output = bytearray()
        with contextlib.suppress(pexpect.EOF):
            while True:
                output += terminal.read_nonblocking(1 << 16, timeout=60)
    assert output.count(b"~") == written


@pytest.mark.slow
def test_a_stalled_terminal_does_not_hold_up_a_timeout(person):
    with unread_terminal(person, "--timeout", "4s", "--", "sh", "-c", "touch work; exec yes"):
        eventually(lambda: person.states() and person.log("box", "exit"), 300)
        eventually(lambda: person.json("status", "box")["state"] == "kept", 100)
        assert person.log("box", "exit")[0]["reason"] == "timeout"


def test_exec_shares_the_sandbox_and_ports_cross_only_by_grant(person):
    with HttpServer() as granted, HttpServer() as other:
        box = Box(person, *person.flags)
        box.ok('echo same > "${TMPDIR:-/tmp}/note"')
        assert (
            box.host("exec", "--", "sh", "-c", 'cat "${TMPDIR:-/tmp}/note"; exit 5', status=5).stdout
            == "same\n"
        )

        box.fails(f"{FETCH} {granted.url}")
        grant = box.grant("host-port", granted.port)
        assert box.ok(f"{FETCH} {granted.url}") == "hello"
        box.fails(f"{FETCH} {other.url}")
        box.host("revoke", grant["id"])
        box.fails(f"{FETCH} {granted.url}")

        for number, address in enumerate(("127.0.0.1", "::1")):
            box.ok(f"/usr/bin/python3 -u -m http.server -b {address} 0 > ~/{number}.log 2>&1 &")
            find_port = rf"sed -n 's/.* port \([0-9]*\) .*/\1/p' ~/{number}.log 2>/dev/null"
            port = eventually(lambda find_port=find_port: box.sh(find_port).text)
            url = box.grant("publish", port)["usage"].split()[0]
            assert person.call("curl", "-sS", f"{url}/README.md").stdout == "hello\n"


@pytest.mark.slow
def test_opencode_finishes_a_turn(person, tmp_path):
    with Model(tmp_path) as model:
        model.script(Shell("echo $ANTHROPIC_API_KEY > note.txt"), "All done.")
        person.environment |= model.environment | {"ANTHROPIC_API_KEY": "sk-ant-made-up"}
        person.environment["PATH"] += f":{AGENTS}"
        agent = person.mounted_agent("opencode") if "host-tools" in person.lacks else ["--", "opencode"]
        words = [*person.flags, *model.flags, "--name", "box", *agent, "run", "go"]
        assert "All done." in person.containment("run", *words, timeout=1100).stdout
    patch = person.containment("diff", "box").stdout
    assert model.keys == {"sk-ant-made-up"}
    assert "note.txt" in patch and "sk-ant-made-up" not in patch


@pytest.mark.slow
def test_a_detached_session_is_driven_from_outside_alone_and_ends_with_its_terminal_host(person):
    marker = odd_number()
    person.detach("box", *person.flags, "sh")
    folder = person.state / "sessions/box"
    person.containment("send", "box", f"echo precious > made; sync made; sleep {marker} & stty size")
    eventually(lambda: "40 120" in person.peek("box"))
    with Terminal(person, "attach", "box", size=(100, 30)) as terminal:
        terminal.wait_for("40 120")
        terminal.type("until stty size | grep '29 1.0'; do sleep 0.1; done\r")
        terminal.wait_for("29 100")
    assert person.wait("box") == "idle"

    reach = f"import os, socket; os.chdir({str(folder)!r}); "
    reach += "socket.socket(socket.AF_UNIX).connect('terminal.sock')"
    person.containment("exec", "box", "--", "/usr/bin/python3", "-c", reach, status=1)
    person.call("/usr/bin/python3", "-c", reach)
    assert person.inside("box", "containment send box typed", status=None).returncode
    assert "typed" not in person.peek("box")

    if "host-processes" not in person.lacks:
        eventually(lambda: processes_with(marker))
    os.kill(listener_of(folder / "terminal.sock"), signal.SIGKILL)
    eventually(lambda: person.states() == {"box": "kept"} and not processes_with(marker))
    assert "+precious" in person.containment("diff", "box").stdout
