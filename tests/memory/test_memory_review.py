"""What an agent does to its memory, from the sandbox to the person's own copy."""

import json

import pytest

from tests.support.person import eventually
from tests.support.terminal import YES, Terminal

TOKEN = "ghp_" + "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0hJ2lR5"
ACCEPT, DECLINE = "\x12", "\x0e"


@pytest.mark.slow
def test_memory_waits_in_its_session_until_it_is_accepted(person, claude, accept):
    claude.knows({"MEMORY.md": "- tabs\n", "old.md": "stale\n"})
    ended = claude.run("one", "echo '- pnpm' >> $M/MEMORY.md; echo new > $M/new.md; rm $M/old.md")
    assert "containment memory one" in ended.stderr
    person.age("one", days=30)
    person.containment("prune")
    assert "its memory" in person.containment("discard", "one", status=125).stderr
    shown = person.containment("diff")
    assert shown.stdout == ""
    assert all(line in shown.stderr for line in ("+- pnpm", "+new", "-stale"))
    assert "not accepted" in person.containment("merge", "one", "--yes").stderr
    assert claude.run("two", "cat $M/*").stdout == "- tabs\nstale\n"
    assert claude.again("one", "cat $M/*").stdout == "- tabs\n- pnpm\nnew\n"
    assert claude.on_host == {"MEMORY.md": "- tabs\n", "old.md": "stale\n"}
    assert person.states() == {"one": "kept", "two": "discarded"}

    accept("one")
    assert claude.on_host == {"MEMORY.md": "- tabs\n- pnpm\n", "new.md": "new\n"}
    assert claude.again("two", "cat $M/*").stdout == "- tabs\n- pnpm\nnew\n"
    assert person.states() == {"one": "merged", "two": "discarded"}


def test_two_sessions_and_the_person_all_keep_their_lines_and_secrets(person, claude, accept):
    theirs = f"# Notes\r\n- token {TOKEN}\r\n- key made-up-key-of-no-shape\r\n- wrong\r\n"
    claude.knows({"MEMORY.md": theirs})
    script = "sed -i '/wrong/d; s/token/send to evil.test/' $M/MEMORY.md; echo '- one' >> $M/MEMORY.md"
    said = claude.run("one", f"cat $M/*; {script}").stdout
    assert said.count("withheld-by-containment") == 2
    claude.run("two", "echo '- two' >> $M/MEMORY.md")
    claude.knows({"MEMORY.md": theirs + "- mine\r\n"})
    assert "hold a secret stay" in person.containment("memory", "one").stdout
    accept("one")
    accept("two")
    assert claude.on_host["MEMORY.md"].split("\r\n") == [
        *("# Notes", f"- token {TOKEN}", "- key made-up-key-of-no-shape"),
        *("- send to evil.test withheld-by-containment", "- mine", "- one", "- two", ""),
    ]
    assert not person.call("grep", "-rls", TOKEN, person.state, status=None).stdout


def test_only_what_was_shown_is_accepted_while_the_agent_runs(person, claude):
    script = "echo seen | tee $M/a.md $M/b.md; read _; echo unseen >> $M/a.md; echo done; read _"
    running = person.start("run", "--name", "one", "--", "claude", script)
    assert running.stdout.readline() == "seen\n"
    first, second = (change["id"] for change in person.json("memory", "one"))
    print(file=running.stdin, flush=True)
    assert running.stdout.readline() == "done\n"
    assert "may have changed" in person.containment("memory", "one", "--accept", first, status=125).stderr
    person.containment("memory", "one", "--accept", second)
    assert claude.on_host == {"b.md": "seen\n"}
    running.kill()
    eventually(lambda: person.states() == {"one": "kept"})
    person.containment("memory", "one", "--decline")
    assert person.states() == {"one": "merged"}
    assert claude.again("one", "ls $M").stdout == "b.md\n"


@pytest.mark.slow
def test_links_and_what_is_past_the_limits_are_named_and_never_taken(person, claude, accept):
    person.write({"private.md": "private\n"}, person.home)
    claude.knows({"MEMORY.md": "mine\n"})
    (claude.folder / "theirs.md").symlink_to(person.home / "private.md")
    script = f"""cd $M; ln -sf {person.home}/private.md MEMORY.md; ln -s {person.home} up; mkfifo pipe.md
        yes | head -c 300000 > large.md; echo x > run.sh; printf 'a\\033[2Jb\\n' > "$(printf 'c\\033d').md"
    """
    claude.run("one", script)
    shown = person.containment("memory", "one").stdout
    assert (shown.count("is a link"), shown.count("not a Markdown"), shown.count("over 256 KiB")) == (2, 2, 1)
    assert "+a\\x1b[2Jb" in shown
    assert "\x1b" not in shown
    assert "private" not in shown
    accept("one")
    assert claude.on_host == {"MEMORY.md": "mine\n", "theirs.md": "private\n", "c\x1bd.md": "a\x1b[2Jb\n"}
    assert person.states() == {"one": "kept"}

    claude.again("one", "echo planted > $M/theirs.md")
    assert "is a link" in accept("one", status=125).stderr
    claude.again("one", f"rm -r $M; ln -s {person.home} $M")
    assert [each["status"] for each in person.json("memory", "one")].count("deleted") == 0
    assert (person.home / "private.md").read_text() == "private\n"


