"""Names the files and folders of a workspace, and writes git directories without starting git."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from containment.files import remove_tree
from containment.policy.plan import RUNTIME

PRIVATE_GIT = RUNTIME / "git"
HISTORY = RUNTIME / "history"
ALTERNATES = "objects/info/alternates"
GIT_FOLDERS = ("objects/info", "objects/pack", "refs/heads", "refs/tags")
_STORE_CONFIG = b"""bare = true
hooksPath = /dev/null
protectNTFS = false
protectHFS = false
fsync = objects
compression = 1
quotePath = false
[index]
version = 2
[gc]
auto = 0
[fastimport]
unpackLimit = 8
"""
# These outrank any .gitattributes: bytes go in and out unchanged, and no file can be made to look binary.
_STORE_ATTRIBUTES = b"* -text -filter -ident !eol !working-tree-encoding !diff !merge\n"


class WorkspaceLayout:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state = folder / "state.json"
        self.state_lock = folder / "state.lock"
        self.decisions = folder / "decisions.json"
        self.decisions_lock = folder / "decisions.lock"
        self.unreported = folder / "unreported.json"  # the event of a merge that the journal still lacks
        self.store = folder / "store"
        self.store_lock = folder / "store.lock"  # shared by readers, so that nothing is deleted under them
        self.history = folder / "history"  # an object folder: lent commits, and the agent's once saved
        self.template = folder / "template"  # what a private git directory starts from
        self.absent = folder / "absent"  # tracked paths that git inside must not report as deleted
        self.gitfile = folder / "gitfile"
        self.refilling = folder / "refilling"  # exists while a deleted worktree is written anew
        self.away = folder / "away.json"  # exists while the files are on another machine
        self.left_behind = folder / "left_behind.json"  # what `away` was, if it could not be reached
        self.remote_notices = folder / "remote_notices.json"  # what has not come back from there
        # The agent or the helper can write these:
        self.tree = folder / "tree"
        self.private = folder / "git"
        self.own = folder / "helper"
        self.seed = self.own / "seed"  # a git index, which tells the helper the first hash of each file

    def was_tree_deleted(self) -> bool:
        """Whether the worktree is gone or empty. No agent behind mounts can do that: its `.git` stays."""
        with suppress(PermissionError):
            return not self.tree.is_dir() or not any(self.tree.iterdir())
        return False

    def saved_size(self) -> int:
        """Measure, in bytes, the checkpoints and the agent's commits."""
        blocks = 0
        for folder, _, names in os.walk(self.store / "objects"):
            with suppress(FileNotFoundError):
                blocks += sum(os.lstat(f"{folder}/{name}").st_blocks for name in names)
        commits = (self.history / "pack").glob("*.keep")
        return 512 * blocks + sum(each.with_suffix(".pack").stat().st_size for each in commits)

    def read_remote_notices(self, *, forget: bool = False) -> list[str]:
        with suppress(OSError, ValueError, TypeError, KeyError):
            stored = self.remote_notices.read_bytes()
            if forget:
                self.remote_notices.unlink()
            return list(map(str, json.loads(stored)["notices"]))
        return []


def remove_temporary_files(layout: WorkspaceLayout) -> None:
    """Delete the partial objects and packs that git leaves when the disk fills."""
    for objects in (layout.store / "objects", layout.history):
        for draft in (*objects.glob("tmp_*"), *objects.glob("*/tmp_*")):
            remove_tree(draft)
    for report in layout.store.glob("fast_import_crash_*"):
        report.unlink()


def format_settings(object_format: str) -> bytes:
    """Return the first lines of a git config, which declare the object format."""
    if object_format == "sha1":
        return b"[core]\nrepositoryformatversion = 0\n"
    return f"[extensions]\nobjectFormat = {object_format}\n[core]\nrepositoryformatversion = 1\n".encode()


def store_settings(object_format: str) -> dict[str, bytes]:
    return {"config": format_settings(object_format) + _STORE_CONFIG, "info/attributes": _STORE_ATTRIBUTES}


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_git_directory(folder: Path, files: Mapping[str, bytes]) -> None:
    for name in GIT_FOLDERS:
        (folder / name).mkdir(parents=True, exist_ok=True)
    write_files(folder, {"HEAD": b"ref: refs/heads/main\n", **files})
