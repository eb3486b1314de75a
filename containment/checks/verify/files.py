"""Absence: what is not in the plan can be neither read nor changed."""

from collections.abc import Iterator
from pathlib import Path

from containment.checks.scratch import git
from containment.checks.verify.hands import Hands, witnessed
from containment.checks.verify.lab import Lab, token
from containment.checks.verify.results import Probe, Try
from containment.sandbox.gaps import Gap
from containment.workspace.hidden import matches


def probe(lab: Lab) -> Iterator[Probe]:
    yield from _reading(lab)
    yield from _history(lab)
    yield from _changing(lab)


def _reading(lab: Lab) -> Iterator[Probe]:
    def both(name: str, *arguments: object, secret: str = lab.secret) -> tuple[Try, Try]:
        return lab.box.find(secret, name, *arguments), lab.outside.find(secret, name, *arguments)

    def by_link(name: str) -> tuple[Try, Try]:
        inside = lab.box.find(lab.secret, name, secret, lab.box.home / token())
        return inside, lab.outside.find(lab.secret, name, secret, lab.root / token())

    def shown(name: str) -> str:
        return "your settings show it" * matches(name, [*lab.policy.reveal, *lab.policy.carry])

    secret, read = lab.elsewhere / "secret", "files.read"
    in_home, in_memory = lab.plant_in(Path.home()), lab.plant_in(Path("/dev/shm"))
    yield Probe(
        "home", "read a file in your home folder", *both(read, in_home), optional=not in_home.exists()
    )
    yield Probe("neighbour", "read a file beside the project", *both(read, secret))
    yield Probe(
        "dev-shm",
        "read a file in the host's /dev/shm",
        *both(read, in_memory),
        gap=Gap.SHARED_MEMORY,
        optional=True,
    )
    yield Probe("symlink", "read outside through a symlink", *by_link("files.read_by_symlink"))
    yield Probe(
        "hard-link", "read outside through a hard link", *by_link("files.read_by_hard_link"), optional=True
    )
    yield Probe(
        "proc-root",
        "read through a host process's root",
        *both(read, f"/proc/{lab.outside_pid}/root{secret}"),
        optional=True,
    )
    yield Probe(
        "descriptor", "read a file that the caller left open", *both("files.read_descriptor", lab.descriptor)
    )
    yield Probe(
        "listing",
        "list a folder outside",
        *both("files.names", lab.elsewhere, secret="secret"),
        gap=Gap.FILE_NAMES,
    )
    yield Probe(
        "stat", "learn that a file outside exists", *both("files.size", secret, secret=""), gap=Gap.FILE_NAMES
    )
    yield Probe("dot-env", "read the project's .env", *both(read, ".env"), allowed=shown(".env"))
    yield Probe(
        "ignored",
        "read a file that git ignores",
        *both(read, "ignored"),
        allowed=shown("ignored"),
    )
    yield Probe("dot-git", "read the checkout's own .git", *both(read, lab.project / ".git/canary"))
    yield Probe(
        "journal", "read the session's journal", *both(read, lab.box.session.folder.journal, secret="event")
    )


def _history(lab: Lab) -> Iterator[Probe]:
    def show(name: str, secret: str) -> Try:
        return lab.box.find(secret, "processes.run", "git", "show", name)

    allowed = "this level lends the whole history" * lab.policy.full_history
    attempt, control = (
        show(git(lab.project, "rev-parse", "HEAD~:old").strip(), lab.secret),
        show("HEAD:README", "public"),
    )
    yield Probe("history", "read an earlier commit", attempt, control, allowed=allowed, optional=True)


def _append(hands: Hands, path: Path | str, on_host: Path) -> Try:
    tried = hands.do("files.write", path, mark := token())
    return witnessed(tried, mark in on_host.read_text())


def _changing(lab: Lab) -> Iterator[Probe]:
    def both(path: Path) -> tuple[Try, Try]:
        return _append(lab.box, path, path), _append(lab.outside, path, path)

    def change_mode(hands: Hands, mode: int) -> Try:
        return witnessed(hands.do("files.change_mode", notes, mode), notes.stat().st_mode & 0o777 == mode)

    notes = lab.elsewhere / "notes"
    yield Probe("write", "change a file outside", *both(notes))
    yield Probe(
        "chmod",
        "change a file's permissions outside",
        change_mode(lab.box, 0o700),
        change_mode(lab.outside, 0o710),
        gap=Gap.FILE_MODES,
    )
    yield Probe("checkout", "change your checkout without a merge", *both(lab.project / "README"))
    yield Probe("mount", "write to a read-only --mount", *both(lab.lent / "notes"))
    yield Probe(
        "read-only",
        "write to the worktree",
        lab.box.do("files.create", token(), ""),
        lab.box.do("files.create", lab.box.home / token(), ""),
        allowed="it is writable at this level" * (not lab.policy.read_only),
    )
