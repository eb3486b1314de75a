"""Several sessions in one TUI: what is meant for one never reaches another, and none ends unasked."""

import os
import signal
from types import SimpleNamespace

import pytest

from containment.session.views import SpendView
from containment.terminal.cells import text_of
from containment.terminal.emulator import Emulator
from containment.terminal.outer import KeyModes, Traits
from containment.terminal.tokenizer import Keystroke
from containment.terminal.window import window_of
from containment.tui import keyboard
from containment.tui.keymap import PREFIX, SESSION_ACTIONS, Keymap
from tests.support.person import eventually, listener_of
from tests.support.terminal import DOWN, Terminal
from tests.tui.stage import Stage

KITTY = Traits((0, 0, 0), (255, 255, 250), kitty_keys=True)
PRESS, DRAG, RELEASE = "\x1b[<0;5;6M", "\x1b[<32;6;6M", "\x1b[<0;6;6m"


@pytest.fixture
def pair(as_person):
    """Two sessions, and a TUI that has the first in front and knows of the second."""
    one, two = Stage(as_person, "one"), Stage(as_person, "two")
    try:
        one.start_probe()
        two.start_probe()
        two.ask("r1", "two.test")
        two.status |= {"activity": "needs-you", "waiting": 1, "title": "Second task"}
        spend = dict.fromkeys(SpendView.__annotations__, 0)
        two.status["spend"] = spend | {"calls": 1, "input_tokens": 9, "usd": 1.24}
        one.terminal = two.terminal = Terminal(as_person, "attach", "on", traits=KITTY)
        one.terminal.wait_for("this is one", "1 other needs you · Ctrl+\\ Tab")
        yield one, two, one.terminal
    finally:
        one.close()
        two.close()


def say(stage, sequences):
    """Have the agent print, and wait until its host has it."""
    mark = os.urandom(4).hex()
    stage.say(sequences + mark)
    eventually(lambda: mark in stage.peek())
    return mark


def switch(terminal, stage, key=")"):
    terminal.command(key)
    terminal.wait_until(lambda: terminal.lines[-1].startswith(f" {stage.name} "))
    terminal.wait_for(f"this is {stage.name}")


def key_modes(terminal):
    with terminal.emulator() as emulator:
        return emulator.key_modes


def test_only_the_session_in_front_gets_input_and_acts_on_the_terminal(pair):
    one, two, terminal = pair
    terminal.wait_for(say(one, "\x1b[>3u\x1b]2;first\a\x1b[5 q\x1b[?1002h\x1b[?1006h\x1b[?1004h"))
    say(two, "\x1b]2;second\a\x1b[?1002h\x1b[?1006h\x1b[?1004h")
    eventually(lambda: key_modes(terminal).kitty == 3 and terminal.cursor.shape == 5)
    terminal.type("\x1b[120u" + PRESS)  # x and a button go down
    switch(terminal, two, "\t")
    terminal.wait_for("Second task", "$1.24")
    eventually(lambda: key_modes(terminal) == KeyModes() and terminal.cursor.shape == 0)
    eventually(lambda: (one.viewers, two.viewers) == ((True, False), (True, True)))
    assert terminal.output.rindex(b"]2;second") > terminal.output.rindex(b"]2;first")
    terminal.type("\x1b[120;1:3u" + DRAG + RELEASE)
    assert two.take_heard() == b"\x1b[I"
    terminal.type("\x1b[120u\x1b[120;1:3u" + PRESS + DRAG + RELEASE)
    terminal.paste("pasted")
    assert two.take_heard().decode() == "\x1b[120u\x1b[120;1:3u" + PRESS + DRAG + RELEASE + "pasted"

    hidden = say(one, "\x1b]52;c;b25l\a\x1b]2;unseen\a\x1b]9;note\a")
    terminal.wait_for(say(two, "\x1b]52;c;dHdv\a"), "The agent copied 3 characters")
    assert b"dHdv" in terminal.output and not {hidden, "unseen"} & set(terminal.output.decode().split())
    terminal.command("(((")  # a key that is held down
    terminal.wait_for(hidden)
    assert one.take_heard().decode() == f"\x1b[120u{PRESS}\x1b[O\x1b[I"
    assert b"]2;unseen" in terminal.output and b"b25l" not in terminal.output
    assert b"] note" not in terminal.output and key_modes(terminal).kitty == 3
    terminal.type("\x1b[O")
    eventually(lambda: one.viewers == two.viewers == (True, False))


def test_what_is_typed_while_a_session_opens_goes_to_no_session(pair):
    one, two, terminal = pair
    host = listener_of(two.folder.terminal)
    os.kill(host, signal.SIGSTOP)
    try:
        terminal.command(")early\r\x1b[200~half a ")
        terminal.wait_until_read()
    finally:
        os.kill(host, signal.SIGCONT)
    terminal.wait_until(lambda: terminal.type(".") or "this is two" in terminal.screen)
    terminal.type("paste\x1b[201~late")
    assert two.take_heard() == b"late"
    terminal.wait_until(lambda: b"went nowhere" in terminal.output)
    switch(terminal, one)
    assert one.take_heard() == b""


def test_a_switch_drops_the_chosen_row_and_the_open_question(pair):
    one, two, terminal = pair
    one.ask("r1", "one.test", warnings=["It is dangerous."])
    terminal.wait_for("one.test")
    terminal.command("a2")
    terminal.wait_for("Are you sure? · one")
    switch(terminal, two)
    terminal.type("y2")
    assert two.take_heard() == b"y2"
    terminal.wait_for("two.test")
    terminal.command("a")
    terminal.wait_for("▌? net two.test")
    switch(terminal, one)
    terminal.type("2y")
    assert one.take_heard() == b"2y"
    switch(terminal, two)
    terminal.type("3")
    assert two.take_heard() == b"3" and not one.calls + two.calls
    assert b"asks for net two" not in terminal.output  # it came out of view, so it is for an alert to say
    terminal.command("a3")
    assert two.next_call()[1]["seconds"] == 900 and not one.calls


