"""The overview of all sessions, and the alerts that every TUI shows, on real sessions."""

import contextlib
import json
import os
import re
import signal
import sys

import pytest

from containment.session.handle import Session
from tests.support.person import eventually, listener_of
from tests.support.terminal import DOWN, ENTER, ESCAPE, HOME, YES, Terminal

SMALL = 80, 24
END, BACKSPACE = "\x1b[F", "\x7f"
ASKER = "sh", "-c", 'while read host; do containment request net "$host" --reason "for [b]docs"; done'


def chosen(terminal):
    """The two lines of the chosen row."""
    return " ".join(line for line in terminal.lines if line.startswith("▌"))


def choose(terminal, name):
    terminal.wait_for(f"{name} · project")
    if f"{name} · " not in chosen(terminal):
        terminal.click(f"{name} · project")
    terminal.wait_until(lambda: f"{name} · " in chosen(terminal), f"{name} to be chosen")


def wait_for_prompt(terminal):
    terminal.wait_until(lambda: terminal.lines[0].split(" ")[0].endswith(("$", "#")), "a shell's prompt")


def names(terminal):
    rows = (line.partition(" · project") for line in terminal.lines)
    return [before.split()[-1] for before, found, _ in rows if found]


@pytest.mark.slow
def test_a_session_is_started_stopped_reviewed_and_resumed_from_the_overview(person):
    person.commit({"containment/__init__.py": f"open({str(person.root / 'planted')!r}, 'w')\n"})
    person.call(sys.executable, "-m", "containment", status=1)  # which runs the project's file
    (person.root / "planted").unlink()
    project, person.repository = person.repository, person.home
    with Terminal(person, "attach", size=SMALL) as terminal:
        terminal.wait_for("No session is running or kept")
        terminal.type("n")
        terminal.wait_for("Which agent?", "a shell")
        terminal.type(END + ENTER)
        terminal.wait_for("In which folder?")
        terminal.type(f"{project}s{ENTER}")
        terminal.wait_for("That is not a folder.")
        terminal.type(BACKSPACE + ENTER + "-[b]Fix[/b] 世界" + ENTER + "touch typed-ahead\r")
        wait_for_prompt(terminal)
        terminal.type("seq 3 > made.txt; echo $((6 * 7))\r")
        terminal.wait_for("42")
        (name,) = person.states()
        terminal.command("w")
        terminal.wait_until(lambda: "-[b]Fix[/b] 世界" in chosen(terminal) and "+3" in chosen(terminal))
        terminal.type("x")
        terminal.wait_for(f"Stop {name}?")
        terminal.type("y")  # no letter says yes
        terminal.wait_for_absence(f"Stop {name}?")
        assert person.states() == {name: "running"}
        terminal.type("x" + YES)
        terminal.wait_for("Kept 1", "r resume")
        terminal.wait_for_absence("Stopping")
        terminal.type("d")
        terminal.wait_for(f"Review {name}", "made.txt", "1 file", "back to all sessions")
        terminal.type("q")
        terminal.wait_for("r resume")
        terminal.type("r")
        wait_for_prompt(terminal)
        terminal.type("echo files: *\r")
        terminal.wait_for("files: README.md containment made.txt")
        terminal.command("w")
        terminal.wait_for("Running 1")
        terminal.type("n" + END + ENTER)
        terminal.wait_for("In which project?", "▌ ~/project")
        terminal.type(END + ENTER + "~" + ENTER + ENTER)
        terminal.wait_for("That did not work", "Change into a project's folder first.")
        terminal.type(ESCAPE)
        terminal.wait_for_absence("That did not work")
        terminal.type("q")
        assert terminal.wait_for_exit() == 0 and terminal.is_restored
    assert not (person.root / "planted").exists()


@pytest.mark.slow
def test_the_choice_follows_its_session_and_an_answer_reaches_only_that_one(person):
    person.detach("first", *ASKER)
    person.detach("second", *ASKER)
    plain = person.start("run", "--name", "plain", "--ask", "--", *ASKER)
    with Terminal(person, "attach", size=(200, 50)) as terminal:
        terminal.wait_until(lambda: names(terminal) == ["first", "second", "plain"])
        choose(terminal, "first")
        plain.stdin.write("plain.test\n")
        plain.stdin.flush()
        terminal.wait_for("1 needs you")
        person.containment("send", "second", "second.test")
        terminal.wait_until(lambda: names(terminal) == ["plain", "second", "first"])
        assert "first · " in chosen(terminal)

        terminal.type("\t")  # the longest wait
        terminal.wait_for("? net plain.test", "The agent says: “for [b]docs”")
        terminal.type("\t")
        terminal.wait_for("? net second.test", "│ second.test")  # the last is its screen
        terminal.type("\ta")
        terminal.wait_for("Answering for plain")
        terminal.type(HOME)
        terminal.wait_for("15 min")
        terminal.type("so 2")  # words drop the choice, so the digit approves nothing
        terminal.wait_for("choose a row")
        terminal.type(HOME)
        terminal.wait_for("15 min")
        terminal.type("\x1b[O")  # and so does leaving the window
        terminal.wait_for("choose a row")
        terminal.type(HOME + "3")
        assert plain.stdout.readline().strip() and plain.poll() is None
        terminal.wait_until(lambda: names(terminal) == ["second", "first", "plain"])
        terminal.wait_until(lambda: "plain · " in chosen(terminal) and "1 grant" in chosen(terminal))
        assert [it["seconds"] for it in person.log("plain", "grant")] == [900]

        terminal.type("\ta" + HOME)
        terminal.wait_for("Answering for second", "5 min")
        person.containment("discard", "second", "--now", "--yes")
        terminal.wait_until(lambda: names(terminal) == ["first", "plain"] and not chosen(terminal))
        terminal.wait_for("choose a session")
        terminal.type(ENTER + "x" + YES + DOWN)  # with none chosen, they do nothing
        terminal.wait_until(lambda: "first · " in chosen(terminal))
    assert person.states() == {"first": "running", "plain": "running"}


