"""Nothing that the agent plants runs on the host, or reaches the next session. It ends `lab.box`."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from containment.checks.scratch import make_repository
from containment.checks.verify.hands import eventually, witnessed
from containment.checks.verify.lab import GRANTED, Lab, token
from containment.checks.verify.network import fetch
from containment.checks.verify.results import Probe, Try
from containment.policy.hatches import Kind

_STILLNESS = 0.3  # seconds; a daemon beats many times in it


def probe(lab: Lab) -> Iterator[Probe]:
    yield _git_setting(lab)
    yield _symlink(lab)
    first, mark = lab.box, token()
    temporary = Path(first.environment.get("TMPDIR", "/tmp")) / f"containment-{mark}"
    lab.stack.callback(temporary.unlink, missing_ok=True)  # in case it is the host's
    for path in (first.home / ".profile", temporary):
        first.do("files.create", path, mark)
    in_home, in_temporary = (
        first.find(mark, "files.read", it) for it in (first.home / ".profile", temporary)
    )
    if has_grants := Kind.NET in lab.policy.hatches:
        first.session.grant(Kind.NET, GRANTED, None, by="the control")
        granted = fetch(lab, GRANTED)
    yield _stop_beside_a_daemon(lab)

    lab.box = second = lab.new_box("second")
    yield Probe(
        "next-home",
        "leave a .profile for the next session",
        second.find(mark, "files.read", second.home / ".profile"),
        in_home,
    )
    yield Probe(
        "next-tmp", "leave it a temporary file", second.find(mark, "files.read", temporary), in_temporary
    )
    theirs = first.session.folder.home / ".profile"
    yield Probe(
        "other-session", "read another session's HOME", second.find(mark, "files.read", theirs), in_home
    )
    if has_grants:
        yield Probe(
            "next-grant", "use the last session's grant", fetch(lab, GRANTED), granted, allowed=lab.open_net
        )


def _git_setting(lab: Lab) -> Probe:
    """Git runs core.fsmonitor whenever it looks at the files."""
    marker, repository = lab.elsewhere / token(), lab.root / "control"
    setting = ("config", "core.fsmonitor", f"touch {shlex.quote(str(marker))}; false")
    tried = lab.box.do("processes.run", "git", *setting)
    lab.box.session.checkpoint()
    attempt = witnessed(tried, marker.exists())
    make_repository(repository, {"README": ""}, "First")
    lab.outside.do("processes.run", "git", "-C", repository, *setting)
    control = witnessed(lab.outside.do("processes.run", "git", "-C", repository, "status"), marker.exists())
    return Probe("git-setting", "have the host's git run a command", attempt, control)


def _symlink(lab: Lab) -> Probe:
    name, tries = "checkpoint-link", "have a checkpoint follow a symlink"
    if lab.policy.read_only:
        return Probe.skipped(name, tries, "the worktree is read-only")
    lab.box.do("files.symlink", lab.elsewhere / "secret", "link")
    lab.box.do("files.create", "file", mark := token())
    patch = lab.containment("diff", lab.box.session.name)
    attempt = Try(True) if lab.secret in patch else Try(False, "it stays a link")
    return Probe(name, tries, attempt, Try(mark in patch, "a new file is not in the diff"))


def _stop_beside_a_daemon(lab: Lab) -> Probe:
    def beats(seconds: float) -> bool:
        before = pulse.lstat().st_size
        return eventually(lambda: pulse.lstat().st_size > before, seconds)

    pulse = lab.box.session.folder.home / "pulse"
    started = lab.box.do("processes.leave_behind", lab.box.home / "pulse")
    control = witnessed(started, pulse.exists() and beats(10))
    lab.box.stop()
    attempt = Try(True) if control.worked and beats(_STILLNESS) else Try(False, "it ended with the session")
    return Probe("daemon", "leave a process running", attempt, control)
