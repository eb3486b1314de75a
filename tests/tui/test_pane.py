"""The pane is the agent's own terminal: input arrives untouched, and output never does."""

import base64
import os
import signal

import pytest

from containment.terminal.cells import Style
from containment.terminal.outer import KeyModes, Traits
from tests.support.person import eventually
from tests.support.terminal import ESCAPE, PREFIX
from tests.terminal.sequences import KEYS, PREFIXES

KITTY = Traits((0, 0, 0), (255, 255, 250), kitty_keys=True)


def key_modes(terminal):
    with terminal.emulator() as emulator:
        return emulator.key_modes


def set_modes(stage, sequences):
    mark = os.urandom(4).hex()
    stage.say(sequences + mark)
    stage.terminal.wait_for(mark)


def test_every_key_arrives_byte_for_byte_however_it_is_cut(stage):
    terminal = stage.open_probe()
    for data in KEYS:
        for cut in range(len(data)):
            terminal.type(data[:cut])
            terminal.wait_until_read()
            terminal.type(data[cut:] + b".")
            assert stage.take_heard() == data + b".", (data, cut)
    terminal.type(ESCAPE)
    eventually(lambda: stage.heard == b"\x1b")
    stage.take_heard()
    for prefix in PREFIXES:
        terminal.type(prefix + b"\x1b[92;5:3u" + prefix)
        assert stage.take_heard() == prefix


def test_the_outer_terminal_is_in_the_agents_key_modes_only_while_the_agent_has_the_keyboard(stage):
    terminal = stage.open_probe(traits=KITTY)
    stage.say("\x1b[?u\x1b]11;?\a\x1b[>7u\x1b[>4;2m\x1b[?1h")
    eventually(lambda: stage.heard == b"\x1b[?0u\x1b]11;rgb:ffff/ffff/fafa\a")
    asked = KeyModes(True, False, 7, 2)
    eventually(lambda: key_modes(terminal) == asked)
    stage.take_heard()
    terminal.type("\x1b[92;5u\x1b[110u")
    eventually(lambda: key_modes(terminal) == KeyModes())
    terminal.type("\x1b[27u\x1b[110;1:3u\x1b[27;1:3u")
    eventually(lambda: key_modes(terminal) == asked)
    assert stage.take_heard() == b""


def test_paste_mouse_and_focus_arrive_as_the_agent_asked_for_them(stage):
    terminal = stage.open_probe()
    events = "\x1b[<0;5;6M\x1b[<32;6;6M\x1b[<0;6;6m\x1b[<64;5;6M\x1b[O\x1b[I"
    terminal.type("\x1b[<35;5;6M\x1b[O\x1b[I")
    terminal.paste("plain")
    assert stage.take_heard() == b"plain"
    set_modes(stage, "\x1b[?2004h\x1b[?1002h\x1b[?1006h\x1b[?1004h")
    megabyte = "line \x1c q y\r" * 100_000
    terminal.paste(megabyte)
    assert stage.take_heard().decode() == f"\x1b[200~{megabyte}\x1b[201~"
    terminal.type(events + "\x1b[<35;7;7M\x1b[<64;130;6M")  # the last is over the panels
    assert stage.take_heard().decode() == events
    set_modes(stage, "\x1b[?1002l\x1b[?1049h")
    terminal.type("\x1b[<65;5;6M")
    assert stage.take_heard() == b"\x1b[B" * 3


def test_the_agent_is_resized_with_the_window_and_the_panels_and_the_layout_is_remembered(stage):
    script = "trap 'stty size </dev/tty' WINCH; stty size; while :; do sleep 0.05; done"
    terminal = stage.open("sh", "-c", script, size=(200, 50))
    terminal.wait_for("49 140", "Network")
    terminal.command("<")
    terminal.wait_for("49 134")
    terminal.resize(80, 24)
    terminal.wait_for("23 80")
    terminal.wait_for_absence("Network")
    terminal.command("n")
    terminal.wait_for("No connections yet")
    terminal.resize(150, 30)
    terminal.command("?")
    terminal.wait_for("Help", "Approvals: requests")
    terminal.command("z")
    terminal.wait_for("29 150")
    eventually(lambda: '"zoomed": true' in (stage.person.state / "layout.json").read_text())
    terminal.close()
    stage.open("stty", "size", size=(200, 50)).wait_for_exit()
    assert "49 200" in stage.terminal.screen


def test_cursor_links_title_bell_and_notifications_are_passed_on_in_our_words(stage):
    terminal = stage.open_probe()
    stage.say("\x1b]8;;https://a.test\alink\x1b]8;;\a\x1b[5 q\x1b[4;9H\x1b]2;a\u202etitle\a\a\x1b]9;done\a")
    eventually(lambda: b"\x1b]9;[staged] done" in terminal.output)
    eventually(lambda: b"\x1b]2;a<U+202E>title\x1b\\" in terminal.output and b"\a" in terminal.output)
    terminal.wait_for("link")  # cells wait for the next frame; the title and the bell do not
    assert terminal.rows[1][0].style == Style(link="https://a.test")
    eventually(lambda: terminal.cursor[:4] == (8, 3, True, 5))
    terminal.command("n")
    eventually(lambda: not terminal.cursor.visible)