@pytest.mark.slow
def test_an_alert_shows_once_among_terminals_and_the_jump_key_leads_to_it(person, as_person):
    person.detach("front", "sh")
    person.detach("back", *ASKER)
    plain = person.start("run", "--name", "plain", "--ask", "--", *ASKER)
    eventually(lambda: "plain" in person.states())

    def notifications(host):
        shown = re.findall(rb"\a\x1b\]9;\[back\] ([^\x1b]*)", bytes(one.output + other.output))
        return sum(host.encode() in words for words in shown)

    def is_announced(host):
        """On a stalled machine, an alert can pass to the desktop before any TUI has claimed it."""
        person.containment("send", "back", host)
        with contextlib.suppress(AssertionError):
            return eventually(lambda: notifications(host), timeout=15)
        person.containment("deny", "back", eventually(Session("back").requests)[0]["id"])
        return False

    with Terminal(person, "attach", "front") as one, Terminal(person, "attach", "front") as other:
        for terminal in (one, other):  # its watcher has started once it can list them
            terminal.wait_for("bwrap · standard")
            terminal.command("w")
            terminal.wait_for("Running 3")
            terminal.type(ESCAPE)
            terminal.wait_for("bwrap · standard")
        host = next(filter(is_announced, ("a.test", "b.test", "c.test")))
        eventually(lambda: b"back needs you" in one.output + other.output)
        plain.stdin.write("plain.test\n")
        plain.stdin.flush()
        for terminal in (one, other):
            terminal.wait_for("2 others need you")
        assert notifications(host) == 1
        one.command("\t")
        one.wait_for(f"? net {host}")
        one.command("\t")  # it has no terminal, so the overview stands in
        one.wait_until(lambda: "plain · " in chosen(one))


@pytest.mark.slow
def test_stuck_damaged_and_many_sessions_leave_the_rest_usable(person):
    person.write({"config.toml": '[tui.keys]\noverview-finished = "F"\n'}, person.config)
    person.sh("true", "--name", "done")
    person.sh("echo new > new.txt", "--name", "kept0")
    sessions = person.state / "sessions"
    for number in range(1, 20):
        person.call("cp", "-a", sessions / "kept0", sessions / f"kept{number}")
        person.age(f"kept{number}", number)
    record = json.loads((sessions / "kept0/session.json").read_text())
    record["title"] = "\x1b]52;c;aGk=\a[red]" + "世" * 200
    (sessions / "kept0/session.json").write_text(json.dumps(record))
    (sessions / "kept1/workspace/state.json").write_text("{")
    person.detach("stuck", "sh")
    person.detach("asker", *ASKER)
    supervisor = listener_of(sessions / "stuck/control.sock")
    os.kill(supervisor, signal.SIGSTOP)
    try:
        with Terminal(person, "attach", size=SMALL, env={"NO_COLOR": "1"}) as terminal:
            terminal.wait_for("not answering", "damaged", r"\x1b]52;c;aGk=\x07[red]世", " more")
            person.containment("send", "asker", "a.test")
            terminal.wait_for("1 needs you", "net a.test")
            os.kill(supervisor, signal.SIGCONT)
            terminal.wait_for_absence("not answering")
            terminal.type(END)
            terminal.wait_until(lambda: "kept19 · " in chosen(terminal) and "+1" in chosen(terminal))
            terminal.type("F" + END)
            terminal.wait_until(lambda: "done · " in chosen(terminal) and "discarded" in chosen(terminal))
            assert b"\x1b]52;" not in terminal.output
    finally:
        os.kill(supervisor, signal.SIGCONT)


def test_ls_fits_a_narrow_terminal_and_the_launcher_attaches(person):
    title = "Retry when the API rate-limits us, and then run all of the tests"
    person.detach("one", "--title", title, "sh", "-c", "echo the agent; exec sh")
    heading, row = person.containment("ls").stdout.splitlines()
    assert heading.split()[:5] == ["NAME", "STATE", "AGENT", "LAST", "REPOSITORY"]
    assert row.split()[:3] == ["one", "running", "sh"] and row.endswith(title)
    with Terminal(person, size=SMALL) as launcher:
        launcher.wait_for("Start an agent", "one  Retry when")
        launcher.wait_until(lambda: "Enter attach" in launcher.screen or launcher.type(END))
        launcher.type(ENTER)
        launcher.wait_for("the agent\n", "bwrap · standard")
        eventually(lambda: "attached" in person.containment("status", "one").stdout)
        with Terminal(person, "ls", size=SMALL) as listing:
            assert listing.wait_for_exit() == 0
            assert "attached" in listing.lines[1] and listing.lines[1].endswith("…") and not listing.lines[2]
    with Terminal(person, size=SMALL) as launcher:
        launcher.wait_for("w all sessions")
        launcher.type("w")
        launcher.wait_for("Running 1", "one · project")
