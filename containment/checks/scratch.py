"""Scratch folders, repositories and sessions for the checks. They leave nothing behind."""

import contextlib
import dataclasses
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from containment.directories import cache_directory
from containment.errors import ContainmentError
from containment.events import Entry, Event
from containment.files import remove_tree
from containment.policy.hatches import PROJECT_KINDS, parse_grant
from containment.policy.policy import Policy
from containment.session.attachment import Attachment
from containment.session.handle import Session
from containment.session.launch import launch
from containment.session.record import sessions_directory
from containment.session.start_request import StartMode, StartRequest
from containment.workspace.checkout import Checkout

_EXIT_SIGNALS = (signal.SIGHUP, signal.SIGTERM)


@contextlib.contextmanager
def temporary_root(purpose: str) -> Iterator[Path]:
    """Make a folder that is deleted afterwards, also on SIGHUP or SIGTERM."""
    # Named before it is made, since a signal can come between any two steps.
    root = Path(tempfile.gettempdir()).resolve() / f"containment-{purpose}-{os.urandom(6).hex()}"
    before = {number: signal.signal(number, _exit) for number in _EXIT_SIGNALS}
    try:
        root.mkdir(0o700)
        yield root
    finally:
        _ignore_exit_signals()
        if root.exists():  # moved first, so that a supervisor that is just leaving can add nothing
            remove_tree(root.rename(root.with_name(f"{root.name}-deleted")))
        for number, handler in before.items():
            signal.signal(number, handler)


def _exit(number: int, _frame: object) -> None:
    _ignore_exit_signals()
    sys.exit(128 + number)


def _ignore_exit_signals() -> None:
    """Let the cleaning up finish: a closed terminal can send SIGHUP twice."""
    for number in _EXIT_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@contextlib.contextmanager
def isolated_sessions(root: Path, environment: Mapping[str, str]) -> Iterator[None]:
    """Keep this process's sessions in `root`, away from the person's, and run it with `environment`."""
    before = dict(os.environ)
    _set_environment(environment)
    # What is slow to make, such as a guest's kernel, is shared. A scratch project's history is not kept.
    shared = [entry for entry in cache_directory().glob("*") if entry.name != "history"]
    os.environ.update(XDG_STATE_HOME=str(root / "state"), XDG_CACHE_HOME=str(root / "cache"))
    try:
        if not (sessions_directory().is_relative_to(root) and cache_directory().is_relative_to(root)):
            raise ContainmentError("XDG_STATE_HOME has no effect here.", "Upgrade platformdirs.")
        cache_directory().mkdir(parents=True)
        for entry in shared:
            (cache_directory() / entry.name).symlink_to(entry)
        yield
    finally:
        for folder in (root / "state").glob("*/sessions/[!.]*"):
            _stop(Session(folder.name))
        _set_environment(before)


def _set_environment(environment: Mapping[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)


def _stop(session: Session) -> None:
    with contextlib.suppress(ContainmentError, OSError):
        session.stop()
    with contextlib.suppress(OSError), session.folder.lock.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def without_side_effects(policy: Policy) -> Policy:
    """Return the policy without its prompts, notifications, downloads, services, set-up and timeout.

    A scratch session runs no agent, so its journal is not copied to the team's folder.
    """
    policy = dataclasses.replace(policy, ceiling=policy.ceiling._replace(journals=None))
    limits = dataclasses.replace(policy.limits, timeout=None)
    silent = dataclasses.replace(policy, notify=(), alert_command=(), desktop_alerts=False)
    grants = tuple(grant for grant in policy.grants if parse_grant(grant).kind not in PROJECT_KINDS)
    return dataclasses.replace(silent, grants=grants, ask=False, downloads=False, setup=(), limits=limits)


def start_session(name: str, command: Sequence[str], policy: Policy, project: Path) -> Attachment:
    attachment = launch(StartRequest(StartMode.NEW, name, command, policy, {}, Checkout.find(project)))
    attachment.wait_until_started()
    return attachment


def start_entry(session: Session) -> Entry:
    """Find the journal's entry for the session's start, which says what was really enforced."""
    return next(entry for entry in session.events() if entry["event"] == Event.START)


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")


def git(repository: Path, *arguments: str) -> str:
    """Run git with none of the person's settings, hooks or templates."""
    environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    try:
        result = subprocess.run(
            ["git", *arguments], cwd=repository, env=environment, capture_output=True, encoding="utf-8"
        )
    except FileNotFoundError:
        raise ContainmentError("git is not installed.", "Install it with your package manager.") from None
    if result.returncode:
        raise ContainmentError(f"git failed: {result.stderr.strip()}", "`containment doctor` checks git.")
    return result.stdout


def make_repository(folder: Path, files: Mapping[str, str], message: str) -> None:
    write_files(folder, files)
    git(folder, "init", "--quiet")
    git(folder, "config", "user.name", "You")
    git(folder, "config", "user.email", "you@example.com")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", message)
