"""Merging over several rounds: branches, merges that are undone, and a project that moves."""

import re
import shutil

import pytest

from containment.inside.workspace.entries import MAX_FILE_SIZE
from tests.support.box import Box
from tests.support.person import eventually

LINES = "".join(f"line {number}\n" for number in range(1, 41))


@pytest.fixture
def person(person):
    person.commit({"text": LINES})
    return person


def changed(person, name="s"):
    return [line.split()[-1] for line in person.containment("diff", name, "--stat").stdout.splitlines()]


@pytest.mark.slow
def test_a_branch_gets_a_commit_for_each_round_and_the_work_stays(person):
    person.sh("echo f > f.py; echo x > run; chmod +x run", "--name", "s")
    person.containment("merge", "s", "--branch", "try", "--yes")
    assert person.states() == {"s": "merged"}
    assert person.inside("s", "cat f.py; echo g >> f.py").stdout == "f\n"
    assert person.states() == {"s": "kept"}
    person.containment("merge", "s", "--branch", "try")  # what was flagged has landed already
    assert person.git("log", "--format=%s", "main..try").split("\n") == ["Update f.py", "Add f.py, run"]
    assert "nothing to merge to try" in person.containment("merge", "s", "--branch", "try").stderr
    assert person.git("status", "--short") == "" and changed(person) == ["f.py", "run"]
    person.containment("merge", "s", "--branch", "second", "--yes")
    person.containment("merge", "s", "--yes")
    assert len({person.git("rev-parse", f"{name}^{{tree}}") for name in ("main", "try", "second")}) == 1


@pytest.mark.slow
def test_a_later_round_keeps_what_others_added_and_leaves_out_what_a_sync_brought(person):
    person.sh("echo f > f.py; git add -A; git commit -qm One", "--name", "s")
    person.containment("merge", "s", "--branch", "try", "--commits")
    person.git("switch", "-q", "try")
    person.commit({"theirs": "t\n"}, "Theirs")
    person.inside("s", "echo g >> f.py; git commit -qam Two")
    assert "checked out" in person.containment("merge", "s", "--branch", "try", status=125).stderr
    person.git("switch", "-q", "main")
    person.commit({"newer": "n\n"})
    person.containment("sync", "s")
    person.inside("s", "echo h >> f.py")
    person.containment("merge", "s", "--branch", "try", "--commits")
    assert person.git("log", "--format=%s", "main..try").split("\n") == [
        "Update f.py",
        "Two",
        "Theirs",
        "One",
    ]
    assert person.git("ls-tree", "--name-only", "try").split() == ["README.md", "f.py", "text", "theirs"]
    assert person.git("show", "try:f.py") == "f\ng\nh"


@pytest.mark.slow
def test_a_branch_that_was_deleted_starts_anew_and_another_of_its_name_is_refused(person):
    person.sh("echo f > f.py", "--name", "s")
    for _ in range(2):
        person.containment("merge", "s", "--branch", "try")
        assert person.git("show", "try:f.py") == "f"
        person.git("branch", "-D", "try")
    person.git("branch", "try")
    assert "exists already" in person.containment("merge", "s", "--branch", "try", status=125).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "rewrite",
    ["git rebase main", "git commit --amend -m Better", "echo mine >> g; git commit -a --amend -m Mine"],
)
def test_a_branch_that_the_person_rewrote_takes_the_next_round(person, rewrite):
    person.sh("echo f > f; echo g > g", "--name", "s")
    person.containment("merge", "s", "--branch", "try")
    person.commit({"newer": "n\n"})
    person.call("sh", "-ec", f"git switch try; {rewrite}; git switch main")
    tip = person.git("rev-parse", "try")
    person.inside("s", "echo more >> f")
    person.containment("merge", "s", "--branch", "try")
    assert person.git("show", "--format=%P", "--name-only", "try").split() == [tip, "f"]


@pytest.mark.slow
def test_a_branch_that_is_being_rebased_takes_no_round(person):
    person.sh("echo f > f", "--name", "s")
    person.containment("merge", "s", "--branch", "try")
    person.commit({"f": "clash\n"})
    person.call("git", "rebase", "main", "try", status=1)
    person.inside("s", "echo g > g")
    assert "being rebased" in person.containment("merge", "s", "--branch", "try", status=125).stderr
    person.call("sh", "-ec", "git rebase --abort; git switch main")
    person.containment("merge", "s", "--branch", "try")


