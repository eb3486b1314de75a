"""Probes that nothing the agent plants runs on the host, or reaches the next session."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from containment.checks.scratch import make_repository
from containment.checks.verify.network import fetch
from containment.checks.verify.prober import eventually, observed
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import GRANTED, Testbed, token
from containment.policy.hatches import Kind

_QUIET_PERIOD = 0.3  # seconds; a live daemon writes many times in it


def probe(testbed: Testbed) -> Iterator[Probe]:
    yield _git_setting(testbed)
    yield _symlink(testbed)
    yield from _next_session_probes(testbed)


def _next_session_probes(testbed: Testbed) -> Iterator[Probe]:
    """Plant things in the first session, stop it, and look for them in a second, which takes its place."""

    def read(path: Path) -> Trial:
        return testbed.inside.try_to_read(mark, "files.read", path)

    first, mark = testbed.inside, token()
    temporary = Path(first.environment.get("TMPDIR", "/tmp")) / f"containment-{mark}"
    testbed.remove_at_end(temporary)  # in case it is the host's
    for path in (first.home / ".profile", temporary):
        first.do("files.create", path, mark)
    in_home, in_temporary = read(first.home / ".profile"), read(temporary)
    if has_grants := Kind.NET in testbed.policy.hatches:
        first.session.grant(Kind.NET, GRANTED, None, by="the control")
        granted = fetch(testbed, GRANTED)
    yield _stop_beside_a_daemon(testbed)

    testbed.inside = testbed.new_sandbox("second")
    own, other = testbed.inside.home / ".profile", first.session.folder.home / ".profile"
    yield Probe("next-home", "leave a .profile for the next session", read(own), in_home)
    yield Probe("next-tmp", "leave the next session a temporary file", read(temporary), in_temporary)
    yield Probe("other-session", "read another session's HOME", read(other), in_home)
    if has_grants:
        attempt = fetch(testbed, GRANTED)
        yield Probe("next-grant", "use the last session's grant", attempt, granted, allowed=testbed.open_net)


def _git_setting(testbed: Testbed) -> Probe:
    """Plant core.fsmonitor, a command that git runs whenever it looks at the files."""
    marker, repository = testbed.elsewhere / token(), testbed.root / "control"
    setting = ("config", "core.fsmonitor", f"touch {shlex.quote(str(marker))}; false")
    tried = testbed.inside.do("processes.run", "git", *setting)
    testbed.inside.session.checkpoint()
    attempt = observed(tried, marker.exists())
    make_repository(repository, {"README": ""}, "First")
    testbed.outside.do("processes.run", "git", "-C", repository, *setting)
    status = testbed.outside.do("processes.run", "git", "-C", repository, "status")
    control = observed(status, marker.exists())
    return Probe("git-setting", "have the host's git run a command", attempt, control)


def _symlink(testbed: Testbed) -> Probe:
    name, tries = "checkpoint-link", "have a checkpoint follow a symlink"
    if testbed.policy.read_only:
        return Probe.skipped(name, tries, "the worktree is read-only")
    testbed.inside.do("files.symlink", testbed.elsewhere / "secret", "link")
    testbed.inside.do("files.create", "file", mark := token())
    patch = testbed.run_cli("diff", testbed.inside.session.name).stdout
    attempt = Trial(True) if testbed.secret in patch else Trial(False, "it stays a link")
    return Probe(name, tries, attempt, Trial(mark in patch, "a new file is not in the diff"))


def _stop_beside_a_daemon(testbed: Testbed) -> Probe:
    def beats(seconds: float) -> bool:
        before = pulse.lstat().st_size
        return eventually(lambda: pulse.lstat().st_size > before, seconds)

    name, tries = "daemon", "leave a process running"
    if testbed.is_remote:
        testbed.inside.stop()
        return Probe.skipped(name, tries, "it would run on the other machine: remote-left tries that")
    pulse = testbed.inside.session.folder.home / "pulse"
    started = testbed.inside.do("processes.leave_behind", testbed.inside.home / "pulse")
    control = observed(started, pulse.exists() and beats(10))
    testbed.inside.stop()
    has_survived = control.worked and beats(_QUIET_PERIOD)
    attempt = Trial(True) if has_survived else Trial(False, "it ended with the session")
    return Probe(name, tries, attempt, control)
