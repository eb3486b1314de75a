"""Real TUIs that come and go on a real session."""

import signal

import pytest

from tests.support.box import FETCH
from tests.support.person import eventually
from tests.support.servers import HttpServer
from tests.support.terminal import Terminal

SIZE = 100, 30  # too narrow for panels
MODES = "\x1b[?1h\x1b[?2004h\x1b[?1000h\x1b[?1006h\x1b[>4;2m\x1b[6 q\x1b]2;a title\x07"


def pane(terminal):
    return terminal.rows[:-1], terminal.cursor


def is_attached(person, name):
    return person.json("status", name)["attached"]


def hang_up(terminal):
    terminal.hang_up()


def kill(terminal):
    terminal.process.kill(signal.SIGKILL)


def detach(terminal):
    terminal.command("D")
    assert terminal.wait_for_exit() == 0 and terminal.is_restored
    assert "containment attach box" in terminal.screen


@pytest.mark.slow
@pytest.mark.parametrize("leave", [hang_up, kill, detach])
def test_a_session_outlives_the_terminal_that_started_it_and_the_next(person, leave):
    for round, words in enumerate((["--name", "box", "sh"], ["attach", "box"])):
        with Terminal(person, *words, size=SIZE) as terminal:
            terminal.wait_for("box")
            terminal.type(f"kept=${{kept}}{round}; echo round $((40 + {round}))\r")
            terminal.wait_for("round 40", f"round {40 + round}")
            eventually(lambda: is_attached(person, "box"))
            leave(terminal)
            eventually(lambda: not is_attached(person, "box"))
    with Terminal(person, "attach", "bo") as terminal:
        terminal.wait_for("round 40", "round 41")
        terminal.type("exit 1$kept\r")
        assert terminal.wait_for_exit() == 101
    assert len(person.log("box", "start")) == 1


@pytest.mark.slow
def test_screen_scrollback_and_modes_come_back(person, probe):
    lines = "".join(f"\x1b[3{number % 7 + 1}mline {number} 世界\x1b[m\r\n" for number in range(500))
    with Terminal(person, "attach", "probe", size=SIZE) as terminal:
        terminal.wait_for("ready")
        probe.say(f"{lines}{MODES}\x1b[44m last")
        terminal.wait_until(lambda: " last" in terminal.screen and terminal.cursor.visible)
        before = pane(terminal)

    with Terminal(person, "attach", "probe", size=SIZE) as terminal:
        terminal.wait_until(lambda: pane(terminal) == before, "the same screen")
        terminal.wait_until(lambda: b"\x1b[>4;2m" in terminal.output and b"a title" in terminal.output)
        terminal.paste("pasted")
        terminal.type("\x1b[<0;3;4M\x1b[<0;3;4m")
        eventually(lambda: probe.heard == b"\x1b[200~pasted\x1b[201~\x1b[<0;3;4M\x1b[<0;3;4m")
        terminal.command("[\x1b[H")
        terminal.wait_for("ready", "line 0 ")


@pytest.mark.slow
def test_two_terminals_share_a_session_and_a_suspended_one_holds_nothing_up(person):
    person.detach("box", "sh")
    with (
        Terminal(person, "attach", "box", size=SIZE) as large,
        Terminal(person, "attach", "box", size=(60, 15)) as small,
    ):
        for terminal, size in ((large, "29 100"), (small, "14 60"), (large, "29 100")):
            large.wait_for("box")
            small.wait_for("box")
            terminal.type(
                f"clear; until [ \"$(stty size)\" = '{size}' ]; do sleep 0.1; done; echo is $(stty size)\r"
            )
            large.wait_for(f"is {size}")
            small.wait_for(f"is {size}")

        small.process.kill(signal.SIGSTOP)
        large.type("seq 1000000; echo over $((6 * 7))\r")
        large.wait_for("over 42")
        small.process.kill(signal.SIGCONT)
        small.wait_for("over 42")
        large.type("exit 3\r")
        assert (large.wait_for_exit(), small.wait_for_exit()) == (3, 3)


@pytest.mark.slow
def test_a_request_from_while_nobody_looked_is_there_to_answer(person):
    with HttpServer() as web:
        person.detach("box", "--resolve", web.pin("docs.test"), "sh")
        person.containment("send", "box", f"{FETCH} http://docs.test/")
        eventually(lambda: person.json("requests", "box"))
        with Terminal(person, "attach", "box") as terminal:
            terminal.approve("docs.test")
            terminal.wait_for("hello")


def test_keys_never_overtake_a_paste_and_a_killed_terminal_leaves_no_half_of_one(person, probe):
    probe.say("\x1b[?2004hbracketed")
    with Terminal(person, "attach", "probe") as terminal:
        terminal.wait_for("bracketed")
        terminal.type(f"a\x1b[200~{'x' * 500_000}\x1b[201~b")
        eventually(lambda: probe.heard.endswith(b"~b"))
        terminal.type("c")
        whole = b"a\x1b[200~" + b"x" * 500_000 + b"\x1b[201~bc"
        eventually(lambda: probe.heard == whole)
        terminal.paste("y" * 5_000_000)
        eventually(lambda: b"y" in probe.heard)
    eventually(lambda: probe.heard == whole + b"\x1b[200~" + b"y" * 5_000_000 + b"\x1b[201~")
