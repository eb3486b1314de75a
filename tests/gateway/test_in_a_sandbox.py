"""Real clients in a real sandbox, through the real command line."""

import shlex
import shutil
import socket
import threading
from pathlib import Path

import pytest

from tests.support.gateway import KEY
from tests.support.person import eventually
from tests.support.servers import Reply

pytestmark = pytest.mark.both_users

FETCH = "fetch(process.argv[1]).then(async reply => console.log(reply.status, await reply.text()))"
WITHOUT_PROXY = "unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY all_proxy ALL_PROXY;"


@pytest.fixture
def person(person, authority):
    person.environment |= authority.environment
    person.environment["PATH"] += f":{Path(shutil.which('node')).parent}"
    return person


def verdicts(person):
    return {(entry["host"], entry["port"], entry["verdict"]) for entry in person.log("s", "connection")}


def test_curl_reaches_allowed_hosts_only_with_or_without_the_proxy(person, web, secure_web):
    tries = "curl -s http://a.test https://s.test http://b.test; curl -sf https://b.test || echo refused;"
    flags = *web.allow("a.test"), *secure_web.allow("s.test"), "--resolve", web.pin("b.test")
    lines = person.sh(tries + WITHOUT_PROXY + tries, "--name", "s", *flags).stdout.splitlines()
    assert lines[:4] == lines[4:] == ["hello", "hello", lines[2], "refused"]
    assert "containment request net b.test:80" in lines[2]
    assert web.accepted == 2
    allowed = {("a.test", 80, "allow"), ("s.test", 443, "allow")}
    assert verdicts(person) == allowed | {("b.test", 80, "deny"), ("b.test", 443, "deny")}


def test_nodes_fetch_works_and_is_logged(person, secure_web):
    script = f"{WITHOUT_PROXY} node -e '{FETCH}' https://a.test; node -e '{FETCH}' https://b.test"
    output = person.sh(script, "--name", "s", *secure_web.allow("a.test")).stdout
    assert "200 hello" in output and "403 containment: b.test:443 is not allowed" in output
    assert verdicts(person) == {("a.test", 443, "allow"), ("b.test", 443, "deny")}


def test_names_are_made_up_and_no_packet_leaves(person):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        port = listener.getsockname()[1]
        send = "bash", "-c", f"echo $0 >/dev/udp/127.0.0.1/{port}"
        script = "getent hosts secret.b.test; curl -s secret.b.test; " + shlex.join([*send, "inside"])
        assert person.sh(script).stdout.startswith("127.64.")
        person.call(*send, "outside")
        assert listener.recv(99) == b"outside\n"


def test_the_server_sees_the_key_the_sandbox_does_not_and_events_come_at_once(person, secure_web):
    arrived = threading.Semaphore(0)

    def events():
        for number in range(3):
            yield b"data: %d\n" % number
            assert arrived.acquire(timeout=60)

    secure_web.handle = lambda _: Reply.events(events())
    person.environment["ANTHROPIC_API_KEY"] = KEY
    script = (
        'curl -sN -H "x-api-key: $ANTHROPIC_API_KEY" --json {} https://api.anthropic.com/v1/messages;'
        'curl -s -H "x-api-key: theirs" https://api.anthropic.com/v1/messages; env; cat /proc/*/environ'
    )
    run = person.start("run", "--name", "s", *secure_web.allow("api.anthropic.com"), "--", "sh", "-c", script)
    for number in range(3):
        assert run.stdout.readline() == f"data: {number}\n"
        arrived.release()
    rest = "".join(run.communicate())
    assert "a credential of its own" in rest and "ANTHROPIC_API_KEY=" in rest
    assert [request.headers["x-api-key"] for request in secure_web.requests] == [KEY]
    assert KEY not in rest + str(person.log("s"))


def test_a_held_connection_goes_on_when_approved_and_is_cut_when_revoked(person, web):
    done = threading.Event()

    def endless():
        yield b"through\n"
        done.wait(120)

    web.handle = lambda _: Reply(endless())
    flags = "--name", "s", "--ask", "--resolve", web.pin("a.test")
    run = person.start("run", *flags, "--", "curl", "-sN", "http://a.test")
    (request,) = eventually(lambda: person.json("requests"))
    assert not web.accepted
    person.containment("approve", "s", request["id"], "--for", "5m", "--yes")
    assert run.stdout.readline() == "through\n"
    person.containment("revoke", "s", person.json("grants", "s")[0]["id"])
    assert run.wait(60) != 0
    done.set()
    assert any(entry["cut"] for entry in person.log("s", "traffic"))


def test_a_company_proxys_password_stays_outside(person, web):
    web.handle = lambda request: Reply(f"asked for {request.path}\n".encode())
    environment = {"HTTP_PROXY": f"http://me:hunter2@127.0.0.1:{web.port}"}
    script = "curl -s http://a.test:8081/; cat /proc/*/environ; env"
    output = person.sh(script, "--allow", "a.test:8081", env=environment).stdout
    assert output.startswith("asked for http://a.test:8081/\n") and "hunter2" not in output
    assert web.requests[0].headers["Proxy-Authorization"]
