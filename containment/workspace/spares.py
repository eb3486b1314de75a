"""Keeps a spare worktree for each large project, so that its next start writes only the files that differ.

A spare is made from a commit, by a process of its own, in the state folder, which no sandbox can reach. It
is used once. Besides the files it has two git indexes of them: `seed` has their times in the spare, and
`seen` their times in the person's checkout, where that held the same bytes.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from containment import __version__, code_snapshot
from containment.directories import state_directory
from containment.errors import ContainmentError
from containment.files import remove_tree, write_atomically
from containment.inside.linux import checked, libc
from containment.inside.workspace.entries import LINK, can_save, folders_of, is_relative
from containment.inside.workspace.objects import object_format_of
from containment.workspace.checkout import Checkout
from containment.workspace.git import Git
from containment.workspace.history import key_for
from containment.workspace.layout import ALTERNATES, WorkspaceLayout, store_settings, write_git_directory
from containment.workspace.locks import LockTaken, locked
from containment.workspace.secret_files import is_secret_name
from containment.workspace.snapshot import differing_paths

MIN_FILES = 5000
MAX_SPARES = 3
MAX_BYTES = 2 << 30
MIN_FREE = 4 << 30  # once the spare is made
MAX_AGE = 7 * 86400
_FORMAT = 1
_RECORD = "spare.json"  # deleted first, and a spare without it is never used
_WANTED = "wanted"  # beside the spares. `prune` deletes it, which cancels every order
_VARIABLES = "PATH", "HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE"  # and no key
_BLOCK = 4096
_LOCK_TIMEOUT = 10


def spares_directory() -> Path:
    """Where the spares are. Not in the cache folder, from which a rename may not reach a session's."""
    return state_directory() / "spares"


def _place_for(layout: WorkspaceLayout, checkout: Checkout) -> Path:
    new = layout.store.stat()  # shows the owner and the mode that a file made now would get
    key = key_for(checkout.root, checkout.object_format, new.st_mode, new.st_uid, new.st_gid)
    return spares_directory() / key


def take(layout: WorkspaceLayout, checkout: Checkout, commit: str) -> set[str] | None:
    """Move the project's spare into a new workspace, where `read-tree --reset` is to complete it.

    Returns the paths where the checkout's files may differ from the commit, or None if there is no spare.
    """
    spare, git = layout.folder / "spare", Git.isolated(layout.store)
    try:
        _place_for(layout, checkout).rename(spare)
    except OSError:
        return None
    try:
        record = json.loads((spare / _RECORD).read_bytes())
        if (record["format"], record["version"]) != (_FORMAT, __version__):  # it may know other secret names
            return None
        if record["times"] != _change_times(spare, record["times"]):
            return None
        differing = differing_paths(_on_index(git, spare / "seen", checkout.root), commit)
        if not all(map(is_relative, differing)):  # a hostile commit can name "..", which git will refuse
            return None
        (spare / "seed").rename(layout.seed)
    except (OSError, ValueError, LookupError, TypeError, ContainmentError):
        return None
    else:
        # These are written anew even if they are right: a build tool must not find them older than a
        # build that the person has made from other content.
        for path in differing:
            with suppress(OSError):
                os.unlink(f"{spare}/tree/{path}")
        for entry in (spare / "tree").iterdir():  # the folder itself stays, as the helper has it mounted
            entry.rename(layout.tree / entry.name)
        return differing
    finally:
        remove_tree(spare)


def _change_times(spare: Path, names: Iterable[str]) -> dict[str, int]:
    """Of a folder, this time shows any file that came or went. git will notice one that was written to."""
    return {name: os.lstat(f"{spare}/{name}").st_ctime_ns for name in names}


def _on_index(git: Git, index: Path, files: Path) -> Git:
    return git.with_env(GIT_INDEX_FILE=index, GIT_WORK_TREE=files)