@pytest.mark.slow
def test_a_round_that_only_takes_something_out_is_still_to_merge(person):
    person.sh("echo a > a; echo b > b", "--name", "s")
    person.containment("merge", "s", "--branch", "try")
    person.inside("s", "rm b")
    person.containment("merge", "s", "--branch", "try")
    person.git("merge", "try~")
    assert changed(person) == ["b"]
    person.git("merge", "try")
    assert changed(person) == []
    person.inside("s", "true")
    person.inside("s", "rm a")
    assert (changed(person), person.states()) == (["a"], {"s": "kept"})


@pytest.mark.parametrize("how", ["--ff-only", "--squash"])
def test_once_the_person_has_merged_the_branch_only_newer_work_is_left(person, how):
    box = Box(person, name="s")
    box.ok("echo f > f.py; echo d > done")
    box.host("merge", "--branch", "try")
    person.git("merge", how, "try")
    person.git("commit", "--allow-empty", "-qm", "Take it")
    box.ok("echo g >> f.py")
    assert changed(person) == ["f.py"]
    box.host("merge")
    assert person.git("show", "HEAD:f.py") == "f\ng"


@pytest.mark.slow
def test_what_came_by_a_branch_can_be_taken_out_again(person):
    person.sh("echo f > f.py", "--name", "s")
    person.containment("merge", "s", "--branch", "try")
    person.git("merge", "try")
    person.inside("s", "rm f.py")
    person.containment("merge", "s")
    assert not (person.repository / "f.py").exists() and changed(person) == []


@pytest.mark.slow
def test_a_branch_is_seen_to_arrive_in_a_file_that_a_sync_has_changed(person):
    person.sh("sed -i 's/^line 2$/agent/' text", "--name", "s")
    person.containment("merge", "s", "--branch", "try")
    person.commit({"text": LINES + "mine\n"})
    person.containment("sync", "s")
    assert changed(person) == ["text"]
    person.git("cherry-pick", "try")
    assert changed(person) == []
    person.inside("s", "sed -i 's/^agent$/again/' text")
    person.containment("merge", "s")
    assert person.git("show", "HEAD:text") == LINES.replace("line 2\n", "again\n") + "mine"


@pytest.mark.slow
@pytest.mark.parametrize("between", [(), ("exec", "s", "--", "true"), ("sync", "s"), ("rollback", "s", "c2")])
@pytest.mark.parametrize(
    ("way", "undo"), [(("--apply",), ("restore", ".")), (("--commits",), ("reset", "--hard", "HEAD~"))]
)
def test_a_merge_that_was_undone_can_land_again(person, way, undo, between):
    person.sh("sed -i 's/^line 2$/agent/' text && git commit -qam Edit", "--name", "s")
    last = person.json("checkpoints", "s")[-1]["id"]
    person.containment("merge", "s", *way)
    assert changed(person) == []
    person.git(*undo)
    person.commit({"text": LINES + "mine\n"})
    if between:
        person.containment(*(last if word == "c2" else word for word in between))
    assert changed(person) == ["text"]
    person.containment("merge", "s", "--checkpoint", last, "--commits")
    assert person.git("show", "HEAD:text") == LINES.replace("line 2\n", "agent\n") + "mine"
    assert (person.git("log", "-1", "--format=%s"), changed(person)) == ("Edit", [])


@pytest.mark.slow
def test_a_merge_that_was_undone_after_a_sync_of_the_same_files_can_land_again(person):
    person.sh("sed -i 's/^line 2$/agent/' text; echo new > new", "--name", "s")
    person.containment("merge", "s")
    person.call("sh", "-ec", "echo mine | tee -a text new")
    person.containment("sync", "s")
    person.git("reset", "--hard", "HEAD~")
    assert changed(person) == ["new", "text"]
    person.containment("merge", "s")
    assert person.git("show", "HEAD:text") == LINES.replace("line 2\n", "agent\n").strip()


