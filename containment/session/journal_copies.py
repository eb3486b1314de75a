"""Copies journals to the folder that the team's policy names.

A copy is owed from the start of a run: `owed_journals/` in the state folder then has a hard link to the
journal, which the supervisor keeps locked. So the copy can be made after a kill, or after a deletion.
"""

import contextlib
import fcntl
import json
import os
import pwd
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from containment.directories import state_directory
from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.policy.ceiling import Ceiling
from containment.session.journal import JournalReader
from containment.session.record import Folder

FORMAT = 1
_SETTING = "journal_copies.json"  # in a session's folder: where its last run's copy went


def _owed_folder() -> Path:
    return state_directory() / "owed_journals"


def check_destination(ceiling: Ceiling) -> None:
    """Refuse a folder in which this user cannot make a file."""
    if ceiling.journals:
        try:
            with _new_file(ceiling.journals) as (file, _):
                file.write(b"\n")
                file.flush()
        except OSError as error:
            cause = f"wants journals copied to {ceiling.journals}, which cannot be written: {error.strerror}"
            raise ceiling.refusal(cause) from None


@contextlib.contextmanager
def copied_afterwards(
    folder: Folder, destination: Path | None, warn: Callable[[str], object]
) -> Iterator[None]:
    """Owe a copy of the journal for the length of the block, which is one run, and then make it."""
    if not destination:
        (folder.root / _SETTING).unlink(missing_ok=True)
        yield
        return
    about = json.dumps({"format": FORMAT, "session": folder.name, "folder": str(destination)}).encode()
    write_atomically(folder.root / _SETTING, about)
    with _owing(folder, about) as owed, _watching_for_a_kill():
        try:
            yield
        finally:
            if problem := _deliver(owed):
                warn(problem)


@contextlib.contextmanager
def _watching_for_a_kill() -> Iterator[None]:
    """Keep a shell waiting that runs this module, should this process die within the block."""
    command = ["/bin/sh", "-c", 'read _ || exec "$@"', "sh", sys.executable, "-P", "-m", __name__]
    # Python must not look for modules in the project, or in a folder that is named relative to it.
    shell = subprocess.Popen(command, stdin=subprocess.PIPE, cwd="/", start_new_session=True)
    try:
        yield
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.communicate(b"\n", timeout=1)


def copy_again(folder: Folder) -> None:
    """Copy a journal that has grown outside a run, as by a merge, if its last run's was copied."""
    with contextlib.suppress(OSError), _owing(folder, (folder.root / _SETTING).read_bytes()) as owed:
        _deliver(owed)


def deliver_owed() -> list[str]:
    """Make the copies that a kill or a failure has left owed. Returns a notice for each that still is."""
    problems = []
    for owed in sorted(_owed_folder().glob("*.json")):
        with contextlib.suppress(OSError), owed.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(lock.fileno()).st_nlink:  # or another command has just made it
                problems.append(_deliver(owed))
    return list(dict.fromkeys(filter(None, problems)))


@contextlib.contextmanager
def _owing(folder: Folder, about: bytes) -> Iterator[Path]:
    _owed_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    owed = _owed_folder() / f"{os.urandom(8).hex()}.json"
    with owed.with_suffix(".new").open("xb", buffering=0) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.write(about)
        os.link(folder.journal, owed.with_suffix(".jsonl"))
        os.rename(lock.name, owed)
        try:
            yield owed
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child may share it


def _deliver(owed: Path) -> str:
    """Make one copy, and forget it. Returns why not, if it failed."""
    journal = owed.with_suffix(".jsonl")
    try:
        about = json.loads(owed.read_bytes())
        destination, name = Path(about["folder"]), _name(about["session"])
        if journal.stat().st_size:
            with _new_file(destination) as (file, draft):
                file.writelines(JournalReader(journal).lines())  # whole lines only
                file.flush()
                os.fsync(file.fileno())
                draft.rename(destination / name)
        owed.unlink()
        journal.unlink()
    except OSError as error:
        cause = ContainmentError.of(error).cause
        return f"A journal is not yet copied to the team's folder, and will be tried again. {cause}"
    except (ValueError, TypeError, LookupError):
        return (
            f"{owed} is damaged, so {journal} is not copied to the team's folder. Copy it, and delete both."
        )
    return ""


def _name(session: str) -> str:
    """A name that tells whose it is, and that nobody can guess."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = str(os.getuid())
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    parts = (user, os.uname().nodename, session, moment, os.urandom(8).hex())
    return "_".join(re.sub(r"[^A-Za-z0-9.-]", "-", part)[:64] for part in parts).lstrip(".-") + ".jsonl"


@contextlib.contextmanager
def _new_file(folder: Path) -> Iterator[tuple[BinaryIO, Path]]:
    """Make a hidden file that the folder's group can read. It is deleted unless the block renames it."""
    draft = folder / f".{os.urandom(16).hex()}.part"
    with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        try:
            with contextlib.suppress(OSError):  # a share may have no modes
                if folder.stat().st_gid == os.fstat(file.fileno()).st_gid != os.getgid():
                    os.fchmod(file.fileno(), 0o640)
            yield file, draft
        finally:
            draft.unlink(missing_ok=True)


if __name__ == "__main__":
    deliver_owed()
