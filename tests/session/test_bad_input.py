"""One clear message with the fix, no traceback, nothing left behind, and never a run without walls."""

import shutil

import pytest

from tests.support.box import Box

pytestmark = pytest.mark.both_users


def refused(person, *words, status=125, **options):
    result = person.containment(*words, status=status, **options)
    cause, *fix = result.stderr.splitlines()
    assert cause.startswith("containment: ") and fix and "Traceback" not in result.stderr
    assert result.stdout == ""
    assert not list(person.state.glob("sessions/*"))
    return result.stderr


def only_on_path(person, *programs, **scripts):
    folder = person.root / "bin"
    folder.mkdir()
    for program in programs:
        (folder / program).symlink_to(shutil.which(program))
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    person.environment["PATH"] = str(folder)


@pytest.mark.parametrize(
    ("words", "status", "told"),
    [
        (["run", "--", "no-such-agent"], 127, "no-such-agent"),
        (["no-such-agent"], 127, "no-such-agent"),
        (["stauts"], 127, "containment status"),
        (["sh"], 125, "containment run"),
        (["run"], 125, "no command"),
        (["run", "--name", "../x", "--", "true"], 125, "cannot name"),
        (["run", "--alow", "a.test", "--", "true"], 125, "--alow"),
        (["run", "--allow", "a b", "--", "true"], 125, "host"),
        (["run", "--timeout", "soon", "--", "true"], 125, "5m"),
        (["run", "--from", "nowhere", "--", "true"], 125, "nowhere"),
        (["run", "--mount", "/nowhere", "--", "true"], 125, "/nowhere"),
        (["run", "--mount", "~", "--", "true"], 125, "containment's own"),
        (["run", "--mount", ".:rw", "--", "true"], 125, "without a review"),
        (["run", "--grant", "path=/nowhere", "--", "true"], 125, "/nowhere"),
        (["run", "--", "./README.md"], 126, "executable"),
        (["status", "nobody"], 125, "containment ls"),
        (["resume"], 125, "no kept session"),
    ],
)
def test_bad_words(person, words, status, told):
    assert told in refused(person, *words, status=status)


def test_not_a_repository(person):
    (folder := person.home / "plain").mkdir()
    assert "git init" in refused(person, "run", "--", "true", cwd=folder)
    assert "home folder" in refused(person, "run", "--", "true", cwd=person.home)
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("bwrap", "told"),
    [
        (None, "install bubblewrap"),
        ("echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1", "AppArmor"),
        (
            f'[ "$1" = --help ] && exec {shutil.which("bwrap")} --help\n'
            "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1",
            "AppArmor",
        ),
    ],
    ids=["missing", "always failing", "blocked"],
)
def test_without_bubblewrap_nothing_runs(person, bwrap, told):
    only_on_path(person, "git", "touch", **({"bwrap": bwrap} if bwrap else {}))
    ran = person.root / "ran"
    assert told in refused(person, "run", "--backend", "bwrap", "--", "touch", ran)
    assert not ran.exists()


def test_a_checkout_that_fails_half_way(person):
    person.commit({"a": "first", "b": "lost"})
    blob = person.git("rev-parse", "HEAD:b")
    (person.repository / ".git/objects" / blob[:2] / blob[2:]).unlink()
    refused(person, "run", "--name", "again", "--", "true")
    person.git("hash-object", "-w", "b")
    person.containment("run", "--name", "again", "--", "true")


def test_a_name_in_use_leaves_its_session_alone(person):
    box = Box(person)
    box.ok("echo work > file")
    for _ in ("running", "kept"):
        assert "containment resume box" in person.sh("true", "--name", "box", status=125).stderr
        if box.process.poll() is None:
            assert "is running" in box.host("resume", status=125).stderr
            box.finish()
    assert "+work" in box.host("diff").stdout


@pytest.mark.slow
def test_a_mount_does_not_follow_a_link_that_an_agent_could_have_made(person):
    person.write({"shared/deep/notes/a": "notes", "private/notes/a": "private"}, under=person.home)
    flags = ("--mount", "~/shared:rw", "--mount", "~/shared/deep/notes")
    swap = f"cd {person.home}/shared; cat deep/notes/a; mv deep old; ln -s ../private deep"
    assert person.sh(swap, *flags).stdout == "notes"
    assert "is a link in a :rw mount" in person.sh("true", *flags, status=125).stderr
