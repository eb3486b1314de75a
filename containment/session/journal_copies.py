"""Copies journals to the folder that the team's policy names.

A copy is owed from the start of a run: `owed_journals/` in the state folder then has a hard link to the
journal, under the name that the copy will have. So the copy can be made after a kill, or after a deletion.
"""

import contextlib
import fcntl
import os
import pwd
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from containment import code_snapshot
from containment.directories import state_directory
from containment.errors import ContainmentError
from containment.host.team_policy import load_ceiling
from containment.policy.ceiling import Ceiling
from containment.session.journal import JournalReader
from containment.session.record import Folder

_MARK = "journal_is_copied"  # an empty file in the folder of a session that has run under such a policy


def _owed_folder() -> Path:
    return state_directory() / "owed_journals"


def check_destination(ceiling: Ceiling) -> None:
    """Refuse a folder in which this user cannot make a file."""
    try:
        if ceiling.journals:
            with _draft(ceiling.journals, [b"\n"]):
                pass
    except OSError as error:
        raise _unwritable(ceiling, error) from None


def _unwritable(ceiling: Ceiling, error: OSError) -> ContainmentError:
    return ceiling.refusal(
        f"wants journals copied to {ceiling.journals}, which cannot be written: {error.strerror}"
    )


@contextlib.contextmanager
def copied_afterwards(folder: Folder, ceiling: Ceiling, warn: Callable[[str], object]) -> Iterator[None]:
    """Owe a copy of the journal for the length of the block, which is one run, and then make it."""
    check_destination(ceiling)
    deliver_owed(ceiling)
    (folder.root / _MARK).touch()
    with folder.journal.open("rb") as lock, _watching_for_a_kill():
        fcntl.flock(lock, fcntl.LOCK_SH)  # which tells other commands that it is not finished
        _owe(folder)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child may share it
            for problem in deliver_owed(ceiling):
                warn(problem)


@contextlib.contextmanager
def _watching_for_a_kill() -> Iterator[None]:
    """Keep a shell waiting that delivers the journal, should this process die within the block."""
    deliver = code_snapshot.python_command(__name__, "deliver_owed()")
    command = ["/bin/sh", "-c", 'read _ || exec "$@"', "sh", *deliver]
    # Python must not look for modules in the project, or in a folder that is named relative to it.
    shell = subprocess.Popen(command, stdin=subprocess.PIPE, cwd="/", start_new_session=True)
    try:
        yield
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.communicate(b"\n", timeout=1)


def copy_again(folder: Folder) -> None:
    """Copy a journal that has grown outside a run, as by a merge, if it was copied before."""
    with contextlib.suppress(OSError):
        if (folder.root / _MARK).exists():
            _owe(folder)
            deliver_owed()


def deliver_owed(ceiling: Ceiling | None = None) -> list[str]:
    """Make the copies that are owed, by default to the folder that the policy names now. Returns notices."""
    try:
        for journal in filter(_is_finished, sorted(_owed_folder().glob("*.jsonl"))):
            ceiling = load_ceiling() if ceiling is None else ceiling
            _deliver(journal, ceiling)
    except ContainmentError as error:
        return [f"A journal is not yet copied for the team, and will be tried again. {error}"]
    return []


def _owe(folder: Folder) -> None:
    """Link the journal under a name that tells whose it is, and that nobody can guess."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    parts = (user, os.uname().nodename, folder.name, moment, os.urandom(8).hex())
    name = "_".join(re.sub(r"[^A-Za-z0-9.-]", "-", part)[:64] for part in parts).lstrip(".-")
    _owed_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    os.link(folder.journal, _owed_folder() / f"{name}.jsonl")


def _is_finished(journal: Path) -> bool:
    with contextlib.suppress(OSError), journal.open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _deliver(journal: Path, ceiling: Ceiling) -> None:
    """Make one copy, if the policy still wants it. Two commands that do so at once make the same file."""
    try:
        if ceiling.journals and journal.stat().st_size:
            with _draft(ceiling.journals, JournalReader(journal).lines()) as draft:  # whole lines only
                if journal.exists():  # or the other command was first, and nothing may have been read
                    draft.rename(ceiling.journals / journal.name)
        journal.unlink()
    except OSError as error:
        if journal.exists():
            raise _unwritable(ceiling, error) from None


@contextlib.contextmanager
def _draft(folder: Path, lines: Iterable[bytes]) -> Iterator[Path]:
    """Write a hidden file that the folder's group can read. It is deleted unless the block renames it."""
    draft = folder / f".{os.urandom(16).hex()}.part"
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            with contextlib.suppress(OSError):  # a share may have no modes
                if folder.stat().st_gid == os.fstat(file.fileno()).st_gid != os.getgid():
                    os.fchmod(file.fileno(), 0o640)
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)