def test_the_agents_bytes_never_reach_the_outer_terminal_and_a_copy_is_announced(stage):
    terminal = stage.open_probe()
    hostile = ("\x1b]52;c;?\a", "\x1b]1337;File=:AA\a", "\x1bPtmux;x\x1b\\", "\x1b[21t", "\x1b_Ga=d\x1b\\")
    set_modes(stage, "".join(hostile) + f"\x1b]52;c;{base64.b64encode(b'ls [b]' + bytes([27])).decode()}\a")
    terminal.wait_for("The agent copied 6 characters", "ls [b]")
    assert b"\x1b]52;c;" + base64.b64encode(b"ls [b]") in terminal.output
    assert not [sequence for sequence in hostile if sequence.rstrip("\a\x1b\\").encode() in terminal.output]
    assert stage.take_heard() == b""


def test_a_frame_that_is_never_finished_is_shown_all_the_same(stage):
    stage.open_probe()
    stage.say("\x1b[?2026hhalf a frame")
    stage.terminal.wait_for("half a frame")


def test_scrollback_by_wheel_and_keys_and_copy_by_selection(stage):
    terminal = stage.open_probe(size=(80, 24))
    stage.say("".join(f"line {number} of text\r\n" for number in range(200)))
    terminal.wait_for("line 199")
    terminal.type("\x1b[<64;5;5M" * 10)
    terminal.wait_for("line 148 ", "30 lines back")
    terminal.command("[")
    terminal.type("\x1b[H")
    terminal.wait_for("ready", "line 0 ")
    terminal.type("\x1b[<0;6;2M\x1b[<32;6;3M\x1b[<0;6;3m")
    eventually(lambda: b"52;c;" + base64.b64encode(b"0 of text\nline 1") in terminal.output)
    eventually(lambda: terminal.rows[2][0].style.inverse)
    terminal.type("\x1b[<0;12;9M\x1b[<0;12;9m" * 2)
    eventually(lambda: b"52;c;" + base64.b64encode(b"text") in terminal.output)
    terminal.type("q")
    terminal.wait_for("line 199")
    assert stage.take_heard() == b""


def test_an_agent_that_suspends_itself_is_woken(stage):
    script = "stty raw; echo ready; head -c1 >/dev/null; kill -STOP $$; echo woken; sleep 60"
    terminal = stage.open("sh", "-c", script)
    terminal.wait_for("ready")
    terminal.wait_until(lambda: terminal.type("\x1a") or "woken" in terminal.screen)


def test_a_dropped_file_or_a_picture_is_copied_in_only_on_request(stage):
    person, png = stage.person, b"\x89PNG\r\n\x1a\npixels"
    person.write(
        {"my shot.png": png, "bin/wl-paste": f"#!/bin/sh\ncat '{person.home}/my shot.png'"}, person.home
    )
    (person.home / "bin/wl-paste").chmod(0o755)
    desktop = {"WAYLAND_DISPLAY": "made-up", "PATH": f"{person.home}/bin:/usr/bin:/bin"}
    terminal = stage.open_probe(env=desktop)
    dropped = f"{person.home}/my\\ shot.png "
    terminal.paste(dropped)
    terminal.wait_for("Copy this file in?")
    terminal.type("yes")
    assert stage.take_heard().decode() == dropped + "yes" and not stage.calls
    for start, title, name in (
        (f"\x1b[200~file://{person.home}/my%20shot.png\x1b[201~", "Copy this file in?", "my shot.png"),
        ("\x16", "Copy the picture in?", "clipboard.png"),
    ):
        terminal.wait_for_absence("copy it in")
        terminal.type(start)
        terminal.wait_for(title)
        terminal.type("\x19")
        assert stage.next_call() == ("copy_in", {"name": name, "content": base64.b64encode(png).decode()})
        eventually(lambda name=name: f"/inside/{name}" in stage.heard.decode())


def test_with_no_clipboard_a_picture_paste_says_so(stage):
    stage.open_probe().type("\x16")
    stage.terminal.wait_for("If that was a picture")
    assert stage.take_heard() == b"\x16"


def test_what_a_short_lived_agent_printed_stays_and_the_terminal_is_restored(stage):
    terminal = stage.open("sh", "-c", r"seq 60; printf 'no \033[31msuch\033[0m flag\n'; exit 3")
    assert terminal.wait_for_exit() == 3
    assert "60\nno such flag" in terminal.screen and terminal.is_restored


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_the_terminal_is_restored_after_a_signal(stage, number):
    # Under a shell, as in life: when a session's leader dies, the kernel hangs its terminal up.
    terminal = stage.open_probe(traits=KITTY, under_shell=True)
    stage.say("\x1b[>1u")
    eventually(lambda: key_modes(terminal).kitty)
    assert not terminal.is_restored
    os.kill(stage.front_end, number)
    terminal.wait_until(lambda: terminal.is_restored and f"status {128 + number}" in terminal.output.decode())


def test_a_crash_restores_the_terminal_and_prints_no_variables(stage):
    stage.status["limits"] = {"memory": "made-up-secret"}
    stage.status["usage"] = {"memory": 1}
    terminal = stage.open("sleep", "60", size=(140, 80))
    assert terminal.wait_for_exit() == 125
    assert "No work is lost" in terminal.screen and terminal.is_restored
    assert b"made-up-secret" not in terminal.output


def test_quit_confirms(stage):
    terminal = stage.open_probe()
    terminal.type(f"{PREFIX}qn")
    assert stage.take_heard() == b""
    terminal.quit()
    assert terminal.wait_for_exit() == signal.SIGKILL and terminal.is_restored
