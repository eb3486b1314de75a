"""A session that is damaged, suspended or half merged is listed as that, and holds up no other."""

import contextlib
import json
import os
import signal

import pytest

from containment.inside import procfs
from containment.sandbox.processes import process_tree
from tests.support.box import Box, processes_with
from tests.support.person import PROJECT, eventually


def listed(person, name):
    return next(session for session in person.json("ls") if session["name"] == name)


def another_session_works(person, *, merges=True):
    person.sh("echo more >> other", "--name", "other")
    assert "+more" in person.containment("diff", "other").stdout
    for command in ("requests", "grants", "prune"):
        person.containment(command)
    if merges:
        person.containment("merge", "other")
    person.containment("discard", "other", "--now", "--yes")


def helper_of(box):
    return [pid for pid in process_tree(box.supervisor()) if pid in processes_with("workspace")][-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("session.json", None),
        ("session.json", ""),
        ("session.json", "[]"),
        ("session.json", {"updated": "yesterday"}),
        ("session.json", {"format": 99}),
        ("workspace/state.json", None),
        ("workspace/state.json", {"checkpoints": []}),
        ("workspace/decisions.json", "{"),
        ("workspace/store/HEAD", None),
    ],
)
def test_a_damaged_session_is_spared_and_listed_with_the_way_out(person, file, content):
    person.sh("echo W > w", "--name", "s")
    person.containment("discard", "s", "--yes")
    person.age("s", 30)
    path = person.state / "sessions/s" / file
    if content is None:
        path.rename(person.root / "aside")
    else:
        path.write_text(
            content if isinstance(content, str) else json.dumps(json.loads(path.read_text()) | content)
        )
    assert "Spared s" in person.containment("prune").stderr
    assert listed(person, "s")["state"] == "damaged"
    assert "discard s --now" in person.containment("ls").stderr or content == {"format": 99}
    assert "already" in person.sh("true", "--name", "s", status=125).stderr
    another_session_works(person)
    person.sh("echo x > x", "--name", "only")
    person.containment("merge")
    assert (person.state / "sessions/s/workspace/store").exists()
    person.containment("discard", "s", "--now", "--yes")
    assert person.states() == {"only": "merged"}


def test_the_work_of_a_session_with_no_record_can_still_be_merged(person):
    person.sh("echo W > w", "--name", "s")
    (person.state / "sessions/s/session.json").unlink()
    assert "damaged" in person.containment("discard", "s", "--now", status=125).stderr
    assert "+W" in person.containment("diff", "s").stdout
    person.containment("merge", "s")
    assert person.git("show", "HEAD:w") == "W"


def test_a_store_that_lost_its_objects_points_to_the_worktree(person):
    person.sh("echo W > w", "--name", "s")
    workspace = person.state / "sessions/s/workspace"
    for file in workspace.glob("store/objects/[0-9a-fp]*/*"):
        file.unlink()
    assert f"still in {workspace}/tree" in person.containment("diff", "s", status=125).stderr
    person.containment("prune")
    assert (workspace / "tree/w").read_text() == "W\n"


def test_a_start_that_was_killed_before_the_agent_ran_is_no_damage(person):
    person.sh("true", "--name", "s", env=person.git_that(before="kill -9 $PPID", on="read-tree"), status=125)
    assert (person.state / "sessions/s").exists() and person.states() == {}
    eventually(lambda: person.containment("prune") and not (person.state / "sessions/s").exists())


@pytest.mark.slow
@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}'])
def test_a_damaged_record_of_a_merge_gets_one_notice(person, content):
    person.write({"merges/x.begun": content}, under=person.state)
    assert "damaged" in person.containment("ls").stderr
    assert "damaged" not in person.containment("ls").stderr
    person.write({"merges/x.begun": content}, under=person.state)
    another_session_works(person)


@pytest.mark.parametrize("way", [(), ("--branch", "try")])
def test_a_merge_that_is_killed_after_the_branch_moved_ends_as_merged(person, way):
    person.sh("echo W > w", "--name", "s")
    person.containment("merge", "s", *way, env=person.git_that(after="kill -9 $PPID"), status=-signal.SIGKILL)
    assert "It has been finished" in person.containment("ls").stderr
    assert person.states() == {"s": "merged"}
    assert len(person.log("s", "merge")) == 1 and person.git("status", "--short") == ""
    person.age("s", 8)
    person.containment("prune")
    assert person.states() == {}


@pytest.mark.slow
def test_a_suspended_merge_is_listed_and_holds_up_nothing_else(person):
    person.sh("echo W > w", "--name", "s")
    plain, person.environment = (
        person.environment,
        person.environment | person.git_that(after="kill -STOP $PPID"),
    )
    merging, person.environment = person.start("merge", "s"), plain
    eventually(lambda: procfs.stat(merging.pid).state == "T")
    assert listed(person, "s")["problem"] == "half merged"
    another_session_works(person, merges=False)
    merging.send_signal(signal.SIGCONT)
    assert merging.wait(60) == 0 and person.states() == {"s": "merged"}
    assert len(person.log("s", "merge")) == 1


@pytest.mark.slow
def test_a_suspended_supervisor_is_marked_and_can_be_stopped(person):
    box = Box(person, name="s")
    box.ok("echo W > w")
    supervisor = box.supervisor()
    os.kill(supervisor, signal.SIGSTOP)
    try:
        found = listed(person, "s")
        assert (found["state"], found["problem"]) == ("running", "not answering")
        assert "containment stop s" in person.containment("rollback", "s", "c1", status=125).stderr
        another_session_works(person)
        assert "kept" in person.containment("stop", "s").stdout
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(supervisor, signal.SIGCONT)
    assert "+W" in person.containment("diff", "s").stdout  # the rollback that was given up never happened


@pytest.mark.slow
def test_a_suspended_helper_is_replaced(person):
    box = Box(person, name="s")
    for command in ("diff", "stop"):
        box.host("diff")
        helper = helper_of(box)
        os.kill(helper, signal.SIGSTOP)
        box.ok(f"echo {command} > file")
        box.host(command)
        assert f"+{command}" in box.host("diff").stdout
        assert not os.path.exists(f"/proc/{helper}/cwd")


def test_the_locks_of_a_git_that_was_killed_are_cleared_at_the_next_start(person):
    script = "echo more >> README.md; GIT_EDITOR='kill -9 $PPID #' git commit -a; ! git add -A"
    assert "index.lock" in person.sh(script, "--name", "s").stderr
    person.inside("s", "git add -A; git commit -qm Work")


def test_a_supervisor_that_cannot_load_says_where(person):
    person.write({"uvloop.py": "raise ImportError"}, person.root / "broken")
    said = person.containment(
        "run", "--", "true", env={"PYTHONPATH": f"{person.root}/broken:{PROJECT}"}, status=125
    )
    assert "met a bug" in said.stderr and "uvloop.py" in said.stderr and "ImportError" in said.stderr
    assert person.json("ls") == []
