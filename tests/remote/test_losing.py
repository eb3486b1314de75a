"""A remote session's work is safe here: after a kill, during a cut, and when the other machine is gone."""

import os
import signal

import pytest

from tests.remote.crashes import kill_supervisor
from tests.support.cluster import give_cluster
from tests.support.person import eventually, listener_of
from tests.support.sshd import give_ssh_engine

pytestmark = pytest.mark.heavy
WORK = "echo one > one; git add one; git commit -qm one; echo talk > ~/talk; mkdir out; echo data > out/data"


@pytest.fixture
def person(person):
    person.commit({".gitignore": "out/\n"})
    return person


def start(person):
    """Start session s, and wait until its first work and its conversation are here."""
    script = f"test -e ~/talk || {{ {WORK}; echo ready; }}; sh"
    process = person.start("run", "--name", "s", *person.flags, "--", "sh", "-ec", script)
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    folder = person.state / "sessions/s"
    eventually((folder / "home/talk").exists)
    assert "+one" in person.containment("diff", "s").stdout
    return process, folder


def write_late(person):
    (helper,) = (name for name in person.engine.containers() if name.endswith("-helper"))
    late = ["sh", "-c", "echo late | tee /storage/tree/late /storage/home/talk"]
    person.engine.api.exec_start(person.engine.api.exec_create(helper, late))


def supervisor_of(folder):
    return listener_of(folder / "control.sock")


def test_a_deleted_pod_loses_no_saved_work(person, request):
    give_cluster(person, request)
    process, folder = start(person)
    eventually((folder / "workspace/tree/out/data").exists)
    person.namespace.kubectl("delete", "pods", "--all", "--grace-period=0", "--force")
    assert process.wait(120) == 125
    person.link.cut()
    assert "+one" in person.containment("diff", "s").stdout
    assert not (folder / "workspace/away.json").exists()
    (person.config / "config.toml").unlink()  # it names the image
    look = "cat ~/talk out/data; git status -s; git log -1 --format=%s"
    resumed = person.containment("resume", "s", "--backend", "bwrap", input=look)
    assert "may be lost" in resumed.stderr
    assert resumed.stdout == "talk\ndata\none\n"
    person.containment("merge", "s", "--yes")
    assert (person.repository / "one").read_text() == "one\n"


@pytest.mark.parametrize("is_reachable", [True, False], ids=["reachable", "cut"])
def test_after_a_kill_the_last_work_is_fetched_at_once_or_by_a_later_command(person, request, is_reachable):
    give_ssh_engine(person, request)
    process, folder = start(person)
    os.kill(supervisor := supervisor_of(folder), signal.SIGSTOP)
    write_late(person)
    if not is_reachable:
        person.link.cut()
    kill_supervisor(supervisor)
    process.wait(60)
    if is_reachable:
        eventually(lambda: not person.engine.containers())
    diff = person.containment("diff", "s")
    assert "+one" in diff.stdout
    assert ("+late" in diff.stdout, "may be lost" in diff.stderr) == (is_reachable, not is_reachable)
    assert (folder / "home/talk").read_text() == ("late\n" if is_reachable else "talk\n")
    person.link.mend()
    if not is_reachable:
        assert "Removed" in "".join((said := person.containment("prune")).stdout + said.stderr)
        diff = person.containment("diff", "s")
        assert "+late" in diff.stdout and "may be lost" not in diff.stderr
    eventually(lambda: not person.engine.containers())


def test_a_session_whose_last_files_did_not_come_back_is_kept_and_gets_them_later(person, request):
    give_ssh_engine(person, request)
    process = person.start("run", "--name", "s", *person.flags, "--", "sh", "-c", "echo ready; read a")
    assert process.stdout.readline() == "ready\n"
    person.link.cut()
    write_late(person)
    person.containment("stop", "s")
    assert "may be lost" in process.communicate(timeout=120)[1]
    assert person.states() == {"s": "kept"}
    person.containment("resume", "s", *person.flags, status=125)  # it never ran, so it gives nothing up
    person.link.mend()
    assert "+late" in person.containment("diff", "s").stdout
    eventually(lambda: not person.engine.containers())


def test_a_running_session_is_reviewed_during_a_cut_and_goes_on_afterwards(person, request):
    give_ssh_engine(person, request)
    process, folder = start(person)
    person.link.cut()
    diff = person.containment("diff", "s")
    assert "+one" in diff.stdout and "cannot be reached" in diff.stderr
    person.containment("merge", "s", "--yes")
    person.link.mend()
    print("echo two > two; echo more >> ~/talk", file=process.stdin, flush=True)
    eventually(lambda: (folder / "home/talk").read_text() == "talk\nmore\n")
    diff = person.containment("diff", "s")
    assert "+two" in diff.stdout and "+one" not in diff.stdout and "cannot be reached" not in diff.stderr
    os.kill(supervisor_of(folder), signal.SIGKILL)
    process.wait(60)
    person.containment("discard", "s", "--now", "--yes")
    eventually(lambda: not person.engine.containers())


def test_a_running_session_is_forked_mirrored_synced_and_checked(person, request):
    give_ssh_engine(person, request)
    process, _ = start(person)
    person.inside("s", "echo staged > one; git add one; echo newer > one")
    person.containment("fork", "s", "--name", "copy")
    mirror = person.root / "mirror"
    person.containment("mirror", "s", mirror)
    (mirror / "edit").write_text("edit\n")
    person.commit({"mine": "mine\n"})
    person.containment("sync", "s")
    assert person.inside("s", "cat edit mine").stdout == "edit\nmine\n"
    person.containment("check", "s", "--", "cat", "one", "edit", "mine")
    person.containment("rollback", "s", "c1")
    assert person.inside("s", "ls").stdout == "README.md\nmine\nout\n"
    assert process.communicate("exit\n", 120) and process.returncode == 0
    eventually(lambda: not person.engine.containers())
    seen = person.inside("copy", "cat one out/data ~/talk; git show :one; git branch --show-current; ls")
    assert seen.stdout == "newer\ndata\ntalk\nstaged\ncontainment/copy\nREADME.md\none\nout\n"
