"""Asking and deciding, whatever the kind."""

import json
import sys
from pathlib import Path

import pytest

from containment.sandbox.processes import short_command
from containment.session.handle import Session
from containment.session.hatches.registry import MAX_WAITING_PER_KIND
from tests.support.box import FETCH, Box
from tests.support.person import PROJECT, eventually
from tests.support.servers import HttpServer


@pytest.mark.parametrize(
    ("cmdline", "shown"),
    [
        ("curl\0-s\0a.test\0", "curl -s a.test"),
        ("/bin/bash\0-c\0source /a.sh || true && eval 'make '\"'a b'\" < /dev/null && pwd\0", "make 'a b'"),
        ("sh\0-c\0source a && eval 'never ends", "sh -c source a && eval 'never ends"),
        ("sh\0-c\0make && eval true\0", "sh -c make && eval true"),
    ],
)
def test_a_request_names_the_command_and_not_the_agents_shell_around_it(cmdline, shown):
    assert short_command(cmdline) == shown


def test_a_request_outlives_its_client_and_duplicates_fold(person):
    with HttpServer() as server:
        box = Box(person, "--ask", "--resolve", server.pin("docs.test"))
        box.send("mkfifo /tmp/go; curl -s http://docs.test/ & read _ < /tmp/go; kill $!")
        request = box.request()
        box.host("exec", "--", "sh", "-c", "echo > /tmp/go")
        box.receive()
        box.send("containment request net DOCS.test.:80 --for 15m --reason 'the \033[2J[b]docs'")
        folded = eventually(lambda: box.request()["count"] == 2 and box.request())
        assert folded["id"] == request["id"] and folded["process"].startswith("curl")
        assert "1 request waiting" in person.containment("ls").stdout
        assert "in the agent's words: the \\x1b[2J[b]docs" in person.containment("requests").stdout

        box.host("approve", request["id"], "--for", "1m")
        assert "granted: net docs.test:80" in box.receive().text
        assert box.ok(f"{FETCH} http://docs.test/") == "hello"
        box.ok("containment request net docs.test:80")
        assert "containment approve box r" in box.finish()


def test_once_is_one_connection_and_a_denial_can_carry_a_note_and_last(person):
    with HttpServer() as server:
        box, fetch = (
            Box(person, "--ask", "--resolve", server.pin("docs.test")),
            f"{FETCH} -i http://docs.test/",
        )
        box.send(fetch)
        box.host("approve", box.request()["id"], "--for", "once")
        assert "hello" in box.receive().text

        box.send(fetch)
        box.host("deny", box.request()["id"], "--note", "use the copy in docs/", "--session")
        for refusal in (box.receive().text, box.ok(fetch)):
            assert "403" in refusal and "use the copy in docs/" in refusal
        assert len(server.requests) == 1


def test_always_allow_writes_a_rule_and_lets_the_held_connection_go_on(person):
    with HttpServer() as server:
        pin = ("--resolve", server.pin("docs.test"))
        box = Box(person, "--ask", *pin)
        box.send(f"{FETCH} http://docs.test/")
        box.host("approve", box.request()["id"], "--always")
        assert box.receive().text == "hello"
        assert person.sh(f"{FETCH} http://docs.test/", *pin).stdout == "hello\n"

        box.send("containment request net bare.test")
        box.host("approve", box.request()["id"], "--always")
        assert box.receive().status == 0


def test_a_grant_that_lifts_a_limit_on_methods_says_so(person):
    rule = '{host = "files.test", methods = ["GET"]}'
    person.write({"config.toml": f"network.allow = [{rule}]\n"}, under=person.config)
    box = Box(person)
    box.send("containment request net '*.other.test' & containment request net files.test")
    details = eventually(lambda: len(waiting := person.json("requests")) == 2 and waiting)
    assert [each["target"] for each in details if "uploads" in each["detail"]] == ["files.test"]


def test_a_flood_cannot_bury_the_list_or_fill_the_journal(person):
    box = Box(person, "--ask")
    flood = """
import json, socket
for number in range(300):
    s = socket.create_connection(("127.0.0.1", 3129))
    request = {"kind": "net", "target": f"h{number}.test", "reason": "x" * 9000}
    s.sendall(json.dumps({"v": 1, "method": "ask", "params": request}).encode() + b"\\n")
    print(s.recv(999).decode().strip())
    s.close()
"""
    answers = box.python(flood).text
    assert "waiting already" in answers and "requests a second" in answers
    assert len(person.json("requests", "box")) == MAX_WAITING_PER_KIND
    assert (person.state / "sessions/box/journal.jsonl").stat().st_size < 20_000
    box.send("until containment request publish 8000; do sleep 0.3; done")
    eventually(lambda: any(request["kind"] == "publish" for request in person.json("requests", "box")))


def test_the_request_listener_survives_nonsense_and_cannot_approve(person):
    def message(method, **params):
        return json.dumps({"v": 1, "method": method, "params": params}).encode()

    box = Box(person)
    lines = [b"\xff", b"[]", b"{}", message("ask", kind=["net"], target=5), b"[" * 30000, b"x" * 99999]
    lines += [message("ask", kind="path", target=name) for name in ("\0", "/\ud800", "/" + "x" * 999)]
    grant = {"kind": "open-net", "target": "", "seconds": 5, "by": "me", "once": False, "confirmed": True}
    lines += [message("grant", **grant), json.dumps({"method": "grant", "params": grant}).encode()]
    for line in lines:
        box.ok(f"echo {line.hex()[:70000]} >> lines")
    send = """
import socket
for line in open("lines"):
    s = socket.create_connection(("127.0.0.1", 3129))
    try:
        s.sendall(bytes.fromhex(line) + b"\\n")
        print(s.recv(999))
    except ConnectionError:
        pass
"""
    assert "granted" not in box.python(send).text
    assert person.json("grants", "box") == []
    assert not (person.state / "sessions/box/faults.log").exists()
    assert "is no kind of grant" in box.fails("containment request nonsense")


