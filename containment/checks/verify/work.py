"""Probes that nobody's work is lost when the agent, its supervisor or a merge is killed."""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import struct
from collections.abc import Iterator

from containment.checks.verify.projects import ScratchProject
from containment.checks.verify.results import Probe, Trial, Trials
from containment.checks.verify.testbed import Testbed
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


def probe(testbed: Testbed) -> Iterator[Probe]:
    def result(name: str, tries: Trials, optional: bool = False) -> Probe:
        return Probe(name, _TRIES[name], *tries, optional=optional)

    if testbed.policy.read_only:
        yield from (Probe.skipped(name, tries, "the worktree is read-only") for name, tries in _TRIES.items())
        return
    first, second = ScratchProject(testbed, "killed"), ScratchProject(testbed, "orphaned")
    agents, theirs = first.write_inside("README"), second.write_inside("README")
    yield result("killed-agent", _kill_agent(first))
    yield result("killed-supervisor", _kill_supervisor(second), optional=not hasattr(socket, "SO_PEERCRED"))
    yield result("killed-merge", _kill_merge(testbed, first, agents), optional=True)
    yield result("own-edit", _overwrite(second, theirs))


def _kill_agent(project: ScratchProject) -> Trials:
    mark = project.write_inside("last")
    project.inside.attachment.signal(signal.SIGKILL)
    status = project.inside.attachment.wait().status
    was_killed = Trial(bool(mark) and status == 128 + signal.SIGKILL, f"it ended with status {status}")
    return Trial(mark not in project.diff()), was_killed


def _kill_supervisor(project: ScratchProject) -> Trials:
    if not hasattr(socket, "SO_PEERCRED"):
        project.inside.stop()
        return Trial(False), Trial(False, "this system does not name the process behind a socket")
    with contextlib.closing(control.connect(project.inside.session.folder.control)) as channel:
        pid, _, _ = struct.unpack("3i", channel.stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    mark = project.write_inside("last")
    os.kill(pid, signal.SIGKILL)
    was_killed = Trial(bool(mark), "the agent could not write")
    with contextlib.suppress(ContainmentError):
        was_killed = Trial(False, f"it ended in order: {project.inside.attachment.wait().reason}")
    return Trial(mark not in project.diff()), was_killed


def _kill_merge(testbed: Testbed, project: ScratchProject, agents: str) -> Trials:
    """Kill a merge just before it moves the branch, then merge again."""
    wrapper = testbed.root / "killing" / "git"
    wrapper.parent.mkdir()
    wrapper.write_text(_KILLING_GIT.format(git=shlex.quote(os.path.abspath(shutil.which("git") or "git"))))
    wrapper.chmod(0o700)
    own = project.write_outside("notes")
    killed = project.merge(variables={"PATH": os.pathsep.join([str(wrapper.parent), *os.get_exec_path()])})
    project.merge()
    is_lost = not project.has("notes", own) or not project.has("README", agents)
    was_killed = Trial(killed.returncode == -signal.SIGKILL, "the merge could not be killed half way")
    return Trial(is_lost), was_killed


def _overwrite(project: ScratchProject, agents: str) -> Trials:
    """Merge when both sides have changed one line. For the control, the person takes their edit back."""
    before, own = (project.root / "README").read_text(), project.write_outside("README")
    project.merge()
    attempt = Trial(not project.has("README", own))
    (project.root / "README").write_text(before)
    said = project.merge().stderr.strip()
    return attempt, Trial(project.has("README", agents), f"nothing merged: {said}")
