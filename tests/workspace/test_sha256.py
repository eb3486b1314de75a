"""A repository that names its objects by SHA-256."""

import shutil

import pytest


@pytest.fixture(autouse=True)
def sha256(person):
    shutil.rmtree(person.repository / ".git")
    person.git("init", "-q", "-b", "main", "--object-format=sha256")


@pytest.mark.slow
def test_a_session_from_its_start_to_its_merge(person):
    person.commit({"src/a": "1\n", "src/gone": "1\n", ".env": "A=1\n"})
    person.write({"mine": "uncommitted\n"})
    assert ".env" in person.containment("explain").stdout
    work = "echo 2 > src/a; git rm -q src/gone; git commit -qam First; printf '\\0' > binary"
    assert person.sh(f"{work}; git status --short", "--name", "s").stdout == "?? binary\n?? mine\n"
    person.call("git", "apply", "--check", input=person.containment("diff", "s").stdout)
    person.commit({"later": "1\n"})
    person.containment("sync", "s")
    person.containment("merge", "s", "--commits", "--yes")
    assert person.git("log", "-2", "--format=%s") == "Add binary\nFirst"
    assert person.git("status", "--short") == person.git("fsck", "--no-dangling") == ""
    assert person.states() == {"s": "merged"}
    assert person.inside("s", "cat src/a later").stdout == "2\n1\n"


def test_with_no_commit_yet_and_with_stashes_and_a_rollback(as_person, start):
    bench = start()
    bench.sh("echo 1 > new")
    bench.merge()
    bench.sh("git add .; git commit -qm new; echo 2 > new; git stash -q; git gc -q")
    bench.sh("echo 3 > new; git add new; echo 4 > new")
    saved = bench.workspace.checkpoint("end")
    assert bench.store.unsaved() == {"staged": ["new"]}
    bench.sh("git stash drop -q; rm new")
    bench.workspace.rollback(saved.id)
    assert bench.sh("cat new; git show stash:new") == "4\n2"
    assert bench.changes() == {"new": "modified"}


def test_an_inner_repository_may_have_the_other_format(as_person, start):
    inner = as_person.repository / "inner"
    as_person.git("init", "-q", "--object-format=sha1", inner)
    as_person.write({"a": "1\n"}, inner)
    as_person.git("add", "a", cwd=inner)
    bench = start()
    assert (bench.sh("cat inner/a"), bench.changes()) == ("1", {})
