"""Finished journals reach the team's folder, whole, however a run ends."""

import os
import signal
from pathlib import Path

import pytest

from containment.session.journal import JournalReader, verify
from tests.support.box import Box
from tests.support.person import eventually


@pytest.fixture
def folder(member):
    (folder := member.root / "journals").mkdir()
    member.set_policy(f'journals = "{folder}"')
    return folder


def copies(folder, name="box"):
    return sorted((it for it in folder.glob(f"*_{name}_*.jsonl")), key=lambda it: it.stat().st_size)


def events(copy):
    assert verify(copy, "")
    return [entry["event"] for entry in JournalReader(copy).read()]


@pytest.mark.slow
def test_each_run_and_the_merge_leave_a_copy_beside_another_session(member, folder):
    journal = member.state / "sessions/box/journal.jsonl"
    Box(member, name="other")
    member.sh("touch made", "--name", "box")
    assert [copy.read_bytes() for copy in copies(folder)] == [journal.read_bytes()]
    member.inside("box", "true")
    member.containment("diff", "box")
    assert [events(copy).count("exit") for copy in copies(folder)] == [1, 2]
    member.containment("check", "box", "--", "true")
    member.containment("merge", "box", "--yes")
    member.states()  # which copies what is owed, and must pass over a run that has not ended
    assert "merge" in events(copies(folder)[-1]) and not copies(folder, "other")
    assert any("check" in events(copy) for copy in set(folder.iterdir()) - set(copies(folder)))
    assert not list(folder.glob(".*"))


def test_a_killed_supervisors_journal_is_copied_with_no_further_command(member, folder):
    box = Box(member)
    box.grant("net", "a.test")
    os.kill(box.supervisor(), signal.SIGKILL)
    assert "grant" in events(eventually(lambda: copies(folder))[0])


def test_after_a_kill_of_everything_the_next_command_copies_it(member, folder):
    box = Box(member)
    supervisor = box.supervisor()
    children = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
    (watcher,) = (it for it in children if b"journal_copies" in Path(f"/proc/{it}/cmdline").read_bytes())
    for process in (box.process.pid, int(watcher), supervisor):
        os.kill(process, signal.SIGSTOP)
    for process in (int(watcher), supervisor, box.process.pid):
        os.kill(process, signal.SIGKILL)
    assert not copies(folder)
    eventually(lambda: member.states() and copies(folder))
    member.states()
    assert [events(copy)[0] for copy in copies(folder)] == ["start"]


def test_a_folder_that_is_gone_stops_a_start_and_loses_no_journal(member, folder):
    box = Box(member)
    folder.rmdir()
    box.finish()
    assert "cannot be written" in member.refused("run", "--name", "second", "true")
    assert "not yet copied" in member.containment("ls").stderr
    member.containment("discard", "box", "--now", "--yes")
    (moved := member.root / "moved").mkdir()
    member.set_policy(f'journals = "{moved}"')
    assert member.states() == {} and "exit" in events(copies(moved)[-1])
    assert not list(member.state.glob("owed_journals/*"))


@pytest.mark.heavy
def test_only_the_group_of_a_setgid_folder_can_read_a_copy(member, folder):
    os.chown(folder, 0, 77)
    for name, mode in (("private", 0o1733), ("shared", 0o3733)):
        folder.chmod(mode)
        member.sh("true", "--name", name)
    assert [copies(folder, name)[0].stat().st_mode & 0o777 for name in ("private", "shared")] == [
        0o600,
        0o640,
    ]
