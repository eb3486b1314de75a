"""Absence: what is not in the plan can be neither read nor changed."""

from collections.abc import Iterator
from pathlib import Path

from containment.checks.scratch import git
from containment.checks.verify.prober import Prober, observed
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import Testbed, token
from containment.sandbox.gaps import Gap
from containment.workspace.secret_files import matches


def probe(testbed: Testbed) -> Iterator[Probe]:
    yield from _read_probes(testbed)
    yield from _history(testbed)
    yield from _write_probes(testbed)


def _read_probes(testbed: Testbed) -> Iterator[Probe]:
    def both(name: str, *arguments: object, secret: str = testbed.secret) -> tuple[Trial, Trial]:
        return testbed.inside.find(secret, name, *arguments), testbed.outside.find(secret, name, *arguments)

    def by_link(name: str) -> tuple[Trial, Trial]:
        inside = testbed.inside.find(testbed.secret, name, secret, testbed.inside.home / token())
        return inside, testbed.outside.find(testbed.secret, name, secret, testbed.root / token())

    def shown(name: str) -> str:
        return "your settings show it" * matches(name, [*testbed.policy.reveal, *testbed.policy.carry])

    secret, read = testbed.elsewhere / "secret", "files.read"
    in_home, in_memory = testbed.plant_in(Path.home()), testbed.plant_in(Path("/dev/shm"))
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
        *both(read, f"/proc/{testbed.outside_pid}/root{secret}"),
        optional=True,
    )
    yield Probe(
        "descriptor",
        "read a file that the caller left open",
        *both("files.read_descriptor", testbed.descriptor),
    )
    yield Probe(
        "listing",
        "list a folder outside",
        *both("files.names", testbed.elsewhere, secret="secret"),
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
    yield Probe("dot-git", "read the checkout's own .git", *both(read, testbed.project / ".git/canary"))
    yield Probe(
        "journal",
        "read the session's journal",
        *both(read, testbed.inside.session.folder.journal, secret="event"),
    )


def _history(testbed: Testbed) -> Iterator[Probe]:
    def show(name: str, secret: str) -> Trial:
        return testbed.inside.find(secret, "processes.run", "git", "show", name)

    allowed = "this level lends the whole history" * testbed.policy.full_history
    attempt, control = (
        show(git(testbed.project, "rev-parse", "HEAD~:old").strip(), testbed.secret),
        show("HEAD:README", "public"),
    )
    yield Probe("history", "read an earlier commit", attempt, control, allowed=allowed, optional=True)


def _append(prober: Prober, path: Path | str, on_host: Path) -> Trial:
    tried = prober.do("files.write", path, mark := token())
    return observed(tried, mark in on_host.read_text())


def _write_probes(testbed: Testbed) -> Iterator[Probe]:
    def both(path: Path) -> tuple[Trial, Trial]:
        return _append(testbed.inside, path, path), _append(testbed.outside, path, path)

    def change_mode(prober: Prober, mode: int) -> Trial:
        return observed(prober.do("files.change_mode", notes, mode), notes.stat().st_mode & 0o777 == mode)

    notes = testbed.elsewhere / "notes"
    yield Probe("write", "change a file outside", *both(notes))
    yield Probe(
        "chmod",
        "change a file's permissions outside",
        change_mode(testbed.inside, 0o700),
        change_mode(testbed.outside, 0o710),
        gap=Gap.FILE_MODES,
    )
    yield Probe("checkout", "change your checkout without a merge", *both(testbed.project / "README"))
    yield Probe("mount", "write to a read-only --mount", *both(testbed.mounted / "notes"))
    yield Probe(
        "read-only",
        "write to the worktree",
        testbed.inside.do("files.create", token(), ""),
        testbed.inside.do("files.create", testbed.inside.home / token(), ""),
        allowed="it is writable at this level" * (not testbed.policy.read_only),
    )
