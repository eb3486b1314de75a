"""Sync, rollback and fork from a session's screen."""

import pytest

from tests.support.person import eventually
from tests.support.terminal import ENTER, ESCAPE, YES, Terminal

END = "\x1b[F"


@pytest.mark.slow
def test_sync_names_what_came_in_and_a_rollback_can_be_undone(person):
    def files():
        return person.inside("one", "echo *").stdout.split()

    def close(title):
        terminal.type(ESCAPE)
        terminal.wait_for_absence(title)

    def roll_back(checkpoint, undoes):
        terminal.command("u")
        terminal.wait_for("Back to which checkpoint?", "This undoes")
        terminal.type(END)
        terminal.wait_for("▌ c1 ")
        terminal.click(f"{checkpoint:<6}")
        terminal.wait_for(f"▌ {checkpoint} ", "This undoes", undoes)
        terminal.type(ENTER)
        terminal.wait_for(f"Roll back to {checkpoint},", undoes, "Ctrl+Y roll back")

    with Terminal(person, "--name", "one", "bash", size=(80, 24)) as terminal:
        terminal.wait_for("bwrap · standard")
        terminal.command("u")
        terminal.wait_for("There is nothing to roll back")
        assert person.wait("one") == "idle"
        terminal.command("y")
        terminal.wait_for("Nothing came in")
        terminal.type("echo theirs > README.md; echo step $((1)); head -1\r")  # it works until it has a line
        terminal.wait_for("step 1")
        eventually(lambda: person.json("status", "one")["activity"] == "working")
        person.commit({"README.md": "yours\n", "[b]yours.txt": "a\nb\n"})
        terminal.command("y")
        terminal.wait_for("Sync?", "The agent is working")
        terminal.type(YES)
        terminal.wait_for("Came in: 2 files +3 −1", "A [b]yours.txt", "Both sides changed README.md")
        assert [line for line in terminal.lines if "M README.md" in line and "conflict" in line]
        close("Came in")

        before = person.json("checkpoints", "one")[-1]["id"]
        terminal.type("a line\rseq 5 > later.txt; echo step $((2))\r")
        terminal.wait_for("step 2")
        roll_back(before, "A later.txt")
        terminal.type("y")  # no letter says yes
        terminal.wait_for_absence("Roll back to")
        assert "later.txt" in files()
        roll_back(before, "A later.txt")
        terminal.type(YES)
        terminal.wait_for(f"Rolled back to {before}", "containment rollback one c")
        assert sorted(files()) == ["README.md", "[b]yours.txt"]
        undo = terminal.screen.partition("containment rollback one ")[2].split()[0]
        close("Rolled back to")
        roll_back(undo, "D later.txt")
        terminal.type(YES)
        terminal.wait_for(f"Rolled back to {undo}")
        assert "later.txt" in files()


def test_a_fork_that_cannot_start_is_kept_and_the_overview_forks_too(person):
    with Terminal(person, "--name", "one", "bash", size=(100, 30)) as terminal:
        terminal.wait_for("bwrap · standard")
        person.configure("not toml")
        terminal.command("+")
        terminal.wait_for("Fork one?")
        terminal.type(ENTER)
        terminal.wait_for("The fork one-2 was made, and did not start", "containment resume one-2")
        (person.config / "config.toml").unlink()
        terminal.type(ESCAPE)
        terminal.wait_for_absence("was made")
        terminal.command("w")
        terminal.wait_for("Kept 1", "+ fork")
        terminal.type("+")
        terminal.wait_for("Fork one?")
        terminal.type("--[b]other" + ENTER)
        terminal.wait_for("one-3 is a fork of one", "one-3   --[b]other")
        assert person.states() == {"one": "running", "one-2": "kept", "one-3": "running"}
