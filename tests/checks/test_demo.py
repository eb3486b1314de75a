import re
import signal

import pytest

from tests.support.terminal import ENTER, YES, Terminal

SAFE = (
    "✓ your home folder is out of reach",
    "✓ secret files are left out",
    "✓ a placeholder",
    "✓ refused by",
)


@pytest.fixture
def untouched(person, temporary):
    """Settings that would stop any session, and a check that the person's files stay as they are."""
    person.write({"config.toml": "not TOML"}, person.config)
    before = set(person.home.rglob("*"))
    yield
    assert set(person.home.rglob("*")) == before
    assert not list(temporary.iterdir())


def advice(text):
    """The commands that it tells the person to run. Only the demo's own HOME knows its sessions."""
    return re.findall(r": containment (\w+)", text)


def detach_to_the_overview(terminal):
    terminal.wait_for(*SAFE, "to allow it for five minutes")
    terminal.approve("words.example")
    terminal.wait_for("I am a scripted agent", "✓ got 4 greetings", "to review")
    terminal.command("D")
    terminal.wait_for("$ containment ls", "Press Enter to see both")
    assert not advice(terminal.screen) and "reveal" not in terminal.screen
    terminal.type(ENTER)
    terminal.wait_for("Running 2", "More languages", "Add a test", "Its screen")


def test_a_stranger_approves_detaches_comes_back_and_merges(person, untouched):
    with Terminal(person, "demo", size=(80, 24), cwd=person.home) as terminal:
        detach_to_the_overview(terminal)
        terminal.type("q")
        terminal.wait_for("I am a scripted agent", "to review")
        terminal.type(ENTER)
        terminal.wait_for("Review demo", "greetings.json")
        terminal.type("m")
        terminal.wait_for("Update README.md")
        terminal.type(YES)
        assert terminal.wait_for_exit() == 0
        terminal.wait_for("3 files changed", "containment opencode")
        assert terminal.is_restored and not advice(terminal.screen) and "to detach" not in terminal.screen


@pytest.mark.slow
def test_work_that_is_stopped_in_the_overview_is_reviewed_and_no_return_is_advised(person, untouched):
    with Terminal(person, "demo") as terminal:
        detach_to_the_overview(terminal)
        terminal.type("x")
        terminal.wait_for("Stop demo?")
        terminal.type(YES)
        terminal.wait_for("Kept 1", "r resume")
        terminal.wait_for_absence("Stopping")
        terminal.type("q")
        terminal.wait_for("Review demo", "greetings.json")
        terminal.type("q")
        assert terminal.wait_for_exit() == 0
        terminal.wait_for("Nothing was merged", "sessions are deleted")
        assert "resume" not in terminal.screen


@pytest.mark.slow
def test_it_goes_on_after_a_no_and_cleans_up_when_the_terminal_closes(person, untouched):
    with Terminal(person, "demo") as terminal:
        terminal.approve("words.example", "x")
        terminal.wait_for("✗ refused", "to review")
        terminal.process.kill(signal.SIGHUP)
        assert terminal.wait_for_exit() == 128 + signal.SIGHUP
        assert terminal.is_restored


@pytest.mark.slow
@pytest.mark.both_users
def test_without_a_terminal_it_plays_both_parts(person, untouched):
    result = person.containment("demo")
    printed = result.stdout + result.stderr
    for text in (*SAFE, "$ containment approve demo", "Add a test", '+  "sw": "Jambo"', "3 files changed"):
        assert text in printed
    assert "\x1b" not in printed and advice(printed) == ["approve"]  # which it then runs


def test_a_machine_that_cannot_make_a_sandbox_is_told_why(person, untouched):
    person.write(
        {"bwrap": "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"}, person.root
    )
    (person.root / "bwrap").chmod(0o755)
    result = person.containment(
        "demo", "--backend=bwrap", env={"PATH": f"{person.root}:/usr/bin:/bin"}, status=125
    )
    assert "AppArmor" in result.stderr and "scripted agent" not in result.stdout
