"""Caches redacted copies of set-up folders, so that a large one is mounted and not read at each start.

With 5,000 files, a start takes 0.4 s in place of 1.6 s. A copy never changes. A session locks those that it
uses; an unlocked one is deleted when a newer one is made, or after a month out of use.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from containment import __version__
from containment.directories import cache_directory
from containment.files import lock_folder, remove_tree, write_atomically
from containment.host.agents.file_classifier import JUNK_NAMES
from containment.host.agents.references import FileUse, Reference
from containment.host.agents.setup_reader import SetupFile, SetupTree
from containment.host.toolchains.result_cache import file_stamp
from containment.host.toolchains.search_path import path_folders
from containment.policy.left_out import LeftOut

_FORMAT = [1, __version__]
_MONTH = 30 * 86400
_CLOCK_TICK = 0.02  # file times are this coarse


def _directory() -> Path:
    return cache_directory() / "setups"


def _digest(key: object) -> str:
    return hashlib.sha256(repr((_FORMAT, key)).encode(errors="replace")).hexdigest()[:24]


def _lock_newest(digest: str) -> Path | None:
    """Lock the newest copy with that key until this process ends, and return its folder."""
    for folder in sorted(_directory().glob(f"{digest}-*"), reverse=True)[:1]:
        if lock_folder(folder, fcntl.LOCK_SH) is not None:
            os.utime(folder)
            return folder
    return None


def is_stored(key: object) -> bool:
    return any(_directory().glob(f"{_digest(key)}-*"))


def load(key: object, source: Path) -> tuple[Path, SetupTree] | None:
    """The cached copy of `source`, and its tree without the files. None if absent or out of date."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if folder := _lock_newest(_digest(key)):
            record = json.loads((folder / "record.json").read_bytes())
            if any(file_stamp(link, follow_symlinks=True) != was for link, was in record["links"].items()):
                return None
            if _has_changed([str(source), *filter(os.path.isdir, record["links"])], folder / "record.json"):
                return None
            left_out = [LeftOut(*row) for row in record["left_out"]]
            tree = SetupTree(left_out=[entry._replace(values=tuple(entry.values)) for entry in left_out])
            for name, (word, use) in record["references"]:
                tree.references.append((name, Reference(word, FileUse(use))))
            return folder / "files", tree
    return None


def _has_changed(folders: list[str], since: Path) -> bool:
    """Whether anything in `folders` has changed after `since` was modified.

    Running `find`, side by side for several folders, saves 20 ms of a 385 ms start with 5,000 files.
    """
    junk = [word for name in sorted(JUNK_NAMES) for word in ("-o", "-name", name)][1:]
    command = ["find", "-H", *folders, "(", *junk, ")", "-prune"]
    command += ["-o", "-cnewer", str(since), "-print", "-quit"]
    env = {"PATH": os.pathsep.join([os.defpath, *path_folders()])}
    found = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", env=env)
    return bool(found.stdout or (found.returncode and b"Permission denied" not in found.stderr))


def store(key: object, tree: SetupTree, read_at: float) -> Path:
    """Cache a tree whose reading began at the time `read_at`. Returns the copy's path."""
    digest = _digest(key)
    _directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix="draft-", dir=_directory()))
    lock_folder(draft, fcntl.LOCK_SH)
    try:
        _write(draft / "files", tree.files)
        record = {"left_out": tree.left_out, "references": tree.references}
        links = {link: file_stamp(link, follow_symlinks=True) for link in tree.links}
        write_atomically(draft / "record.json", json.dumps(record | {"links": links}).encode())
        os.utime(draft / "record.json", (read_at - _CLOCK_TICK,) * 2)
    except BaseException:
        remove_tree(draft)
        raise
    folder = draft.rename(draft.with_name(f"{digest}-{time.time_ns():x}"))
    _delete_unused(digest)
    return folder / "files"


def store_by_content(files: Mapping[str, SetupFile]) -> Path:
    """Cache files under their own content, for what is small enough to be read at each start."""
    key = sorted(files.items())
    if folder := _lock_newest(_digest(key)):
        return folder / "files"
    return store(key, SetupTree(dict(files)), time.time())


def _write(top: Path, files: Mapping[str, SetupFile]) -> None:
    if "" not in files:
        for folder in sorted({"", *map(os.path.dirname, files)}):
            (top / folder).mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        if file.is_link:
            (top / name).symlink_to(os.fsdecode(file.content))
        else:
            mode = 0o777 if file.is_executable else 0o666
            with open(os.open(top / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
                stream.write(file.content)


def _delete_unused(replaced: str) -> None:
    for folder in _directory().iterdir():
        with contextlib.suppress(OSError):  # the next copy tries again
            is_due = folder.name.startswith(replaced) or time.time() - folder.stat().st_mtime > _MONTH
            if is_due and (lock := lock_folder(folder, fcntl.LOCK_EX)) is not None:
                with open(lock):
                    remove_tree(folder.rename(folder.with_name(f"unused-{os.urandom(4).hex()}")))
