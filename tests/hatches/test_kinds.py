"""Each kind on a real sandbox: refused before, working during, dead after."""

import shlex
import socket
import threading

import pytest

from tests.support.box import FETCH, Box, odd_number, processes_with
from tests.support.person import eventually
from tests.support.servers import Authority, EchoServer, HttpServer

pytestmark = pytest.mark.both_users

# Holds a connection open, and says when it was made and when it ended.
HOLD = """
import socket, sys
s = socket.socket(socket.AF_UNIX if sys.argv[1][0] == "/" else socket.AF_INET)
s.connect(sys.argv[1] if sys.argv[1][0] == "/" else (sys.argv[1], int(sys.argv[2])))
s.sendall(b"ping")
print(s.recv(4).decode(), flush=True)
try:
    s.recv(1)
finally:
    print("ended", flush=True)
"""
JOB = """
import os, sys
open("ran", "a").write("x")
print(os.getcwd(), sys.argv[1:], os.environ, [sys.stdin.read()])
sys.exit(3)
"""


def holding(address):
    return f"/usr/bin/python3 -c {shlex.quote(HOLD)} {address}"


def until_there(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def lives_until_the_deadline(box, grant_words, use):
    """`use(grant)` starts something that outlasts the grant. On a slow machine it gets longer."""
    for seconds in (2, 6, 20):
        grant = box.person.containment("grant", box.name, *grant_words, "--for", f"{seconds}s", "--yes")
        heard = use(grant.stdout.splitlines()[1])
        box.wait_for_end_of({"id": grant.stdout.partition(":")[0]})
        if "ping" in heard:
            return heard
    raise AssertionError(f"it never worked: {heard}")


@pytest.mark.slow
def test_net_reaches_any_port_of_a_domain_and_ssh_too(person):
    with EchoServer() as server:
        box = Box(person, "--resolve", server.pin("db.corp.test"), "--resolve", server.pin("other.test"))
        assert "ping" not in box.sh(holding("db.corp.test 22")).text
        for target, port in (("*.corp.test", 22), ("db.corp.test:5432", 5432)):

            def use(usage, port=port):
                assert "ping" not in box.sh(holding("other.test 22")).text
                return box.sh(holding(f"db.corp.test {port}")).text

            assert "ended" in lives_until_the_deadline(box, ["net", target], use)
            assert "ping" not in box.sh(holding(f"db.corp.test {port}")).text


@pytest.mark.slow
def test_open_net_reaches_every_public_host_but_no_denied_or_private_one(person):
    with EchoServer() as server, HttpServer() as web:
        pins = [word for host in ("any.test", "denied.test") for word in ("--resolve", server.pin(host))]
        box = Box(person, *pins, "--deny", "denied.test:22")
        assert "ping" not in box.sh(holding("any.test 22")).text

        def use(usage):
            assert "ping" not in box.sh(holding("denied.test 22")).text
            box.fails(f"{FETCH} -f --noproxy '' {web.url}")
            return box.sh(holding("any.test 22")).text

        assert "ended" in lives_until_the_deadline(box, ["open-net"], use)
        assert "ping" not in box.sh(holding("any.test 22")).text
    assert any(
        entry.get("grant") and entry["host"] == "any.test" for entry in person.log("box", "connection")
    )


@pytest.mark.slow
def test_host_port(person):
    with EchoServer() as server:
        box, hold = Box(person), holding(f"localhost {server.port}")
        box.fails(hold)
        assert "ended" in lives_until_the_deadline(
            box, ["host-port", server.port], lambda _: box.sh(hold).text
        )
        assert "refused" in box.fails(hold)
        eventually(lambda: server.open == 0)


@pytest.mark.slow
def test_publish_finds_an_ipv6_server_and_another_port_if_that_one_is_taken(person):
    with EchoServer(greeting=b"host") as taken:
        serve = f"""
import socket
server = socket.create_server(("::1", {taken.port}), family=socket.AF_INET6)
open("/tmp/up", "w")
held = []
while held.append(server.accept()[0]) is None:
    held[-1].sendall(held[-1].recv(4))
"""
        box, ports = Box(person), []
        box.ok(f"/usr/bin/python3 -c {shlex.quote(serve)} >/dev/null 2>&1 & {until_there('/tmp/up')}")

        def use(usage):
            ports.append(int(usage.split()[0].rpartition(":")[2]))
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.2", ports[-1]))
            return person.call("sh", "-c", holding(f"127.0.0.1 {ports[-1]}"), status=None).stdout

        assert "ended" in lives_until_the_deadline(box, ["publish", taken.port], use)
        assert taken.port not in ports
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", ports[-1]))


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    "holder",
    [
        "exec 3>>{}/log; echo ping; while echo more >&3; do sleep 0.02; done",
        "cd {} && echo ping && while echo more >> log; do sleep 0.02; done",
        """/usr/bin/python3 -uc 'import ctypes, os, time
f = os.open("{}/log", os.O_RDWR); ctypes.CDLL(None).mmap(None, 1, 3, 1, f, 0); os.close(f)
print("ping"); time.sleep(150)'""",
    ],
    ids=["open file", "working directory", "mapping"],
)
def test_a_path_is_gone_also_for_a_process_that_held_it(person, holder):
    person.write({"data/log": "start\n"}, under=person.home)
    box, places = Box(person), []

    def use(place):
        places.append(place)
        return box.sh(holder.format(place)).text

    box.fails(f"cat {person.home}/data/log")
    lives_until_the_deadline(box, ["path", f"{person.home}/data:rw"], use)
    box.fails(f"ls {places[-1]}")
    assert box.ok("ls /grants") == "sockets"


