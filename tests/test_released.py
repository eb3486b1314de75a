"""Release 0.1.0's names still work, and what it stored opens, resumes and merges.

The names are read from that release itself, and the sessions are made by it.
"""

import io
import json
import re
import signal
import subprocess
import sys
import tarfile

import pytest

from containment.session.handle import Session
from tests.support import interfaces
from tests.support.box import Box
from tests.support.person import PROJECT

RELEASE = "da35925"
SEAMS = ("sandbox.base", "gateway.doors", "session.hatches.grants", "session.handle")
# `Session.exec` makes an attachment's channel, not its caller.
MAY_CHANGE = re.compile(r"\.Channel\.__init__: new: needs schema")


def unpack_release(folder):
    """Returns the environment in which a command runs the released code."""
    words = ["git", "-c", "safe.directory=*", "archive", RELEASE, "containment", "themes"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(words, cwd=PROJECT))) as archive:
        archive.extractall(folder)
    return {"PYTHONPATH": str(folder)}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def released_names(release):
    words = [sys.executable, "-P", interfaces.__file__, *(f"containment.{name}" for name in SEAMS)]
    others = ("containment.cli.main.main", "containment.__version__", "containment.events.Entry")
    return json.loads(subprocess.check_output(words, env=release)) | dict.fromkeys(others, ([], []))


def test_what_the_seams_defined_and_the_types_that_they_lead_to_still_work(released_names):
    assert "containment.session.handle.Session.delete" not in released_names  # a later name
    assert [it for it in interfaces.breaks_since(released_names) if not MAY_CHANGE.search(it)] == []


@pytest.mark.parametrize(
    ("name", "value", "report"),
    [
        ("sandbox.base.Undo", None, "Undo: gone"),
        ("session.views.GrantView", None, "GrantView: gone"),
        ("session.attachment.Attachment.close", None, "Attachment: lost: close can be called"),
        ("sandbox.base.Backend.has_mounts", property(bool), "Backend: lost: has_mounts can be set"),
        ("sandbox.base.Sandbox.shares_sockets", property(bool), "Sandbox: lost: shares_sockets can be set"),
        ("session.handle.Session.rollback", Session.preview, "rollback: lost: takes checkpoint"),
        ("session.handle.Session.sync", Session.rollback, "sync: new: needs checkpoint"),
    ],
)
def test_that_check_can_fail(released_names, monkeypatch, name, value, report):
    if value:
        monkeypatch.setattr(f"containment.{name}", value)
    else:
        monkeypatch.delattr(f"containment.{name}")
    assert any(it.endswith(report) for it in interfaces.breaks_since(released_names))


def format_of(person, name):
    return json.loads((person.state / "sessions" / name / "workspace/state.json").read_text())["format"]


def test_a_kept_session_opens_whole_resumes_and_merges(person, release):
    person.commit({".gitignore": "data/\n"})
    person.write({"data/lent": "lent\n"})
    person.write({"config.toml": 'carry = ["data"]\n'}, under=person.config)
    script = """if test -e ~/said; then cat ~/said a; git stash pop -q; git commit -qam Second; exit; fi
        echo said > ~/said; echo 1 > a; git add a; git commit -qm First
        echo 2 >> a; git stash -q; echo u > u"""
    person.sh(script, "--name", "old", env=release)
    before = [person.containment(*words, env=release).stdout for words in (["diff"], ["checkpoints"])]
    assert format_of(person, "old") == 1 and person.states() == {"old": "kept"}
    assert [person.containment(command).stdout for command in ("diff", "checkpoints")] == before
    assert person.containment("resume", "old").stdout == "said\n1\n"
    person.containment("rollback", "old", person.containment("rollback", "old", "c1").stdout.split()[-1])
    person.containment("merge", "old", "--commits")
    assert person.git("log", "-3", "--format=%s").split("\n") == ["Add u", "Second", "First"]
    assert (person.states(), format_of(person, "old")) == ({"old": "merged"}, 2)
    person.containment("log", "old", "--verify")


