"""What of the project is left out and named, and how it comes into a session that exists."""

import shlex

import pytest

from containment.workspace.copies import with_modes
from tests.support.person import eventually

LOCAL = ".claude/settings.local.json"


def left_out(person, *flags):
    return {each["what"]: each for each in person.json("explain", *flags)["left_out"]}


def let_in(person, what):
    person.containment(*shlex.split(left_out(person)[what]["command"])[1:])


def give(bench, files):
    bench.workspace.prepare(injected=with_modes(files))


def unsaved(bench):
    bench.workspace.checkpoint("end")
    return bench.store.unsaved()


def test_given_files_never_merge_and_are_work_only_once_changed(as_person, start):
    as_person.commit({".gitignore": "*.local.*\n"})
    bench = start()
    for content in (b"1", b"2"):
        give(bench, {LOCAL: content})
        assert bench.sh(f"cat {LOCAL}; touch {LOCAL}; git status --short") == content.decode()
        assert (bench.changes(), unsaved(bench)) == ({}, {})
    bench.sh(f"echo agent > {LOCAL}; rm .gitignore")
    bench.reopen()
    give(bench, {LOCAL: b"2"})
    assert (bench.changes(), unsaved(bench)) == ({".gitignore": "deleted"}, {"carried": [LOCAL]})
    give(bench, {LOCAL: b"3"})
    assert bench.sh(f"cat {LOCAL} $(git rev-parse --git-dir)/replaced/*/{LOCAL}") == "3agent"
    assert unsaved(bench) == {"git": ["replaced"]}
    bench.sh(f"rm {LOCAL}")
    give(bench, {LOCAL: b"3"})
    assert bench.sh(f"cat {LOCAL}") == "3"
    give(bench, {})
    bench.sh(f"test ! -e {LOCAL}")


def test_nothing_is_given_where_a_path_is_tracked_not_ignored_or_behind_a_link(as_person, start):
    (as_person.repository / "linked").symlink_to("elsewhere")
    as_person.commit({"a.local.md": "tracked"})
    as_person.commit({".gitignore": "*.local.*\n"})
    bench = start()
    give(
        bench,
        dict.fromkeys(["a.local.md", "plain", "linked/b.local.md", "../c.local.md", "d.local.md"], b"x"),
    )
    assert bench.sh("cat *.local.md; ls").split() == [
        "trackedxREADME.md",
        "a.local.md",
        "d.local.md",
        "linked",
    ]
    assert bench.sh("echo 2 > a.local.md") == ""
    assert bench.changes() == {"a.local.md": "modified"}


@pytest.mark.parametrize("content", ["private", "shared"])
def test_a_given_file_gives_way_once_the_project_tracks_that_path(as_person, start, content):
    as_person.commit({".gitignore": "*.local.*\n"})
    bench = start()
    give(bench, {LOCAL: b"private"})
    as_person.commit({".gitignore": "", LOCAL: content})
    assert bench.workspace.sync() == []
    give(bench, {})
    assert (bench.sh(f"cat {LOCAL}"), bench.changes()) == (content, {})


def test_a_fixture_is_shown_while_it_equals_the_committed_file(as_person, start):
    names = ["tests/apps/.env", "tests/edited/.env", "tests/staged/.env", "contest/.env", ".env"]
    as_person.commit(dict.fromkeys(names, "A=1\n"))
    as_person.write(dict.fromkeys([*names[1:3], "tests/new/.env"], "A=2\n"))
    as_person.git("add", "tests/staged")
    listing = "find . -name .env"
    assert start("commit", from_ref="HEAD").sh(f"{listing} | wc -l") == "3"
    assert start("hardened", full_history=False).sh(listing) == ""
    bench = start()
    assert bench.sh(f"{listing}; git status --short") == "./tests/apps/.env"
    assert {each.what for each in bench.left_out()} == {*names[1:], "tests/new/.env"}
    bench.sh("echo B=1 >> tests/apps/.env")
    assert bench.merge().commit


def test_a_fixture_that_the_person_fills_with_a_secret_is_not_synced(as_person, start):
    as_person.commit({"tests/.env": "A=1\n"})
    bench = start()
    as_person.write({"tests/.env": "A=real\n"})
    bench.workspace.sync()
    assert bench.sh("cat tests/.env") == "A=1"


