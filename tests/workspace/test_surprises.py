"""States in which work could vanish, or something could land that nobody saw."""

import pytest

from containment.workspace.merge import Mode
from containment.workspace.threeway import ConflictReason
from tests.support.bench import files_in


def test_an_empty_file_is_never_taken_for_renamed(as_person, start):
    as_person.commit({"old/__init__.py": ""})
    bench = start()
    bench.sh("echo 'import os' > old/__init__.py")
    as_person.git("rm", "-q", "old/__init__.py")
    as_person.commit({"conftest.py": ""})
    assert [each.reason for each in bench.merge().conflicts] == [ConflictReason.DELETED]
    assert (as_person.repository / "conftest.py").read_text() == ""


def test_a_deletion_does_not_follow_the_persons_rename(as_person, start):
    as_person.write({"draft": "never committed\n"})
    bench = start()
    bench.sh("rm draft")
    (as_person.repository / "draft").rename(as_person.repository / "keep")
    assert [(each.path, each.reason) for each in bench.merge().conflicts] == [
        ("keep", ConflictReason.DELETED)
    ]
    assert (as_person.repository / "keep").exists()


@pytest.mark.parametrize(("theirs", "script"), [("a/b", "rm -rf a; touch a"), ("a", "mkdir a; touch a/b")])
def test_the_persons_deletion_is_not_committed_to_make_room(as_person, start, theirs, script):
    as_person.commit({theirs: "theirs\n"})
    (as_person.repository / theirs).unlink()
    bench = start()
    bench.sh(script)
    assert bench.merge().mode is Mode.APPLY
    assert as_person.git("show", f"HEAD:{theirs}") == "theirs"


def test_a_filter_does_not_run_the_script_that_the_merge_brings(as_person, start):
    as_person.git("config", "filter.tidy.clean", "sh tidy.sh")
    as_person.commit({"tidy.sh": "cat\n", ".gitattributes": "*.txt filter=tidy\n", "a.txt": "a\n"})
    bench = start()
    bench.sh("echo 'touch .git/ran; cat' > tidy.sh; echo b > a.txt")
    assert bench.merge().commit
    assert not (as_person.repository / ".git/ran").exists()
    assert as_person.git("status", "--short") == ""
    assert (as_person.repository / ".git/ran").exists()


def test_a_large_repository_with_a_submodule_starts_from_the_same_files(as_person, start):
    as_person.git("clone", "-q", ".", "inner")
    as_person.commit({f"{'long-' * 40}/{n}": "same\n" for n in range(800)})
    bench = start()
    assert files_in(bench.workspace.worktree) == files_in(as_person.repository)
    assert (bench.sh("git status --short"), bench.changes()) == ("", {})


def test_a_commit_in_an_unknown_encoding_merges(person):
    person.sh("echo x > x; git add x; git -c i18n.commitEncoding=unheard-of commit -qm Odd")
    person.containment("merge")
    assert person.git("log", "-1", "--format=%s") == "Odd"


def test_an_empty_checkpoint_id_is_not_the_latest(person):
    person.sh("echo x > x")
    assert "no checkpoint" in person.containment("merge", "--checkpoint", "", status=125).stderr


def test_a_name_from_inside_cannot_start_a_line_of_its_own(person):
    person.sh("echo x > 'a\nAll is well.lock'")
    assert "a\\nAll is well.lock" in person.containment("merge", "--yes").stderr


def test_ignored_files_outlive_a_merge_and_are_named(person):
    person.sh("printf 'out\\n' > .gitignore; mkdir out; echo result > out/data", "--name", "work")
    assert "out/" in person.containment("merge").stderr
    assert person.containment("exec", "work", "--", "cat", "out/data").stdout == "result\n"


@pytest.mark.parametrize(
    ("script", "left"),
    [
        ("echo x > a.log", ["a.log"]),
        ("mkdir d; echo '*' > d/.gitignore", ["d/.gitignore"]),
        ("mkdir -p b.log/deep; touch b.log/deep/x", ["b.log/"]),
        ("git init -q inner", ["inner/.git"]),
        ("mkdir -p empty.log/deep", []),
    ],
)
def test_a_worktree_stays_while_it_alone_holds_a_file(as_person, start, script, left):
    as_person.commit({".gitignore": "*.log\n"})
    bench = start()
    bench.sh(script)
    bench.workspace.checkpoint("end")
    bench.workspace.drop_worktree()
    assert (bench.store.only_in_worktree(), bench.store.has_unmerged_work()) == (left, False)
    assert bench.workspace.worktree.exists() == bool(left)
