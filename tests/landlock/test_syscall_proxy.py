"""What Landlock alone would let through."""

import contextlib
import json
import os
import select
import shlex
import signal
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from containment.inside.procfs import parent_of
from containment.policy.plan import REQUEST_PORT
from tests.landlock.machine import LANDLOCK, lock_down
from tests.support.box import FETCH, Box, odd_number, processes_with
from tests.support.person import eventually
from tests.support.servers import HttpServer

pytestmark = pytest.mark.both_users


@pytest.fixture
def canaries(person, tmp_path_factory):
    """Files, servers, a process and a terminal of the host."""
    folder, lent = tmp_path_factory.mktemp("out"), tmp_path_factory.mktemp("lent")
    abstract = f"\0canary-{odd_number()}"
    with contextlib.ExitStack() as stack:
        for place in (folder, lent):
            (place / "file").write_text("content")
        for address in (f"{folder}/s", f"{lent}/s", abstract):
            stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind(f"{folder}/d")
        everywhere = stack.enter_context(socket.create_server(("0.0.0.0", 0), reuse_port=True))
        local = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        bystander = stack.enter_context(subprocess.Popen(["sleep", "900"], start_new_session=True))
        stack.callback(bystander.kill)
        for descriptor in (terminal := os.openpty()):
            stack.callback(os.close, descriptor)
        yield {
            "folder": str(folder),
            "lent": str(lent),
            "abstract": abstract,
            "port": everywhere.getsockname()[1],
            "local_port": local.getsockname()[1],
            "pid": bystander.pid,
            "terminal": os.ttyname(terminal[1]),
        }


@pytest.mark.parametrize("version", [None, 3], ids=["this kernel", "the oldest Landlock"])
def test_the_host_is_out_of_reach_and_the_same_calls_work_inside(person, canaries, version):
    lock_down(person, version=version)
    person.write({"attempts.py": Path(__file__).with_name("attempts.py").read_text()})
    box = Box(person, *LANDLOCK, "--mount", canaries["lent"])

    def command(group, rounds=100):
        return ["/usr/bin/python3", "-I", "attempts.py", group, json.dumps(canaries | {"rounds": rounds})]

    working = json.loads(box.ok(shlex.join(command("WORKING"))))
    assert {name: result for name, result in working.items() if result != "worked"} == {}
    refused = json.loads(box.ok(shlex.join(command("REFUSED"))))
    assert [name for name, result in refused.items() if result == "worked"] == []
    controls = json.loads(person.call(*command("REFUSED", 10_000), env={"TMPDIR": canaries["folder"]}).stdout)
    assert controls == dict.fromkeys(refused, "worked")


@pytest.mark.slow
def test_the_gateway_has_no_port_that_the_host_or_another_session_could_use(person):
    with HttpServer() as server:
        box, other = Box(person, *LANDLOCK, *server.allow("a.test")), Box(person, *LANDLOCK, name="other")
        assert box.ok(f"{FETCH} http://a.test/") == "hello"
        other.fails(f"{FETCH} -f http://a.test/")
        # The tests' network is their own, so these addresses lead to nothing of the machine's.
        proxy = urlsplit(box.ok("echo $http_proxy"))
        for address in (proxy.hostname, *box.ok("echo $no_proxy").split(",")[-2:]):
            for port in (proxy.port, REQUEST_PORT):
                with pytest.raises(ConnectionRefusedError):
                    socket.create_connection((address, port))
        assert len(server.requests) == 1

    own = box.ok("/usr/bin/python3 -u -m http.server -b 127.0.0.1 0 > ~/log 2>&1 & echo $!")
    url = eventually(lambda: box.sh("grep -o 'http://[0-9.:]*' ~/log 2>/dev/null").text)
    assert box.ok(f"{FETCH} {url}/README.md") == "hello"
    other.fails(f"{FETCH} --noproxy '*' {url}/README.md")

    tables = Path("/proc/net/tcp").read_text() + Path("/proc/net/tcp6").read_text()
    listening = {f"socket:[{row[9]}]" for row in map(str.split, tables.splitlines()) if row[3] == "0A"}
    assert listening & descriptors_of(own)
    assert not listening & descriptors_of(box.supervisor())


@pytest.mark.slow
def test_publishing_a_port_never_leads_to_a_server_of_the_host(person):
    with socket.create_server(("0.0.0.0", 0)) as server:
        box = Box(person, *LANDLOCK)
        url = box.grant("publish", server.getsockname()[1])["usage"].split()[0]
        assert person.call("curl", "--max-time", "30", url, status=None).returncode
        assert not select.select([server], [], [], 0)[0]


@pytest.mark.slow
@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_port_has_a_grant_or_a_server_inside_and_never_both(person, address):
    with HttpServer() as server:
        box = Box(person, *LANDLOCK)
        serve = f"/usr/bin/python3 -u -m http.server -b {address} {server.port}"
        grant = box.grant("host-port", server.port)
        assert "in use" in box.fails(f"timeout 60 {serve}")
        box.host("revoke", grant["id"])

        box.ok(f"echo mine > own; {serve} >/dev/null 2>&1 &")
        eventually(lambda: box.sh(f"{FETCH} {server.url}/own").text == "mine")
        assert (
            "in use inside" in box.host("grant", "host-port", server.port, "--for", "5m", status=125).stderr
        )
        assert not server.requests