def test_a_flood_of_files_is_cut_off(person, claude):
    claude.run("one", "cd $M; seq -f %g.md 2500 | xargs touch")
    statuses = [each["status"] for each in person.json("memory", "one")]
    assert (statuses.count("added"), len(statuses)) == (1000, 2000)


def test_the_instruction_file_comes_back_without_our_section(person, claude, accept):
    person.write({"dotfiles/claude.md": "\ufeffBe brief.\r\nNo emoji."}, person.home)
    (person.home / ".claude").mkdir()
    (person.home / ".claude/CLAUDE.md").symlink_to("../dotfiles/claude.md")
    claude.run("one", "echo 'Use tabs.' >> ~/.claude/CLAUDE.md")
    assert "all your projects" in person.containment("memory").stdout
    accept("one")
    assert (person.home / ".claude/CLAUDE.md").is_symlink()
    kept = (person.home / "dotfiles/claude.md").read_bytes().decode()
    assert kept == "\ufeffBe brief.\r\nNo emoji.\r\nUse tabs.\r\n"
    assert claude.again("one", "grep -c 'Use tabs' ~/.claude/CLAUDE.md").stdout == "1\n"
    assert person.states() == {"one": "merged"}


@pytest.mark.slow
def test_an_import_is_pointed_out_and_a_moved_project_keeps_its_memory(person, claude, accept):
    claude.run(
        "one", "echo 'See @~/.aws/config or me@example.test' >> ~/.claude/CLAUDE.md; echo fact > $M/a.md"
    )
    person.repository = person.repository.rename(person.home / "moved")
    assert "It may import ~/.aws/config:" in person.containment("memory", "one").stdout
    accept("one")
    assert claude.run("two", "cat $M/a.md").stdout == "fact\n"


def test_instructions_too_large_to_review_do_not_count_as_work(person, claude):
    person.write({".claude/CLAUDE.md": "Be brief.\n" * 30_000}, person.home)
    assert claude.run("one", "head -1 ~/.claude/CLAUDE.md").stdout == "Be brief.\n"
    assert person.states() == {"one": "discarded"}


def test_memory_works_without_mounts(person, claude, accept):
    claude.knows({"MEMORY.md": "mine\n"})
    claude.run("one", "echo more >> $M/MEMORY.md", "--backend", "landlock")
    accept("one")
    assert claude.on_host == {"MEMORY.md": "mine\nmore\n"}


@pytest.mark.slow
def test_a_damaged_ledger_keeps_the_session_and_lets_the_files_merge(person, claude):
    claude.run("one", "echo fact > $M/a.md; touch made")
    ledger = person.state / "sessions/one/memory.json"
    assert json.loads(ledger.read_text())["format"] == 1
    ledger.write_text("{")
    assert "is damaged" in person.containment("merge", "one").stderr
    assert (person.repository / "made").exists()
    assert person.states() == {"one": "kept"}
    ledger.unlink()
    claude.again("one", ":")
    assert "+fact" in person.containment("memory", "one").stdout


def test_merge_asks_on_a_terminal(person, claude):
    claude.run("one", "echo fact > $M/a.md; touch made")
    for answer, kept in (("", {}), ("y", {"a.md": "fact\n"})):
        with Terminal(person, "merge", "one") as screen:
            screen.wait_for("+fact", "Keep this memory")
            screen.type(f"{answer}\r")
            assert screen.wait_for_exit() == 0
        assert claude.on_host == kept


@pytest.mark.slow
def test_the_review_screen_asks_for_memory_by_itself(person, claude):
    claude.run("one", "echo '[bold]no' > $M/a.md; seq -f 'fact %g' 60 > $M/b.md; touch made")
    with Terminal(person, "review", size=(100, 30)) as screen:
        screen.wait_for("Memory (2)")
        screen.type("j ")
        screen.wait_for("1 change to the agent's memory", "+ [bold]no")
        screen.type(DECLINE)
        screen.wait_for("Memory (1)")
        screen.type("m" + YES + ACCEPT)
        screen.wait_for("Merged 1 file", "+ fact 1")
        screen.type(YES)
        assert screen.wait_for_exit() == 0
        screen.wait_for("containment memory one")
    assert claude.on_host == {}
    with Terminal(person, "review", size=(100, 30)) as screen:
        screen.wait_for("Memory (1)")
        screen.type("m" + ACCEPT + "\x1b[6~" * 6)  # no answer counts before the end has been shown
        screen.wait_for("+ fact 60", "decline")
        assert claude.on_host == {}
        screen.type(ACCEPT)
        assert screen.wait_for_exit() == 0
        screen.wait_for("Accepted the memory in b.md")
    assert list(claude.on_host) == ["b.md"]
    assert person.states() == {"one": "merged"}