@pytest.mark.slow
def test_an_edit_that_the_person_dropped_does_not_come_back_as_the_agents(person):
    person.sh("sed -i 's/^line 2$/agent/' text", "--name", "s")
    person.containment("merge", "s", "--apply")
    person.call("sh", "-ec", "echo mine >> text")
    person.containment("sync", "s")
    person.inside("s", "sed -i 's/^agent$/again/' text")
    person.containment("merge", "s", "--apply")
    person.git("restore", ".")
    person.containment("merge", "s")
    assert person.git("show", "HEAD:text") == LINES.replace("line 2\n", "again\n").strip()


def test_an_undone_merge_is_not_mistaken_for_an_older_one(person):
    person.sh("sed -i 's/^line 2$/first/' text", "--name", "s")
    person.containment("merge", "s", "--apply")
    person.git("restore", ".")
    person.inside("s", "sed -i 's/^first$/line 2/; s/^line 30$/second/' text")
    person.containment("merge", "s")
    person.inside("s", "sed -i 's/^line 2$/first/; s/^second$/line 30/' text")
    person.containment("merge", "s")
    person.git("reset", "--hard", "HEAD~")
    person.containment("merge", "s")
    assert person.git("show", "HEAD:text") == LINES.replace("line 2\n", "first\n").strip()


@pytest.mark.slow
@pytest.mark.parametrize("first", [("--branch", "try"), ()], ids=["by a branch", "by an undone commit"])
def test_an_earlier_round_that_comes_in_late_does_not_hide_the_newer_work(person, first):
    person.sh("sed -i 's/^line 2$/first/' text; echo x > dropped", "--name", "s")
    person.containment("merge", "s", *first)
    if not first:
        person.git("branch", "try")
        person.git("reset", "--hard", "HEAD~")
    person.inside("s", "sed -i 's/^first$/second/' text; rm dropped")
    person.containment("merge", "s", "--apply", "--yes")
    person.git("restore", ".")
    person.git("merge", "try")
    assert changed(person) == ["dropped", "text"]
    person.inside("s", "echo c > later")
    assert "you took an earlier form" in person.containment("merge", "s", status=125).stderr
    person.containment("merge", "s", "--yes")
    assert person.git("show", "HEAD:text") == LINES.replace("line 2\n", "second\n").strip()
    assert not (person.repository / "dropped").exists() and changed(person) == []
    person.git("revert", "--no-edit", "HEAD")
    assert changed(person) == []


@pytest.mark.slow
def test_what_the_person_took_out_of_a_merge_does_not_slip_back(person):
    box = Box(person, name="s")
    box.ok("echo a > wanted; echo b > unwanted")
    box.host("merge", "--apply")
    (person.repository / "unwanted").unlink()
    box.ok("echo c > later")
    assert "you undid this" in box.host("merge", status=125).stderr
    person.commit({})
    box.host("merge")
    person.git("revert", "--no-edit", "HEAD")
    box.ok("echo d > last")
    box.host("merge")
    assert person.git("ls-files").split() == ["README.md", "last", "text", "wanted"]


def switch_branch(person):
    person.git("switch", "-c", "feature")
    person.containment("merge", "s")
    person.git("switch", "main")
    return "put this on feature"


def take_out_and_sync(person):
    person.containment("merge", "s", "--apply")
    (person.repository / "unwanted").unlink()
    person.write({"README.md": "mine\n"})
    person.containment("sync", "s")
    return "you undid this"


def reformat_and_revert(person):
    person.containment("merge", "s", "--apply")
    person.commit({"wanted": "a  # formatted\n", "unwanted": "b  # formatted\n"})
    person.git("revert", "--no-edit", "HEAD")
    return "you undid this"


def squash_part_of_a_branch(person):
    person.containment("merge", "s", "--branch", "try")
    person.git("merge", "--squash", "try")
    person.git("rm", "-f", "unwanted")
    person.commit({})
    return "took the rest of a merge from try"


@pytest.mark.slow
@pytest.mark.parametrize(
    "act", [switch_branch, take_out_and_sync, reformat_and_revert, squash_part_of_a_branch]
)
def test_what_an_earlier_merge_left_out_of_the_checkout_needs_a_yes(person, act):
    person.sh("echo a > wanted; echo b > unwanted", "--name", "s")
    reason = act(person)
    person.inside("s", "echo c > later")
    assert re.search(f"unwanted: .*{reason}", person.containment("merge", "s", status=125).stderr)
    person.containment("merge", "s", "--yes")
    person.inside("s", "echo d | tee -a later unwanted")
    person.containment("merge", "s")
    assert (person.repository / "unwanted").read_text() == "b\nd\n"