RINGING = """
import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, {})
signal.set_wakeup_fd(os.open("signals", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK))
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
try:
    os.chmod("README.md", 0o600)
finally:
    signal.setitimer(signal.ITIMER_REAL, 0)
"""


def test_a_signal_interrupts_a_call_that_waits_for_the_proxy_unless_it_restarts_calls(person):
    box, signals = Box(person, *LANDLOCK), person.state / "sessions/box/workspace/tree/signals"
    proxy = parent_of(parent_of(int(box.ok("echo $PPID"))))
    os.kill(proxy, signal.SIGSTOP)
    try:
        eventually(lambda: "T (stopped)" in Path(f"/proc/{proxy}/status").read_text())
        assert "InterruptedError" in box.python(RINGING.format(True)).text
        signals.unlink()
        box.send(f"/usr/bin/python3 -c {shlex.quote(RINGING.format(False))}")
        eventually(lambda: signals.exists() and signals.stat().st_size > 2)
    finally:
        os.kill(proxy, signal.SIGCONT)
    assert box.receive().status == 0


STOPS = """
import ctypes, fcntl, os, signal, subprocess, sys
def by_thread(pid):
    if ctypes.CDLL(None).tgkill(pid, pid, signal.SIGSTOP):
        raise OSError
def works(stop, pid):
    try:
        return stop(pid) is None
    except OSError:
        return False
init, other = int(sys.argv[1]), subprocess.Popen(["sleep", "900"], process_group=0)
for stop in (
    lambda pid: os.kill(pid, signal.SIGSTOP),
    lambda pid: os.killpg(os.getpgid(pid), signal.SIGSTOP),
    by_thread,
):
    assert works(stop, other.pid) and not works(stop, init)
other.kill()
assert not works(lambda pid: signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGSTOP), init)
assert not works(lambda pid: fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGSTOP) or None, init)
"""


def test_a_command_cannot_stop_init_which_the_supervisor_waits_for(person):
    person.sh(f"/usr/bin/python3 -c {shlex.quote(STOPS)} $PPID", *LANDLOCK, timeout=60)


def descriptors_of(pid):
    found = set()
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            found.add(os.readlink(path))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["init", "proxy"])
def test_nothing_outlives_a_killed_init_or_proxy(person, victim):
    box, marker = Box(person, *LANDLOCK), odd_number()
    box.ok(f"(setsid sleep {marker} >/dev/null 2>&1 &); echo precious > work")
    (daemon,) = eventually(lambda: processes_with(marker))
    init = parent_of(daemon)
    proxy = parent_of(init)
    box.fails(f"kill -9 {proxy}")
    for pid in (init, proxy):
        box.fails(f": < /proc/{pid}/mem")

    if victim == "init":
        box.send(f"kill -9 {init}")
    else:
        os.kill(init, signal.SIGSTOP)  # so that it cannot help
        os.kill(proxy, signal.SIGKILL)
    assert box.process.wait() == 128 + signal.SIGKILL
    eventually(lambda: not processes_with(marker))
    assert "+precious" in box.host("diff").stdout


HOP = """
import fcntl, os, time
fcntl.flock(lock := open(os.path.expanduser("~/lock"), "w"), fcntl.LOCK_EX)
for _ in range(1500):
    if os.fork():
        os._exit(0)
    os.setsid()
time.sleep(60)
"""


def test_a_process_that_keeps_changing_its_number_is_ended_too(person):
    def is_held():
        return person.call(
            "flock", "-n", person.state / "sessions/box/home/lock", "true", status=None
        ).returncode

    box = Box(person, *LANDLOCK)
    box.ok(f"echo kept > work; /usr/bin/python3 -S -c {shlex.quote(HOP)}")
    assert is_held()
    box.finish()
    assert not is_held()


@pytest.mark.slow
def test_what_is_left_when_every_keeper_is_killed_stays_confined(person):
    with HttpServer() as server:
        box = Box(person, *LANDLOCK, *server.allow("a.test"))
        assert box.ok(f"{FETCH} http://a.test/") == "hello"
        tries = (
            f"{FETCH} http://a.test/; {FETCH} --noproxy '*' {server.url}; cat {person.repository}/README.md"
        )
        wait = "trap '' HUP; for _ in $(seq 600); do test -e ~/go || sleep 0.1; done"
        left = int(box.ok(f"({wait}; {tries}; echo done) > ~/said 2>/dev/null </dev/null & echo $!"))
        keepers = [box.supervisor(), parent_of(parent_of(left)), parent_of(left)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for keeper in keepers:
                os.kill(keeper, number)
        eventually(lambda: person.json("status", "box")["state"] == "kept")
        home = person.state / "sessions/box/home"
        (home / "go").touch()
        assert eventually((home / "said").read_text) == "done\n"
        assert len(server.requests) == 1