@pytest.mark.slow
def test_what_is_never_granted_and_what_needs_a_second_yes(as_person):
    person = as_person
    person.write(
        {
            ".ssh/id": "",
            "work/.keep": "",
            "shared/run.sh": "",
            "once/run.sh": "",
            "other/app/.env": "",
            ".bashrc": "",
        },
        under=person.home,
    )
    (person.home / "work/state").symlink_to(person.state)
    box = Box(person, "--mount", person.home / "shared:rw", "--deny", "denied.test")
    never = [
        ("path", person.home),
        ("path", person.home / "work/state/sessions"),
        ("path", f"{person.repository}/.git:rw"),
        ("path", f"{PROJECT}/containment/inside:rw"),
        ("path", f"{Path(sys.prefix)}:rw"),
        ("path", "/proc/self"),
        ("path", "/missing"),
        ("net", "denied.test"),
        ("credential", "nothing"),
        ("command", "sh", "../shared/run.sh"),
        ("command", "sh", "-c", f"cd {person.home}/work/state/sessions/box; true"),
        ("command", "make", f"-C{person.home}/shared"),
        ("command", "containment", "approve", "box", "r1"),
        ("command", "sh", "-c", "cd; containment approve box r1"),
        ("command", "python3", "-mcontainment", "approve", "box", "r1"),
        ("command", "sh", "../once/run.sh"),
        ("publish", "3128"),
    ]
    box.host("revoke", box.grant("path", person.home / "once:rw")["id"])
    for words in never:
        box.host("grant", *words, "--yes", status=125)
    assert person.json("grants", "box") == []

    session = Session("box")
    for kind, target in (("path", "~/.ssh"), ("path", "~/.ssh/id"), ("net", "10.0.0.1"), ("command", "true")):
        assert session.preview(kind, target)["warnings"]
    for target in (".", ".git/config", "~/other", "~/.bashrc:rw"):
        assert session.preview("path", target)["warnings"]
    assert not session.preview("path", "~/.bashrc")["warnings"]
    for kind, target in (("path", "~/work:rw"), ("net", "аpple.com")):
        assert not session.preview(kind, target)["warnings"]
    assert session.preview("net", "аpple.com")["target"] == "xn--pple-43d.com"


def test_the_agent_cannot_learn_which_host_files_exist(person):
    box = Box(person)
    box.send("containment request path ~/missing")
    request = box.request()
    assert "cannot be opened" in request["detail"]
    box.host("approve", request["id"], status=125)
    box.host("deny", request["id"])
    assert "The person said no" in box.receive().text


def test_launch_grants_open_at_once_and_no_grant_survives_a_resume(person):
    with HttpServer() as daily, HttpServer() as flagged:
        settings = f'[repository."{person.repository}"]\nhatches.grants = ["host-port={daily.port}"]\n'
        person.write({"config.toml": settings}, under=person.config)
        script = f"touch made; {FETCH} {daily.url}; {FETCH} {flagged.url}; true"
        first = person.sh(script, "--name", "box", "--grant", f"host-port={flagged.port}@1h")
        assert first.stdout == "hello\nhello\n"
        assert person.containment("resume", "box").stdout == "hello\n"
        assert (len(daily.requests), len(flagged.requests)) == (2, 1)
    ids = [grant["id"] for grant in person.log("box", "grant")]
    assert len(ids) == len(set(ids)) == len(person.log("box", "grant-end")) == 3


def test_a_level_limits_the_kinds(person):
    refused = person.sh("containment request net a.test", "--level", "hardened", status=1)
    assert "allows no net grant" in refused.stderr
    person.sh("true", "--level", "hardened", "--grant", "open-net", status=125)


def test_freezing_pauses_everything_and_revokes_every_grant(as_person):
    person = as_person
    person.write({"beat/.keep": ""}, under=person.home)
    beats, session = person.home / "beat/count", Session("box")
    box = Box(person, "--mount", person.home / "beat:rw")
    box.grant("open-net")
    box.ok(f"setsid sh -c 'while echo >> {beats}; do sleep 0.01; done' >/dev/null 2>&1 &")
    eventually(beats.exists)

    session.freeze(by="test")
    size = beats.stat().st_size
    assert person.json("status", "box")["frozen"] and person.json("grants", "box") == []
    assert beats.stat().st_size == size
    session.thaw(by="test")
    eventually(lambda: beats.stat().st_size > size)

    session.freeze(by="test")
    box.host("stop")
    assert box.process.wait() == 137


def test_a_new_request_runs_the_notify_command(person):
    told = person.home / "told"
    command = json.dumps(["sh", "-c", f'echo "$CONTAINMENT_KIND $CONTAINMENT_TARGET" > {told}'])
    person.write({"config.toml": f"hatches.notify = {command}\n"}, under=person.config)
    Box(person).send("containment request net a.test")
    eventually(lambda: told.exists() and told.read_text() == "net a.test\n")
