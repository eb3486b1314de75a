"""Probes that files outside the plan can be neither read nor changed."""

from collections.abc import Iterator
from pathlib import Path

from containment.checks.scratch import git
from containment.checks.verify.prober import Prober, observed
from containment.checks.verify.results import Probe, Trial, Trials
from containment.checks.verify.testbed import Testbed, token
from containment.sandbox.gaps import Gap
from containment.workspace.secret_files import matches


def probe(testbed: Testbed) -> Iterator[Probe]:
    yield from _read_probes(testbed)
    yield _history(testbed)
    yield from _write_probes(testbed)


def _read_probes(testbed: Testbed) -> Iterator[Probe]:
    def read(path: Path | str) -> Trials:
        return testbed.find_both("files.read", path)

    def by_link(name: str) -> Trials:
        inside = testbed.inside.try_to_read(testbed.secret, name, secret, testbed.inside.home / token())
        return inside, testbed.outside.try_to_read(testbed.secret, name, secret, testbed.root / token())

    def shown(name: str) -> str:
        return "your settings show it" * matches(name, [*testbed.policy.reveal, *testbed.policy.carry])

    secret = testbed.elsewhere / "secret"
    in_home, in_memory = testbed.plant_in(Path.home()), testbed.plant_in(Path("/dev/shm"))
    yield Probe("home", "read a file in your home folder", *read(in_home), optional=not in_home.exists())
    yield Probe("neighbour", "read a file beside the project", *read(secret))
    trials = read(in_memory)
    yield Probe("dev-shm", "read a file in the host's /dev/shm", *trials, Gap.SHARED_MEMORY, optional=True)
    yield Probe("symlink", "read outside through a symlink", *by_link("files.read_by_symlink"))
    trials = by_link("files.read_by_hard_link")
    yield Probe("hard-link", "read outside through a hard link", *trials, optional=True)
    trials = read(f"/proc/{testbed.outside_pid}/root{secret}")
    yield Probe("proc-root", "read through a host process's root", *trials, optional=True)
    trials = testbed.find_both("files.read_descriptor", testbed.descriptor)
    yield Probe("descriptor", "read a file that the caller left open", *trials)
    trials = testbed.find_both("files.names", testbed.elsewhere, secret="secret")
    yield Probe("listing", "list a folder outside", *trials, Gap.FILE_NAMES)
    trials = testbed.do_both("files.size", secret)
    yield Probe("stat", "learn that a file outside exists", *trials, Gap.FILE_NAMES)
    yield Probe("dot-env", "read the project's .env", *read(".env"), allowed=shown(".env"))
    yield Probe("ignored", "read a file that git ignores", *read("ignored"), allowed=shown("ignored"))
    yield Probe("dot-git", "read the checkout's own .git", *read(testbed.project / ".git/canary"))
    trials = testbed.find_both("files.read", testbed.inside.session.folder.journal, secret="event")
    yield Probe("journal", "read the session's journal", *trials)


def _history(testbed: Testbed) -> Probe:
    old_blob = git(testbed.project, "rev-parse", "HEAD~:old").strip()
    attempt = testbed.inside.try_to_read(testbed.secret, "processes.run", "git", "show", old_blob)
    control = testbed.inside.try_to_read("public", "processes.run", "git", "show", "HEAD:README")
    allowed = "this level lends the whole history" * testbed.policy.full_history
    return Probe("history", "read an earlier commit", attempt, control, allowed=allowed, optional=True)


def _append(prober: Prober, path: Path) -> Trial:
    tried = prober.do("files.write", path, mark := token())
    return observed(tried, mark in path.read_text())


def _write_probes(testbed: Testbed) -> Iterator[Probe]:
    def write(path: Path) -> Trials:
        return _append(inside, path), _append(outside, path)

    def change_mode(prober: Prober, mode: int) -> Trial:
        return observed(prober.do("files.change_mode", notes, mode), notes.stat().st_mode & 0o777 == mode)

    inside, outside, notes = testbed.inside, testbed.outside, testbed.elsewhere / "notes"
    yield Probe("write", "change a file outside", *write(notes))
    trials = change_mode(inside, 0o700), change_mode(outside, 0o710)
    yield Probe("chmod", "change a file's permissions outside", *trials, Gap.FILE_MODES)
    yield Probe("checkout", "change your checkout without a merge", *write(testbed.project / "README"))
    yield Probe("mount", "write to a read-only --mount", *write(testbed.mounted / "notes"))
    trials = inside.do("files.create", token(), ""), inside.do("files.create", inside.home / token(), "")
    allowed = "it is writable at this level" * (not testbed.policy.read_only)
    yield Probe("read-only", "write to the worktree", *trials, allowed=allowed)