def test_what_is_let_in_later_is_no_change_and_survives_a_rollback(as_person, start):
    as_person.commit({".env": "A=1\n", ".gitignore": "data/\nmore/\n"})
    files = {
        "new.env": "B\n",
        "mine.env": "C\n",
        "data/.env": "D\n",
        "more/.env": "E\n",
        "more/own": "theirs",
    }
    as_person.write(files | {"more/large": bytes(3 << 20)})
    bench = start(carry=["data"])
    bench.sh("echo agent > mine.env; mkdir more; echo agent > more/own")
    reveal = ["./.env", "new.env", "mine.env", "data/.env"]
    for _ in range(2):
        bench.workspace.reveal_and_carry(bench.checkout, reveal, ["data", "more"])
        assert bench.sh("cat .env new.env mine.env data/.env more/own").split() == [
            "A=1",
            "B",
            "agent",
            "D",
            "agent",
        ]
        assert bench.sh("test ! -e more/.env; wc -c < more/large") == str(3 << 20)
        assert (bench.changes(), unsaved(bench)) == ({"mine.env": "added"}, {"carried": ["more/own"]})
    assert [(each.what, each.command) for each in bench.left_out(reveal=reveal)] == [
        ("mine.env", ""),
        ("more/.env", "containment config add --here reveal more/.env"),
    ]
    assert bench.sh("echo A=2 > .env; git diff --name-only") == ".env"
    bench.workspace.rollback("c1")
    bench.workspace.reveal_and_carry(bench.checkout, reveal, ["data", "more"])
    assert bench.sh("cat .env mine.env") == "A=1\nC"
    assert bench.changes() == {}


@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_link_at_a_carried_path_is_followed_only_while_it_is_the_persons(as_person, start, is_tracked):
    as_person.commit({".gitignore": "data\n"})
    as_person.write({"private/.env": "A=1\n", "private/x": "1"}, as_person.home)
    (as_person.repository / "data").mkdir()
    bench = start(carry=["data"])
    (as_person.repository / "data").rmdir()
    (as_person.repository / "data").symlink_to(as_person.home / "private")
    if is_tracked:
        as_person.git("add", "-f", "data")
    bench.workspace.reveal_and_carry(bench.checkout, [".env"], ["data"])
    assert bench.sh("ls -A data") == ("" if is_tracked else ".env")
    bench.workspace.drop_worktree()
    bench.workspace.prepare()
    assert bench.sh("cat data/x || true") == ("" if is_tracked else "1")


@pytest.mark.slow
@pytest.mark.parametrize("state", ["kept", "running"])
def test_reveal_and_carry_reach_a_session_that_exists(person, state):
    person.commit({"app/.env": "A=1\n", ".env": "B=1\n", ".gitignore": "data/\n"})
    person.write({"data/rows": "rows\n"})
    process = person.start("run", "--name", "work", "--", "sh", "-c", "echo x > x; echo up; cat > /dev/null")
    assert process.stdout.readline() == "up\n"
    if state == "kept":
        process.stdin.close()
        process.wait()
    eventually(lambda: person.states() == {"work": state})
    person.inside("work", "test ! -e .env")
    let_in(person, ".env")
    person.containment("config", "add", "--here", "carry", "data")
    assert person.inside("work", "test ! -e app/.env; cat .env data/rows").stdout == "B=1\nrows\n"
    shown = person.containment("diff", "work")
    assert shown.stdout.count("diff --git") == 1
    assert "data" not in shown.stderr


@pytest.mark.slow
def test_a_link_out_of_the_project_is_named_with_the_mount_that_makes_it_work(person):
    person.write({"shared/conf.json": "shared\n", ".ssh/config": "x"}, person.home)
    links = {"conf.json": "../shared/conf.json", "ssh": "../.ssh", "up": "..", "gone": "../gone"}
    for name, target in (links | {"within": "README.md", "system": "/usr/bin/env"}).items():
        (person.repository / name).symlink_to(target)
    person.commit({})
    named = left_out(person)
    assert {name for name in [*links, "within", "system"] if name in named} == {"conf.json", "ssh", "up"}
    assert not named["ssh"]["command"]
    assert not named["up"]["command"]
    assert "conf.json" in person.sh("touch x; ! test -e conf.json", "--name", "work").stderr
    let_in(person, "conf.json")
    assert person.inside("work", "cat conf.json").stdout == "shared\n"
    assert "conf.json" not in left_out(person)