def test_finished_sessions_keep_their_work(person, release):
    person.commit({".gitignore": "*.log\n__pycache__\n"})
    sessions = {"branch": "echo f > f", "applied": "echo more >> README.md", "dropped": "echo d > d"}
    sessions |= {"ignored": "echo W > notes.log", "tested": "mkdir __pycache__; touch __pycache__/a.pyc"}
    for name, script in sessions.items():
        person.sh(script, "--name", name, env=release)
    for words in ("merge branch --branch try", "merge applied --apply", "discard dropped --yes"):
        person.containment(*words.split(), env=release)
    person.git("restore", ".")
    for name in ("ignored", "tested"):
        person.age(name, 30)
    person.containment("prune")
    assert person.states() == {
        "ignored": "kept",
        "branch": "merged",
        "applied": "merged",
        "dropped": "discarded",
    }
    person.inside("branch", "echo g >> f")
    person.containment("merge", "branch", "--branch", "try")
    assert (person.git("show", "try:f"), person.git("rev-list", "--count", "main..try")) == ("f\ng", "2")
    for name in ("applied", "dropped"):
        person.containment("merge", name)
    assert person.git("show", "HEAD:README.md", "HEAD:d") == "hello\nmore\nd"


def test_a_session_that_still_runs_on_the_release_can_be_merged(person, release):
    ours, person.environment = person.environment, person.environment | release
    box, person.environment = Box(person, name="old"), ours
    for number in "12":
        box.ok(f"echo {number} >> file")
        box.host("merge")
    box.ok("echo 3 >> file")
    assert "kept" in box.finish() and format_of(person, "old") == 1
    person.containment("merge", "old")
    assert (person.git("show", "HEAD:file"), person.states()) == ("1\n2\n3", {"old": "merged"})


FRONT_END = """
import os
from containment.events import Event
from containment.session.handle import Session

session = Session("box")
grant = session.grant("net", "a.test", 60, by="test")
session.note(Event.NOTICE, text="noted")
print(session.status()["state"], [each["id"] for each in session.grants()] == [grant["id"]])
print(session.copy_in("a.png", b"\\xff").endswith("/a.png"), end=" ")
print(any(entry.get("text") == "noted" for entry in session.events()))
try:
    session.revoke("g0", by="test")
except Exception as error:
    print(error.cause)
script = "trap 'stty size' WINCH; echo up; while :; do sleep 0.05; done"
for end in (lambda: attachment.signal(9), lambda: attachment.stop()):
    attachment = session.exec(["sh", "-c", script], (80, 24))
    attachment.wait_until_started()
    with open(attachment.streams[0]) as terminal:
        terminal.readline()
        attachment.resize(100, 30)
        print(attachment.name, attachment.notices, terminal.readline().strip(), end=" ")
        end()
        print(*attachment.wait())
session.stop()
print(session.state)
"""


@pytest.mark.parametrize("old", ["supervisor", "caller", "neither"])
def test_a_front_end_and_a_supervisor_talk_across_releases(person, release, old):
    ours, person.environment = (
        person.environment,
        person.environment | (release if old == "supervisor" else {}),
    )
    box, person.environment = Box(person), ours
    box.ok("touch work")
    said = person.call(sys.executable, "-c", FRONT_END, env=release if old == "caller" else {})
    assert said.stdout.splitlines() == [
        "running True",
        "True True",
        "No grant 'g0' is open.",
        "box [] 30 100 137 exited",
        "box [] 30 100 129 exited",
        "kept",
    ]


def test_a_merge_that_the_release_left_unfinished_is_finished(person, release):
    person.sh("echo W > w", "--name", "old", env=release)
    person.containment("merge", env=release | person.git_that(after="kill -9 $PPID"), status=-signal.SIGKILL)
    assert person.states() == {"old": "merged"}
    assert (person.git("show", "HEAD:w"), person.git("status", "--short")) == ("W", "")
