"""The screens on real sessions."""

import pytest

from tests.support.person import CONTAINMENT, eventually
from tests.support.servers import HttpServer
from tests.support.terminal import ESCAPE, HOME, Terminal


@pytest.mark.slow
def test_a_held_connection_is_approved_then_a_freeze_shuts_the_door(person):
    with (
        HttpServer() as server,
        Terminal(
            person, "--name", "one", "--resolve", server.pin("a.test"), "sh", size=(200, 50)
        ) as terminal,
    ):
        terminal.wait_for("bwrap · standard")
        terminal.type("curl -s http://a.test | tee got.txt; stty size\r")
        terminal.wait_for("? a.test")
        assert not server.requests
        terminal.approve("a.test")
        terminal.wait_for("hello", "49 140", "✓ a.test", "1 open", "A got.txt")
        terminal.command("f")
        terminal.wait_for("FROZEN", "No requests, and no active grants.")
        terminal.command("g")
        terminal.wait_for_absence("FROZEN")
        terminal.type("containment request net b.test --reason 'for [b]docs'; echo status=$?\r")
        terminal.wait_for("The agent says: “for [b]docs”")
        terminal.command(f"a{HOME}muse the copy\r")
        terminal.wait_for("status=1", "use the copy")
        with Terminal(person, "exec", "one", size=(90, 20)) as shell:
            shell.type("cat got.txt; stty size; exit 7\r")
            assert shell.wait_for_exit() == 7
            assert "hello\n20 90" in shell.screen and shell.is_restored
        terminal.command("d")
        terminal.wait_for_absence("Approvals")
        terminal.wait_for("got.txt", "hello")
        terminal.type(ESCAPE)
        terminal.wait_for("Approvals", "status=1")
        terminal.quit()
        eventually(lambda: person.json("ls")[0]["state"] == "kept")
    assert [(it["approved"], it["by"]) for it in person.log("one", "decision")] == [
        (True, "tui"),
        (False, "tui"),
    ]


@pytest.mark.slow
def test_the_launcher_resumes_and_the_recording_goes_on_and_replays(person):
    script = r"echo x >> runs; printf '\033]52;c;aGk=\a run %s\n' $(wc -l < runs); exec sleep 60"

    def run_until(terminal, text):
        terminal.wait_for(text)
        person.containment("stop", "one")

    with Terminal(person, "--name", "one", "sh", "-c", script) as terminal:
        run_until(terminal, "run 1")
    with Terminal(person, size=(80, 24)) as terminal:
        terminal.wait_for("Start an agent", "one", "kept")
        terminal.wait_until(lambda: "Enter resume" in terminal.screen or terminal.type("\x1b[F"))
        terminal.type("\r")
        run_until(terminal, "run 2")
    assert person.containment("replay", "one").stdout.strip() == "run 2"
    with Terminal(person, "replay", "--speed", "50") as terminal:
        terminal.wait_for("replay one", "ended", "run 2", "resumed")
        terminal.type(" \x1b[H")
        terminal.wait_for("0:00 /", "paused")
        terminal.wait_for_absence("run 2")
        terminal.type("q")
        assert terminal.wait_for_exit() == 0 and terminal.is_restored
        assert b"]52;" not in terminal.output
    assert "out of range" in person.containment("replay", "one", "--speed", "nan", status=125).stderr


def test_inside_tmux_a_taken_prefix_is_named_and_another_works(person):
    person.write({"tmux.conf": "set -g prefix 'C-\\'\n"}, person.home)
    tmux = "tmux", "-S", "../tmux.sock", "-f", person.home / "tmux.conf", "-u"
    try:
        with Terminal(person, "new-session", *CONTAINMENT, "sh", program=tmux) as terminal:
            terminal.wait_for("tmux has taken Ctrl+\\", "Ctrl+] ? help")
            terminal.type("echo $((6 * 7))世\r\x1d?")
            terminal.wait_for("42世", "After Ctrl+]")
    finally:
        person.call(*tmux, "kill-server", status=None)