def test_a_holder_that_hides_costs_the_whole_sandbox(person):
    person.write({"data/log": "start\n"}, under=person.home)
    box, marker = Box(person), odd_number()
    grant = box.grant("path", f"{person.home}/data:rw")
    hide = f"""
import os, socket, time
a, b = socket.socketpair()
socket.send_fds(a, [b"x"], [f := os.open("{grant["usage"]}/log", os.O_RDWR)])
os.close(f); open("/tmp/hidden", "w"); time.sleep(150)
"""
    box.ok(f"/usr/bin/python3 -c {shlex.quote(hide)} {marker} & {until_there('/tmp/hidden')}")
    box.host("revoke", grant["id"])
    assert not processes_with(marker)
    assert box.process.wait() == 137


def test_a_path_is_read_only_unless_asked_and_is_the_one_that_was_shown(person):
    person.write({"notes.txt": "shown", "secret": "canary"}, under=person.home)
    (person.home / "alias").symlink_to("notes.txt")
    box = Box(person)
    box.send(
        "place=$(containment request path ~/alias 2>/dev/null) && cat $place && ! echo x 2>/dev/null > $place"
    )
    request = box.request()
    assert request["target"] == str(person.home / "notes.txt")
    (person.home / "notes.txt").rename(person.home / "moved.txt")
    (person.home / "notes.txt").symlink_to("secret")
    box.host("approve", request["id"], "--for", "5m")
    said = box.receive()
    assert said.status == 0 and said.text.startswith("shown")


@pytest.mark.slow
def test_a_socket_needs_a_second_yes_and_is_cut(person):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(place := str(person.root / "s"))
        server.listen()
        held = []

        def echo():
            held.append(server.accept()[0])
            held[-1].sendall(held[-1].recv(4))

        def use(inside):
            threading.Thread(target=echo, daemon=True).start()
            return box.sh(holding(inside)).text

        box = Box(person)
        assert "is a socket" in box.host("grant", "path", place, status=125).stderr
        assert "ended" in lives_until_the_deadline(box, ["path", place], use)


@pytest.mark.slow
def test_credential(person, tmp_path):
    authority = Authority(tmp_path)
    person.environment |= authority.environment | {"GH_TOKEN": "ghp_made_up"}
    with HttpServer(tls=authority) as server:
        box = Box(person, "--resolve", server.pin("api.github.com"))
        fetch = f'{FETCH} -f -H "Authorization: Bearer $GH_TOKEN" https://api.github.com/user'
        assert "ghp_made_up" not in box.ok("env")
        box.fails(fetch)
        assert not server.requests
        lives_until_the_deadline(
            box, ["credential", "github"], lambda _: box.sh(f"{fetch} && echo ping").text
        )
        box.fails(fetch)
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer ghp_made_up"]


def test_a_command_runs_once_on_the_host_with_no_shell_and_little_environment(person):
    person.environment["HOST_ONLY"] = "canary"
    person.write({"job.py": JOB})
    box = Box(person)
    ask = "containment request command python3 job.py '$HOME; x' -d --reason 'to test'"
    box.ok("echo 'print(1)' > job.py")
    box.send(ask)
    request = box.request()
    assert (request["target"], request["reason"]) == ("python3 job.py '$HOME; x' -d", "to test")
    box.host("approve", request["id"], "--for", "5m", status=125)
    assert not (person.repository / "ran").exists()
    box.host("approve", request["id"], "--for", "5m", "--yes")
    said = box.receive()
    assert said.status == 3 and f"{person.repository} ['$HOME; x', '-d']" in said.text
    assert "PATH" in said.text and "canary" not in said.text and "['']" in said.text

    box.send(ask)
    box.host("deny", box.request()["id"])
    assert box.receive().status == 1
    assert (person.repository / "ran").read_text() == "x"


@pytest.mark.slow
def test_a_command_is_ended_with_all_it_started(person):
    marker = odd_number()
    person.commit({"job.sh": f"(setsid sleep {marker} &); echo ping; sleep {marker}"})
    box = Box(person)

    def use(_):
        said = box.sh("timeout 25 containment request command sh job.sh")
        return said.text

    assert "the grant ended" in lives_until_the_deadline(box, ["command", "sh", "job.sh"], use)
    assert not processes_with(marker)

    box.host("grant", "command", "sh", "job.sh", "--yes")
    box.send("containment request command sh job.sh")
    eventually(lambda: len(processes_with(marker)) == 2)
    box.process.kill()
    eventually(lambda: not processes_with(marker))
