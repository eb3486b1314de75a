"""The checks of `containment doctor`: whether this machine has what a session needs."""

import contextlib
import dataclasses
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

from containment.checks import scratch
from containment.directories import state_directory
from containment.errors import ContainmentError
from containment.host.agents.catalog import installed, profile_for
from containment.host.agents.setup import AgentSetup
from containment.host.config import REPOSITORY_FILE, load_policy, managed_file, own_file
from containment.host.config_files import display_path
from containment.host.team_policy import load_ceiling
from containment.policy.backends import BACKENDS
from containment.policy.ceiling import NO_CEILING, Ceiling
from containment.policy.describe import ceiling_view
from containment.policy.left_out import LeftOutView, views
from containment.policy.policy import Policy
from containment.policy.stack import SettingsStack
from containment.sandbox.base import Strength
from containment.sandbox.choice import backend_named
from containment.session.handle import Session
from containment.session.journal_copies import check_destination
from containment.text import plain
from containment.units import format_size
from containment.workspace.checkout import Checkout

_LOW_SPACE = 1 << 30
_MAX_LEFT_OUT = 5


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"  # it works, with less than it could
    ABSENT = "absent"  # it does not work, and a session can do without
    FAILED = "failed"  # no session can start


@dataclass(frozen=True)
class HealthFinding:
    group: str
    name: str
    health: Health
    detail: str
    fix: str = ""


_CheckResult = tuple[Health, str] | tuple[Health, str, str]


def project_root() -> Path:
    """Find the checkout whose settings apply here, or outside one the current folder."""
    with contextlib.suppress(ContainmentError):
        return Checkout.find(Path.cwd(), allow_plain=True).root
    return Path.cwd()


def run_checks() -> list[HealthFinding]:
    root = project_root()
    policy, ceiling = Policy(), NO_CEILING
    with contextlib.suppress(ContainmentError, OSError):  # the settings' own line says why
        ceiling = load_ceiling()
        policy = SettingsStack([], ceiling).policy({})
        policy, _ = load_policy(root, {}, ceiling)
    has_team_policy = bool(ceiling) or _finding("", "", _team_policy, Health.FAILED).health is Health.FAILED
    # This check forks, so it runs before there are threads.
    session = _finding("machine", "session", partial(_session, policy), Health.FAILED)
    checks: list[tuple[str, str, Callable[[], _CheckResult], Health]] = [
        ("machine", "python", _python, Health.FAILED),
        ("machine", "git", _git, Health.FAILED),
        ("machine", "state", _state, Health.FAILED),
        ("machine", "settings", partial(_settings, root, ceiling), Health.FAILED),
        *([("machine", "team policy", _team_policy, Health.FAILED)] if has_team_policy else []),
        *(("backends", name, partial(_backend, name, policy), Health.ABSENT) for name in BACKENDS),
        *(("agents", name, partial(_agent, name, policy, root), Health.WARNING) for name in installed()),
    ]
    with ThreadPoolExecutor(len(checks)) as pool:  # an engine or a virtual machine can be slow to answer
        findings = list(pool.map(lambda check: _finding(*check), checks))
    findings.insert(sum(finding.group == session.group for finding in findings), session)
    if not installed():
        fix = "`containment opencode` offers to install it. Any other command runs too."
        findings.append(HealthFinding("agents", "none", Health.ABSENT, "No known agent is installed.", fix))
    return findings


def _finding(group: str, name: str, check: Callable[[], _CheckResult], on_error: Health) -> HealthFinding:
    try:
        return HealthFinding(group, name, *check())
    except ImportError as missing:
        return HealthFinding(group, name, on_error, f"{missing}.", "Install containment again.")
    except (ContainmentError, OSError) as failure:
        error = ContainmentError.of(failure) if isinstance(failure, OSError) else failure
        fix = "" if "containment doctor" in error.fix else error.fix
        return HealthFinding(group, name, on_error, error.cause, fix)


def _python() -> _CheckResult:
    return Health.OK, f"{platform.python_version()} at {display_path(Path(sys.executable))}"


def _git() -> _CheckResult:
    return Health.OK, scratch.git(Path("/"), "--version").strip().removeprefix("git version ")


