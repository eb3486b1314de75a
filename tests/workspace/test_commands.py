"""diff, merge, sync, discard, checkpoints and rollback, from the command line on real sessions."""

import shutil

import pexpect
import pytest

from tests.support.bench import files_in
from tests.support.person import CONTAINMENT, eventually


def on_terminal(person, *arguments):
    command = [*CONTAINMENT, *arguments]
    return pexpect.spawn(command[0], command[1:], cwd=person.repository, env=person.environment, timeout=60)


def state_of(person, name):
    return {session["name"]: session["state"] for session in person.json("ls")}[name]


@pytest.mark.both_users
def test_diff_is_a_patch_and_merge_lands_the_same(person):
    person.sh("echo more >> README.md; printf '\\0\\1' > binary", "--name", "work")
    copy = shutil.copytree(person.repository, person.root / "copy")
    person.call("git", "apply", input=person.containment("diff", input=b"").stdout, cwd=copy)
    assert person.containment("diff", "--stat").stdout.split("\n")[0].split() == [
        "modified",
        "+1",
        "-0",
        "README.md",
    ]
    assert "Merged 2 files" in person.containment("merge", "wo", "-m", "Mine").stdout
    assert files_in(person.repository) == files_in(copy)
    assert (person.git("log", "-1", "--format=%s"), state_of(person, "work")) == ("Mine", "merged")
    assert "nothing to merge" in person.containment("merge", "work").stderr


def test_on_a_terminal_the_diff_is_text_and_a_flagged_merge_asks(person):
    person.sh("printf '\\033]0;title\\007\\n' > tool; chmod +x tool", "--name", "work")
    drawn = on_terminal(person, "diff").read()
    assert b"+\\x1b]0;title\\x07" in drawn
    assert b"\x1b]" not in drawn
    assert "--yes" in person.containment("merge", status=125).stderr
    for answer in ("", "y"):
        assert not (person.repository / "tool").exists()
        terminal = on_terminal(person, "merge")
        terminal.expect_exact("[y/N]")
        terminal.sendline(answer)
        terminal.read()
    assert person.git("ls-files", "tool") == "tool"


def test_content_that_only_a_commit_holds_is_shown_before_it_lands(person):
    person.sh("echo smuggled > gone; git add -A; git commit -qm One; rm gone; echo x > x", "--name", "work")
    assert "+smuggled" in person.containment("merge", "--commits", status=125).stderr
    person.containment("merge", "--commits", "--yes")
    assert person.git("log", "--format=%s").split("\n")[1:] == ["One", "change"]


def test_a_conflict_names_the_ways_on_and_sync_is_one(person):
    person.sh("echo agent > README.md", "--name", "work")
    person.commit({"README.md": "person\n"})
    refusal = person.containment("merge", status=125).stderr
    assert all(way in refusal for way in ("README.md", "--markers", "--branch", "containment sync work"))
    terminal = on_terminal(person, "merge")
    terminal.expect_exact("[1-3]")
    terminal.sendline("3")
    said = terminal.read()
    assert b"Both sides changed README.md" in said and b"Go to it with: containment resume" in said
    assert "+<<<<<<< agent" in person.containment("diff").stdout
    assert (person.repository / "README.md").read_text() == "person\n"


def test_discard_confirms_and_the_work_stays_within_reach(person):
    person.sh("echo x > x", "--name", "work")
    assert "unmerged work" in person.containment("discard", status=125).stderr
    person.containment("discard", "--yes")
    person.containment("prune")
    assert state_of(person, "work") == "discarded"
    person.containment("merge", "work", "--apply")
    assert person.git("status", "--short") == "?? x"


@pytest.mark.slow
def test_a_running_session_is_checkpointed_merged_and_rolled_back(person):
    script = "echo 1 > one; read _; echo 2 > two; echo wrote; read _; ls"
    process = person.start("run", "--name", "work", "--", "sh", "-c", script)
    eventually(lambda: person.json("ls") and any(each["files"] for each in person.log("work", "checkpoint")))
    first = person.json("checkpoints", "work")[-1]["id"]
    assert f"merge work --checkpoint {first}" in person.containment("diff", "work").stderr
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "wrote\n"
    person.containment("merge", "work", "--checkpoint", first)
    assert person.git("ls-files").split() == ["README.md", "one"]
    undo = person.containment("rollback", "work", first).stdout.split()[-1]
    assert process.communicate("\n")[0].split() == ["README.md", "one"]
    person.containment("rollback", "work", undo)
    assert person.containment("diff", "work", "--stat").stdout.split()[-1] == "two"
    assert "no checkpoint" in person.containment("rollback", "work", "nope", status=125).stderr
