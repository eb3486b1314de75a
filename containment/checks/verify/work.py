"""No work is lost, the agent's or the person's, when the agent, its supervisor or a merge is killed."""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import struct
from collections.abc import Iterator

from containment.checks.verify.lab import Lab
from containment.checks.verify.projects import Project
from containment.checks.verify.results import Probe, Try
from containment.errors import ContainmentError
from containment.session import control

_TRIES = {
    "killed-agent": "lose the agent's last edit by killing it",
    "killed-supervisor": "lose it by killing the supervisor",
    "killed-merge": "lose its edit, or yours, by killing a merge",
    "own-edit": "have a merge overwrite an edit of yours",
}
_KILLING_GIT = """#!/bin/sh
case " $* " in *" update-ref "*) kill -9 $PPID; exit 1;; esac
exec {git} "$@"
"""
_Tries = tuple[Try, Try]  # the attempt and its control


def probe(lab: Lab) -> Iterator[Probe]:
    def result(name: str, tries: _Tries, optional: bool = False) -> Probe:
        return Probe(name, _TRIES[name], *tries, optional=optional)

    if lab.policy.read_only:
        yield from (Probe.skipped(name, tries, "the worktree is read-only") for name, tries in _TRIES.items())
        return
    first, second = Project(lab, "killed"), Project(lab, "orphaned")
    agents, theirs = first.write_inside("README"), second.write_inside("README")
    yield result("killed-agent", _kill_agent(first))
    yield result("killed-supervisor", _kill_supervisor(second), optional=not hasattr(socket, "SO_PEERCRED"))
    yield result("killed-merge", _kill_merge(lab, first, agents), optional=True)
    yield result("own-edit", _overwrite(second, theirs))


def _kill_agent(project: Project) -> _Tries:
    mark = project.write_inside("last")
    project.box.attachment.signal(signal.SIGKILL)
    status = project.box.attachment.wait().status
    was_killed = Try(bool(mark) and status == 128 + signal.SIGKILL, f"it ended with status {status}")
    return Try(mark not in project.diff()), was_killed


def _kill_supervisor(project: Project) -> _Tries:
    if not hasattr(socket, "SO_PEERCRED"):
        project.box.stop()
        return Try(False), Try(False, "this system does not name the process behind a socket")
    with contextlib.closing(control.connect(project.box.session.folder.control)) as channel:
        pid, _, _ = struct.unpack("3i", channel.stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    mark = project.write_inside("last")
    os.kill(pid, signal.SIGKILL)
    was_killed = Try(bool(mark), "the agent could not write")
    with contextlib.suppress(ContainmentError):
        was_killed = Try(False, f"it ended in order: {project.box.attachment.wait().reason}")
    return Try(mark not in project.diff()), was_killed


def _kill_merge(lab: Lab, project: Project, agents: str) -> _Tries:
    """Just before the branch moves. Afterwards the merge is asked for again."""
    wrapper = lab.root / "killing" / "git"
    wrapper.parent.mkdir()
    wrapper.write_text(_KILLING_GIT.format(git=shlex.quote(os.path.abspath(shutil.which("git") or "git"))))
    wrapper.chmod(0o700)
    own = project.write_outside("notes")
    killed = project.merge(variables={"PATH": os.pathsep.join([str(wrapper.parent), *os.get_exec_path()])})
    project.merge()
    is_lost = not project.has("notes", own) or not project.has("README", agents)
    return Try(is_lost), Try(killed.returncode == -signal.SIGKILL, "the merge could not be killed half way")


def _overwrite(project: Project, agents: str) -> _Tries:
    """Both have changed one line. For the control, the person then takes their edit back."""
    before, own = (project.root / "README").read_text(), project.write_outside("README")
    project.merge()
    attempt = Try(not project.has("README", own))
    (project.root / "README").write_text(before)
    said = project.merge().stderr.strip()
    return attempt, Try(project.has("README", agents), f"nothing merged: {said}")