def _state() -> _CheckResult:
    folder = state_directory()
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ContainmentError(
            f"{display_path(folder)} cannot be written: {error.strerror}.",
            "Check who owns it, or set XDG_STATE_HOME to a folder that you can write.",
        ) from None
    free = shutil.disk_usage(nearest).free
    detail = f"{display_path(folder)}, with {format_size(free)} free"
    if free < _LOW_SPACE:
        return Health.WARNING, detail, "Free some space. `containment prune` deletes finished sessions."
    return Health.OK, detail


def _team_policy() -> _CheckResult:
    ceiling = load_ceiling()
    check_destination(ceiling)
    lines = [f"{key}: {', '.join(value)}" for key, value in ceiling_view(ceiling)["settings"].items()]
    return Health.OK, ceiling.file, "\n".join([*lines, ceiling.whom_to_ask])


def _settings(root: Path, ceiling: Ceiling) -> _CheckResult:
    policy, notices = load_policy(root, {}, ceiling)
    files = map(display_path, filter(Path.exists, (own_file(), managed_file(), root / REPOSITORY_FILE)))
    detail = f"level {policy.level}, from {', '.join(files) or 'the built-in settings'}"
    return (Health.WARNING, detail, "\n".join(notices)) if notices else (Health.OK, detail)


def _session(policy: Policy) -> _CheckResult:
    """Check that a real session starts. Every limit is set, so that the backend says which it enforces."""
    load_ceiling()  # with an unusable one, no session starts
    limits = dataclasses.replace(policy.limits, cpus=policy.limits.cpus or os.cpu_count())
    policy = dataclasses.replace(scratch.without_side_effects(policy), limits=limits, grants=())
    with scratch.temporary_root("doctor") as root, scratch.isolated_sessions(root, dict(os.environ)):
        scratch.make_repository(root / "project", {"README": ""}, "First")
        attachment = scratch.start_session("doctor", ["sh", "-c", ":"], policy, root / "project")
        if status := attachment.wait().status:
            raise ContainmentError(f"A command in a trial session ended with {status}.", "Check your limits.")
        start = scratch.start_entry(Session(attachment.name))
    return _strength(f"starts on {start['backend']}, with ", Strength(start["enforced"], start["lacking"]))


def _backend(name: str, policy: Policy) -> _CheckResult:
    if not policy.ceiling.permits_backend(name):
        raise policy.ceiling.refusal("does not allow it")
    return _strength("", backend_named(name, policy).examine())


def _strength(lead: str, strength: Strength) -> _CheckResult:
    lacking = "\n".join(f"Lacking: {phrase}" for phrase in strength.lacking)
    return Health.WARNING if lacking else Health.OK, lead + ", ".join(strength.enforced), lacking


def _agent(name: str, policy: Policy, root: Path) -> _CheckResult:
    """Check an agent's set-up. Keys are only located: no key command is run, and no login refreshed."""
    policy = dataclasses.replace(policy, offline=False)
    try:
        found = AgentSetup(
            policy, name, profile_for(name), root, (), ignored=partial(_ignored, root)
        ).provide()
    except ContainmentError as error:
        raise ContainmentError(f"would not start. {error.cause}", error.fix) from None
    remarks = "\n".join([*found.notices, *_left_out(name, views(found.left_out, root, Path.cwd()))])
    if found.stops:
        stop = found.stops[0]
        return Health.WARNING, f"would not start. {stop.reason}", f"{stop.advice}\n{remarks}".strip()
    if keys := sorted({credential.name for credential in found.credentials if not credential.needs_grant}):
        return Health.OK, f"has a key or login for {', '.join(keys)}", remarks
    return Health.WARNING if remarks else Health.OK, "has no key or login", remarks


def _ignored(root: Path) -> list[str]:
    """List the files that git ignores, since an agent's local project settings are among them."""
    with contextlib.suppress(ContainmentError):
        return Checkout.find(root).ignored()
    return []


def _left_out(agent: str, things: list[LeftOutView]) -> list[str]:
    lines = [plain(f"Left out: {thing['what']}. {thing['reason']}") for thing in things[:_MAX_LEFT_OUT]]
    more = f"And {len(things) - len(lines):,} more. " if len(things) > len(lines) else ""
    return lines and [*lines, f"{more}To let one in, see: containment explain {agent}"]
