"""The check in the review, on a terminal."""

import json

import pytest

from tests.support.box import odd_number, processes_with
from tests.support.person import eventually
from tests.support.terminal import ENTER, ESCAPE, YES, Terminal


def close_page(screen):
    screen.type(ESCAPE)
    screen.wait_for_absence("Esc close")


@pytest.mark.slow
def test_it_asks_for_a_command_runs_on_the_selection_and_goes_stale(person):
    person.sh("echo a > bad; echo b > good", "--name", "one")
    (person.state / "sessions/one/check.json").write_text("{damaged")
    with Terminal(person, "review", size=(80, 24)) as screen:
        screen.wait_for("@@")
        screen.type("T")
        screen.wait_for("no failed check")
        screen.type("t")
        screen.wait_for("Which command")
        screen.type(ENTER)
        screen.wait_for("The command is empty")
        screen.type("seq 101 160; echo '[b]x[/b]'; test ! -e bad" + ENTER)
        screen.wait_for("✗ check failed")
        screen.type("t")
        screen.wait_for("160", "[b]x[/b]", "failed with status 1", "run again")
        screen.type("\x1b[5~" * 6)
        screen.wait_for(" 101 ")
        close_page(screen)
        screen.type(" ")
        screen.wait_for("stale")
        screen.type("t")
        screen.wait_for("passed")
        screen.wait_for_absence("stale")
        person.write({"mine": ""})
        screen.wait_for("stale")
        screen.click("stale")
        screen.wait_for("It is stale: your checkout has changed")
        screen.type("c")
        screen.wait_for("› seq 101")
        screen.type("\x15ls mine" + ENTER)
        screen.wait_for("✓ check passed")
    assert person.containment("check", "one").stdout == "mine\n"


@pytest.mark.slow
def test_a_running_check_is_shown_outlasts_the_review_and_can_be_stopped(person):
    person.sh("echo a > work", "--name", "one")
    number = odd_number()
    person.write({"config.toml": f'check = "echo so far; exec sleep {number}"\n'}, person.config)
    with Terminal(person, "review") as screen:
        screen.wait_for("@@")
        screen.type("t")
        screen.wait_for("check running")
        eventually(lambda: processes_with(number))
        screen.type("q")
        assert screen.wait_for_exit() == 0
    with Terminal(person, "review") as screen:
        screen.wait_for("check running")
        screen.type("t")
        screen.wait_for("│  so far", "stop it")
        screen.type("s")
        screen.wait_for("check stopped")
    assert not processes_with(number)
    eventually(lambda: not list((person.state / "checks").iterdir()))


def test_a_failure_goes_to_the_agent_as_text(person):
    person.write({"test.sh": "printf 'expected 2\\033[201~\\n'; exit 3"})
    person.write({"config.toml": 'check = "sh test.sh"\n'}, person.config)
    agent = "echo a > work; stty raw -echo; printf '\\033[?2004hready'; cat > ~/prompt"
    with Terminal(person, "--name", "one", "sh", "-c", agent) as screen:
        screen.wait_for("ready")
        screen.command("d")
        screen.wait_for("@@")
        screen.type("t")
        screen.wait_for("✗ check failed")
        screen.type("T")
        screen.wait_for("Tell the agent?", "expected 2")
        prompt = person.state / "sessions/one/home/prompt"
        assert not prompt.read_text()
        screen.type(YES)
        eventually(lambda: "\x1b[201~" in prompt.read_text())
        assert "`sh test.sh` failed with status 3" in prompt.read_text()
        assert "expected 2\\x1b[201~" in prompt.read_text() and prompt.read_text().count("\x1b[201~") == 1
    assert json.loads((person.state / "sessions/one/check.json").read_text())["is_typed"] is False


def test_a_check_that_cannot_begin_says_why(person):
    person.sh("echo a > work", "--name", "one")
    person.containment("check", "one", "--", "false", status=1)
    with Terminal(person, "review") as screen:
        screen.wait_for("check failed")
        person.write({".containment.toml": "nonsense = 1\n"})
        screen.type("t")
        screen.wait_for("The check did not start", "nonsense")
        screen.wait_for_absence("check running")