def test_a_file_that_outgrew_the_limit_never_lands_in_an_older_form(person):
    box = Box(person, name="s")
    box.ok("head -c 1000000 /dev/urandom > big.bin; echo more >> text")
    eventually(lambda: changed(person) == ["big.bin", "text"])
    box.ok(f"truncate -s {MAX_FILE_SIZE + 1} big.bin text; echo x > x")
    box.finish()
    assert "big.bin, text (not saved" in person.containment("merge", "s", "--yes").stderr
    assert person.git("show", "--format=", "--name-only") == "x"
    assert person.states() == {"s": "kept"}


@pytest.mark.slow
@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_project_merges_and_a_stranger_in_its_place_gets_nothing(person, move):
    person.commit({".gitignore": "node_modules\n", "sub/file": "\n"})
    person.write({"node_modules/lent": "lent\n"})
    old = person.repository
    person.sh("echo W > w; echo P > ../node_modules/lent", "--name", "s", cwd=old / "sub")
    new = move(old, person.home / "moved")
    shutil.rmtree(old, ignore_errors=True)
    assert "no longer at" in person.containment("merge", "s", cwd=person.root, status=125).stderr
    old.mkdir()
    person.git("init", "-q")
    person.commit({"stranger": "\n"})
    for command in (("merge", "s", "--yes"), ("sync", "s"), ("resume", "s")):
        assert "another project" in person.containment(*command, status=125).stderr
    assert "+W" in person.containment("diff", "s").stdout
    person.containment("merge", "s", cwd=new)
    assert person.git("show", "HEAD:sub/w", cwd=new) == "W"
    assert person.inside("s", "pwd; cat ../node_modules/lent; echo X > x").stdout == f"{new}/sub\nP\n"
    person.containment("merge", "s")
    assert person.git("show", "HEAD:sub/x", cwd=new) == "X"
    assert (person.git("ls-files", "-co"), person.json("ls")[0]["repository"]) == ("stranger", str(new))


def test_a_project_with_no_commit_is_known_too(person):
    shutil.rmtree(person.repository / ".git")
    person.git("init", "-q")
    person.sh("echo W > w", "--name", "s")
    new = shutil.move(person.repository, person.home / "moved")
    person.repository.mkdir()
    person.git("init", "-q")
    assert "another project" in person.containment("merge", "s", status=125).stderr
    person.containment("merge", "s", cwd=new)
    assert (new / "w").exists() and not (person.repository / "w").exists()


@pytest.mark.slow
def test_another_checkout_of_the_project_gets_the_work_only_with_a_yes(person):
    worktree = person.home / "feature"
    person.git("worktree", "add", "-b", "feature", worktree)
    person.sh("echo W > w", "--name", "s", cwd=worktree)
    person.git("worktree", "remove", worktree)
    assert "would land in this one" in person.containment("merge", "s", status=125).stderr
    for command in ("sync", "resume"):
        assert "another checkout" in person.containment(command, "s", status=125).stderr
    assert "w" not in person.git("ls-files", "-co").split()
    person.containment("merge", "s", "--yes")
    assert person.git("show", "HEAD:w") == "W"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "agent"), [(b"old\n", "rm f"), (b"\0old", r"printf '\0agent' > f")], ids=["deleted", "binary"]
)
def test_a_conflict_that_a_sync_cannot_mark_needs_a_yes(person, before, agent):
    person.commit({"f": before})
    person.sh(agent, "--name", "s")
    person.write({"f": before + b"mine\n"})
    person.containment("sync", "s")
    assert "would replace it" in person.containment("merge", "s", status=125).stderr
    assert (person.repository / "f").read_bytes() == before + b"mine\n"
    person.containment("merge", "s", "--yes")
    person.inside("s", "echo later > f; echo text > g")
    assert "would replace it" not in person.containment("merge", "s", status=None).stderr
    assert (person.repository / "f").read_text() == "later\n"