def order(layout: WorkspaceLayout, checkout: Checkout, commit: str) -> None:
    """Have the project's next spare made, by a process that has none of our pipes and that nobody awaits."""
    assert checkout.common_directory
    command = code_snapshot.python_command(__name__, "main(*sys.argv[1:])")
    objects = checkout.common_directory / "objects"
    arguments = map(str, (_place_for(layout, checkout), checkout.root, objects, commit))
    with suppress(OSError):
        spares_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        (spares_directory() / _WANTED).touch()
        subprocess.run(
            ["/bin/sh", "-c", 'nice "$@" &', "sh", *command, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={name: os.environ[name] for name in _VARIABLES if name in os.environ},
            start_new_session=True,
        )


def main(place: str, root: str, objects: str, commit: str) -> None:
    with suppress(OSError):  # where the kernel shares time between sessions, `nice` alone does nothing
        Path("/proc/self/autogroup").write_text("10")
    make(Path(place), Path(root), Path(objects), commit)


def make(place: Path, root: Path, objects: Path, commit: str) -> None:
    """Make a spare at `place`, unless there is one or it would pass a limit. One is made at a time."""
    draft, wanted = place.with_name("draft"), place.with_name(_WANTED)
    if not wanted.exists():
        return
    with locked(place.with_name("lock"), "The spares", timeout=_LOCK_TIMEOUT):
        if place.exists():
            return
        _delete(draft)
        try:
            if names := _fill(draft, root, objects, commit):
                times = _change_times(draft, names)
                record = {"format": _FORMAT, "version": __version__, "project": str(root), "times": times}
                write_atomically(draft / _RECORD, json.dumps(record).encode())
                _flush_disk(draft / _RECORD)
                if wanted.exists():
                    draft.rename(place)
        finally:
            _delete(draft)


def _fill(draft: Path, root: Path, objects: Path, commit: str) -> list[str]:
    """Write the files and their indexes. Returns the indexes and folders, or nothing if there is no room."""
    settings = store_settings(object_format_of(commit))
    write_git_directory(draft / "store", settings | {ALTERNATES: os.fsencode(objects)})
    git = Git.isolated(draft / "store").without_fsync()
    # Whatever a start may hide or has to look at stays out, so the spare suits every policy.
    files = {
        path: (mode, blob)
        for path, (mode, blob) in git.listing(commit).items()
        if mode != LINK and can_save(path, mode) and not is_secret_name(path)
    }
    sizes = git.sizes(blob for _, blob in files.values())
    folders = {"", *folders_of(files)}
    count = len(files) + len(folders)
    size = sum(sizes[blob] for _, blob in files.values()) + count * _BLOCK
    disk = os.statvfs(draft)
    lacks_inodes = disk.f_files and disk.f_favail < 4 * count
    if size > MAX_BYTES or disk.f_bavail * disk.f_frsize - size < MIN_FREE or lacks_inodes:
        return []
    for oldest in _newest_first(draft.parent)[MAX_SPARES - 1 :]:
        _delete(oldest)
    (draft / "tree").mkdir()
    seed, seen = _on_index(git, draft / "seed", draft / "tree"), _on_index(git, draft / "seen", root)
    seed.stage(files)
    shutil.copyfile(draft / "seed", draft / "seen")
    # git compares times in whole seconds, and trusts those of the files that are older than their index.
    before = time.time() - 1
    seen.run("update-index", "-q", "--refresh")
    os.utime(draft / "seen", (before, before))
    seed.run("checkout-index", "--all", "--index")
    time.sleep(1.05 - time.time() % 1)
    os.utime(draft / "seed")
    remove_tree(draft / "store")
    return ["seed", "seen", *(f"tree/{folder}" for folder in folders)]


def _flush_disk(file: Path) -> None:
    """Flush the disk that a file is on, or a power cut could leave others with a size and no content."""
    if not hasattr(libc, "syncfs"):
        os.sync()
        return
    with file.open("rb") as opened:
        checked(libc.syncfs(opened.fileno()))


def _newest_first(folder: Path) -> list[Path]:
    """List the spares that are ready."""
    times = {}
    for spare in set(folder.glob("*/")) - {folder / "draft"}:
        with suppress(FileNotFoundError):
            times[spare] = spare.stat().st_mtime
    return sorted(times, key=times.__getitem__, reverse=True)


def _delete(spare: Path) -> None:
    with suppress(FileNotFoundError):  # a start has just taken it
        (spare / _RECORD).unlink(missing_ok=True)
        remove_tree(spare)


def prune_spares(*, keep_recent: bool) -> int:
    """Delete the spares, and what a kill left of one. Returns how many went.

    With `keep_recent`, only the old ones go, unless the disk is filling up.
    """
    folder, deleted = spares_directory(), 0
    with suppress(OSError):
        if not (keep_recent := keep_recent and shutil.disk_usage(folder).free >= MIN_FREE):
            (folder / _WANTED).unlink()
    for spare in _newest_first(folder):
        with suppress(OSError):
            if not keep_recent or time.time() - spare.stat().st_mtime > MAX_AGE:
                _delete(spare)
                deleted += 1
    if (folder / "draft").exists():  # if it is being made, its process deletes it
        with suppress(LockTaken, OSError), locked(folder / "lock", "The spares", timeout=0):
            _delete(folder / "draft")
    return deleted
