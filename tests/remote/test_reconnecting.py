"""Whole sessions on another machine, whose link is cut."""

import threading

import pytest

from tests.support.cluster import give_cluster
from tests.support.person import eventually
from tests.support.servers import EchoServer, HttpServer, Reply
from tests.support.sshd import give_ssh_engine
from tests.support.terminal import Terminal

pytestmark = pytest.mark.heavy


@pytest.fixture
def far(person, request):
    give_ssh_engine(person, request)
    return person


def problem(person):
    return person.json("status", "far").get("disconnected", "")


def kinds(person, *wanted):
    return [entry["event"] for entry in person.log("far") if entry["event"] in wanted]


def test_the_person_sees_a_cut_and_what_they_type_meanwhile_arrives_once(far):
    far.detach(
        "far", *far.flags, "sh", "-c", 'stty -echo; echo ready; while read -r it; do echo "<$it>"; done'
    )
    with Terminal(far, "attach", "far") as terminal:
        terminal.wait_for("ready")
        far.link.cut()
        terminal.wait_for("RECONNECTING")
        terminal.type("one\r")
        eventually(lambda: "ssh" in problem(far).lower() and "The agent waits" in problem(far))
        assert "disconnected" in far.containment("ls").stdout
        assert "no connection" in far.inside("far", "true", status=125).stderr
        far.link.mend()
        terminal.wait_for_absence("RECONNECTING")
        terminal.type("two\r")
        terminal.wait_for("<two>")
    assert far.peek("far").split() == ["ready", "<one>", "<two>"]
    assert not problem(far)
    assert kinds(far, "disconnect", "reconnect")[-2:] == ["disconnect", "reconnect"]


def test_grants_are_decided_during_a_cut_and_one_that_expired_is_shut(far):
    with EchoServer(b"open\n") as old, EchoServer(b"open\n") as new:
        far.detach("far", *far.flags, "cat")
        connect = "bash -c 'head -1 </dev/tcp/127.0.0.1/%d' || echo shut"
        far.containment("grant", "far", "host-port", old.port, "--for", "10m")
        assert far.inside("far", connect % old.port).stdout == "open\n"
        far.link.cut()
        eventually(lambda: problem(far))
        far.containment("revoke", "far", far.json("grants", "far")[0]["id"])
        far.containment("grant", "far", "host-port", old.port, "--for", "1s")
        far.containment("grant", "far", "host-port", new.port, "--for", "10m")
        eventually(lambda: len(far.log("far", "grant-end")) == 2)
        far.link.mend()
        eventually(lambda: not problem(far))
        assert far.inside("far", f"{connect % old.port}; {connect % new.port}").stdout == "shut\nopen\n"


def test_run_on_a_terminal_says_why_it_stands_still(far):
    with Terminal(far, "run", *far.flags, "sh", "-c", "echo ready; read -r line") as terminal:
        terminal.wait_for("ready")
        far.link.cut()
        terminal.wait_for("The agent waits", "containment stop")
        far.link.mend()
        terminal.wait_for("The connection is back.")
        terminal.type("\r")
        assert terminal.wait_for_exit() == 0


def test_a_session_can_be_stopped_during_a_cut_and_resumed(far):
    far.detach("far", *far.flags, "sh", "-c", "echo saved >> notes; exec cat")
    eventually(lambda: "saved" in far.containment("diff", "far").stdout)
    far.link.cut()
    far.containment("stop", "far")
    assert far.states() == {"far": "kept"}
    far.link.mend()
    assert far.inside("far", "cat notes").stdout == "saved\n"


def test_a_download_and_the_last_output_outlast_a_silent_cut_on_a_cluster(person, request):
    give_cluster(person, request)
    has_begun, may_end = threading.Event(), threading.Event()

    def pieces():
        yield bytes(1 << 20)
        has_begun.set()
        may_end.wait(100)
        yield bytes(20 << 20)

    with HttpServer(lambda _: Reply(pieces())) as server:
        script = "curl -s http://files.test/ | wc -c; exit 7"
        run = person.start(
            "run", "--name", "far", *person.flags, *server.allow("files.test"), "sh", "-c", script
        )
        assert has_begun.wait(100)
        person.link.swallow()
        may_end.set()
        eventually(lambda: problem(person))
        person.link.mend()
        output, errors = run.communicate(timeout=100)
    assert (run.returncode, output) == (7, f"{21 << 20}\n"), errors


def test_a_container_that_is_killed_ends_the_session_with_the_way_to_resume(far):
    run = far.start("run", "--name", "far", *far.flags, "sh", "-c", "echo saved > notes; echo up; exec cat")
    assert run.stdout.readline() == "up\n"
    (name,) = (it for it in far.engine.containers() if not it.endswith("-helper"))
    far.engine.api.kill(name)
    assert run.wait(100) == 125
    assert "containment resume far" in run.stderr.read()
    (ending,) = far.log("far", "exit")
    assert (ending["status"], ending["reason"]) == (125, "lost") and "resume far" in ending["text"]
    assert "+saved" in far.containment("diff", "far").stdout
