"""`--detach`, `peek` and `send`, from a script that has no terminal."""

import os
import signal
import subprocess

import pytest

from containment.terminal.tokenizer import MAX_PASTE_BYTES
from tests.support.box import FETCH, Box
from tests.support.person import CONTAINMENT, eventually
from tests.support.servers import HttpServer


def shows(person, name, text):
    return eventually(lambda: text in (screen := person.peek(name)) and screen)


@pytest.mark.slow
def test_two_sessions_are_driven_stopped_and_resumed_twice(person):
    names = [person.containment("--detach", "sh").stdout.removesuffix("\n") for _ in range(2)]
    assert person.states() == dict.fromkeys(names, "running")
    for round in range(3):
        for name in names:
            person.containment("send", name, f"echo {name} >> made; echo $(cat made) $((40 + {round}))")
        for name, other in (names, names[::-1]):
            assert other not in shows(person, name, f"{name} " * (round + 1) + str(40 + round))
        person.containment("stop", names[0])
        ended = person.containment("peek", names[0])
        assert str(40 + round) in ended.stdout and "has ended" in ended.stderr
        assert "is not running" in person.containment("send", names[0], "x", status=125).stderr
        assert person.containment("resume", "--detach", names[0]).stdout == f"{names[0]}\n"
    assert "containment attach" in person.containment("resume", names[0], status=125).stderr


@pytest.mark.slow
def test_send_pastes_text_and_nothing_else(person, probe):
    person.containment("send", "probe", "plain é")
    probe.say("\x1b[?2004hbracketed")
    probe.wait_for("bracketed")
    person.containment("send", "pro", "-", input="\ufeffone\r\n\ttwo\nthree\n".encode())
    person.containment("send", "probe", "")
    for text, cause in (
        (b"a\x1b[201~\x03", "control character \\x1b"),
        (b"a" * (MAX_PASTE_BYTES + 1), "limit"),
    ):
        assert cause in person.containment("send", "probe", "-", input=text, status=125).stderr.decode()
    person.containment("send", "probe", "--", "-x")
    heard = "plain é\r\x1b[200~one\r\ttwo\rthree\x1b[201~\r\r\x1b[200~-x\x1b[201~\r".encode()
    eventually(lambda: probe.heard == heard)


def test_a_large_text_arrives_whole(person, probe):
    person.containment("send", "probe", "-", input="x" * 3_000_000)
    eventually(lambda: probe.heard == b"x" * 3_000_000 + b"\r")


def test_peek_prints_only_text(person, probe):
    probe.say("\x1b]2;title\x07\x1b[31mred \u202eturned 世界\x1b[5;3Hlast")
    screen = shows(person, "probe", "last")
    assert "red " in screen and "世界" in screen and screen.endswith("\n\n  last\n")
    assert not {"\x1b", "\u202e"} & set(screen)


@pytest.mark.slow
def test_a_request_that_nobody_sees_waits_and_send_cannot_answer_it(person):
    with HttpServer() as web:
        person.detach("box", "--resolve", web.pin("docs.test"), "sh")
        person.containment("send", "box", f"{FETCH} http://docs.test/")
        (request,) = eventually(lambda: person.json("requests", "box"))
        assert "control character" in person.containment("send", "box", "\x1ca2", status=125).stderr
        for text in ("2", "y", f"containment approve box {request['id']} --for 1h"):
            person.containment("send", "box", text)
        assert [each["id"] for each in person.json("requests", "box")] == [request["id"]]
        assert not web.requests and not person.log("box", "grant")

        person.containment("approve", "box", request["id"], "--for", "3s")
        eventually(lambda: web.requests)
        assert eventually(lambda: person.log("box", "grant-end"))[0]["reason"] == "expired"


def test_the_time_limit_holds_with_nobody_attached(person):
    person.detach("box", "--timeout", "1s", "sh")
    assert eventually(lambda: person.log("box", "exit"))[0]["reason"] == "timeout"


def test_a_start_that_fails_says_so_and_leaves_nothing(person):
    assert "no agent to start" in person.containment("--detach", status=125).stderr
    assert not person.containment("--detach", "no-such-agent", status=127).stdout
    assert not person.containment("--detach", "--from", "no-such-ref", "sh", status=125).stdout
    assert person.states() == {}


def test_a_command_that_ends_at_once_leaves_its_screen(person):
    person.detach("box", "--", "sh", "-c", "echo all done")
    eventually(lambda: person.states()["box"] != "running")
    shows(person, "box", "all done")


def test_a_session_of_run_has_no_terminal_to_share(person):
    Box(person)
    for words in (["peek", "box"], ["send", "box", "x"]):
        assert "resume --detach box" in person.containment(*words, status=125).stderr


def test_a_detached_session_keeps_nothing_of_its_callers(person):
    ours, theirs = os.pipe()
    words = [
        "sh",
        "-c",
        'trap "" HUP INT QUIT; exec "$@"',
        "sh",
        *CONTAINMENT,
        "--detach",
        "--name",
        "box",
        "sh",
    ]
    options = {"cwd": person.repository, "env": person.environment, "capture_output": True, "timeout": 60}
    subprocess.run(words, pass_fds=[theirs], check=True, **options)
    os.close(theirs)
    os.set_blocking(ours, False)
    assert os.read(ours, 1) == b""
    os.close(ours)
    person.containment("send", "box", "grep SigIgn /proc/self/status | sed 's/.*\\(.\\)/ignored:\\1/'")
    shows(person, "box", "ignored:0")


def test_run_honours_nohup(person):
    script = "trap 'echo got it' HUP; echo ready; read line; echo $line"
    words = ["nohup", *CONTAINMENT, "run", "--name", "box", "--", "sh", "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, cwd=person.repository, env=person.environment, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGHUP)
        assert person.states() == {"box": "running"}
        assert process.communicate("alive\n", 60)[0] == "alive\n"
    assert person.log("box", "exit")[0]["reason"] == "exited"