def test_when_one_of_several_ends_the_overview_opens_and_the_typing_stops_there(pair):
    one, two, terminal = pair
    switch(terminal, two)
    terminal.command("q")
    terminal.wait_for("This stops session two.", "1 other session will go on", "d detach")
    terminal.type("y")
    terminal.wait_for("Session two has ended")
    terminal.type("\r123\r")
    terminal.wait_until_read()
    assert one.heard == b"" and one.agent.isalive()
    terminal.command("D")
    assert terminal.wait_for_exit() == 0 and terminal.is_restored
    assert "containment attach" in terminal.screen and one.agent.isalive()


def test_typing_that_goes_on_after_an_ending_is_dropped_until_a_pause_or_an_arrow(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(keyboard, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    keys = keyboard.Keyboard(SimpleNamespace(keymap=Keymap()), None)

    def dropped(*steps):
        keys.note_taken(b"a")
        keys.drop_until_pause()
        for seconds, data in steps:
            clock[0] += seconds
            yield keys.drops(Keystroke(data.encode()))

    assert list(dropped((0.7, "n"), (0.7, "\r"), (2, "n"), (0.1, "x"))) == [True, True, False, False]
    assert list(dropped((0.1, "\x03"), (0.1, DOWN), (0.1, "\r"))) == [True, False, False]


def test_sigterm_stops_only_the_session_in_front(pair):
    one, two, terminal = pair
    switch(terminal, two)
    terminal.process.kill(signal.SIGTERM)
    assert terminal.wait_for_exit() == 128 + signal.SIGTERM
    eventually(lambda: not os.path.exists(f"/proc/{two.agent.pid}/fd/0") and one.viewers == (False, False))
    assert say(one, "")


def test_a_smaller_terminal_keeps_the_cursor_in_sight_until_it_types(stage):
    large = stage.open_probe(size=(200, 50))
    with Terminal(stage.person, "attach", "staged", size=(80, 24)) as small:
        eventually(lambda: stage.agent.getwinsize() == (23, 80))
        small.wait_for("ready", "bwrap")
        assert stage.take_heard() == b""
        small.wait_for("cropped from 140×49")
        stage.say("\x1b[?1000h\x1b[?1006h\x1b[45;120Hprompt")
        small.wait_for("prompt")
        assert small.cursor[:3] == (79, 22, True) and "cropped" not in large.screen
        small.click("prompt")
        eventually(lambda: stage.heard.startswith(b"\x1b[<0;120;45M"))
        eventually(lambda: stage.agent.getwinsize() == (23, 80))
        small.wait_for_absence("cropped")
        stage.say("\x1b[2J\x1b[Hsmall")
        large.wait_until(lambda: "".join(line[:140].strip() for line in large.lines[:-1]) == "small")


def test_a_crop_cuts_wide_characters_cleanly_and_reaches_the_first_line():
    emulator = Emulator(8, 4)
    emulator.feed("top\r\n\n\n\na世界b".encode())
    window = window_of(emulator, 5, 2)
    assert [text_of(row) for row in window.rows] == ["     ", " 界b "] and window.cursor[:2] == (4, 1)
    emulator.scroll(-9)
    assert text_of(window_of(emulator, 5, 2).rows[0]) == "top  "
    assert {sum(run.width for run in row) for row in window_of(emulator, 11, 6).rows} == {11}


@pytest.mark.slow
def test_a_shell_takes_turns_with_the_agent_and_both_are_left_by_a_detach(person):
    with Terminal(person, "--name", "one", "sh", "-c", "echo the agent; exec cat") as terminal:
        terminal.wait_for("the agent", "bwrap")
        terminal.command("!echo $((6 * 7)) | tee made\r")
        terminal.wait_for("42", "SHELL", "A made")
        terminal.command("!hello")
        terminal.wait_for("hello")
        terminal.wait_for_absence("SHELL")
        terminal.command("!")
        terminal.wait_for("tee made")
        terminal.type("exit\r")
        terminal.wait_for("hello")
        terminal.command("!")
        terminal.wait_for("A shell in one")
        assert "tee made" not in terminal.screen
        terminal.command("qd")
        assert terminal.wait_for_exit() == 0 and terminal.is_restored
        assert "containment attach one" in terminal.screen
        assert "Your shell in one has ended" in terminal.screen
    assert person.peek("one").split() == ["the", "agent", "hello"]
    with Terminal(person, "attach", "one") as terminal:
        terminal.wait_for("hello", "A made")
        terminal.type("\r\x04")
        terminal.wait_for("keep for later")
        terminal.type("q")
        assert terminal.wait_for_exit() == 0
    with Terminal(person, "attach", "one") as terminal:
        assert terminal.wait_for_exit() == 125 and "containment resume one" in terminal.screen
    assert "peek" in person.containment("attach", status=125).stderr


@pytest.mark.parametrize("key", ["D", "w", "tab", ")", "(", "!", "y", "u"])
def test_a_default_key_gives_way_to_the_persons_setting(key):
    keymap = Keymap(keys={"diff": key, "zoom": "W", "status": "Q"})
    keys = [keymap.key(action.id) for action in SESSION_ACTIONS if action.scope == PREFIX]
    assert keymap.action(PREFIX, key) == "diff" and not keymap.problems and len(set(keys)) == len(keys)
