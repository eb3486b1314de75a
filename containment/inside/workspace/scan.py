"""Walks the worktree and tells what differs from the last checkpoint.

Not `git add -A`: that runs the config of nested repositories, and leaves out their files.
"""

import contextlib
import marshal
import os
import stat
import struct
import time
from collections.abc import Callable, Iterator

from . import entries
from .entries import MAX_FILE_SIZE, Entry, Listing, can_save, is_under
from .helper_git import HelperGit
from .nofollow import TEMPORARY_NAME, NoFollowFolder
from .objects import Content, blob_id, is_stand_in, size_of

Signature = tuple[int, int, int, int]
Watch = Callable[[str], None]
_SECOND = 10**9
_MIN_HASHES_SAVED = 200  # files hashed


def signature_of(status: os.stat_result) -> Signature:
    return status.st_ctime_ns, status.st_mtime_ns, status.st_ino & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF


def _is_old_enough(changed: int, now: int) -> bool:
    """Whether a file's times can be trusted: a second write within one clock tick would not show."""
    return now - changed > (_SECOND // 50 if changed % _SECOND else 2 * _SECOND)


class WorktreeScanner:
    def __init__(self, tree: NoFollowFolder, git: HelperGit, own: str | None) -> None:
        """`own` is a folder in which to cache the files' hashes."""
        self._tree = tree
        self._git = git
        self._own = own
        self._hashes: dict[str, tuple[Signature, Entry]] | None = None if own else {}
        self._linked: set[str] = set()
        self._tracked: set[str] = set()
        self.passed_over: set[str] = set()
        self.tracked_folders: set[str] = set()
        self.previous: Listing = {}  # the files as they were last saved
        self._visited: dict[str, str] = {}  # folders, by their full paths
        self._is_current = False  # the last scan ran to its end
        self.ignored: set[str] = set()  # the top-most ones
        self.nested: list[str] = []
        self.skipped: list[str] = []

    def expect(self, previous: Listing, tracked: set[str], passed_over: set[str]) -> None:
        """Set the listing to compare with. `tracked` files are saved even if ignored; `passed_over` never."""
        self.previous = previous
        self._is_current = False
        self._tracked = tracked
        self.tracked_folders = entries.folders_of(tracked)
        self.passed_over = passed_over

    def leave_out(self, linked: set[str]) -> None:
        """Skip these folders, which are worktrees of their own."""
        self._is_current &= linked == self._linked
        self._linked = linked

    def differs(self, watch: Watch) -> bool:
        return next(self._compare(watch, None), None) is not None

    def changes(self, watch: Watch, touched: set[str] | None) -> Iterator[tuple[str, str | None, Content]]:
        """Yield each changed path with its mode and content; the mode is None if it is gone.

        `touched`, if given, limits the scan to these watched folders: nothing has happened elsewhere.
        """
        for path, entry, content in self._compare(watch, touched):
            if entry:
                self.previous[path] = entry
            else:
                del self.previous[path]
            yield path, entry[0] if entry else None, content

    def _compare(self, watch: Watch, touched: set[str] | None) -> Iterator[tuple[str, Entry | None, Content]]:
        hashes, previous, now, hashed = self.load_hashes(), self.previous, time.time_ns(), 0
        is_partial, self._is_current = self._is_current and touched is not None, False
        if is_partial:
            tops = {self._visited[folder] for folder in touched or () if folder in self._visited}
            candidates = {path for path in previous if path.rpartition("/")[0] in tops}
            self.nested = [folder for folder in self.nested if folder not in tops]
            self.skipped = [path for path in self.skipped if path.rpartition("/")[0] not in tops]
            self.ignored = {path for path in self.ignored if path.rpartition("/")[0] not in tops}
        else:
            tops, candidates = {""}, set(previous)
            self._visited, self.ignored, self.nested, self.skipped = {}, set(), [], []
        files, object_format = self._walk(watch, list(tops)), self._git.object_format
        for path in candidates - files.keys():
            if not is_under(path, self.passed_over):
                yield path, None, b""
        for path, status in files.items():
            signature, before = signature_of(status), previous.get(path)
            if hashes.get(path) == (signature, before):
                continue
            if status.st_size > MAX_FILE_SIZE and hashes.get(path, (None,))[0] == signature:
                self.skipped.append(path)  # known to differ, and slow to hash again
                continue
            # Only a file of the base can be larger, and still be in the store.
            largest = 64 * MAX_FILE_SIZE if path in self._tracked else MAX_FILE_SIZE
            with self._tree.opened(path) as found:
                if not found:
                    continue  # it went just now; the next checkpoint will say so
                mode, content = found
                if is_stand_in(content):
                    continue  # git checked it out, so it is no work of the agent's
                if not can_save(path, mode) or size_of(content) > largest:
                    self.skipped.append(path)
                    continue
                entry = mode, blob_id(content, object_format)
                hashed += 1
                if _is_old_enough(status.st_ctime_ns, now):
                    hashes[path] = signature, entry
                if entry != before and size_of(content) > MAX_FILE_SIZE:
                    self.skipped.append(path)
                elif entry != before:
                    yield path, entry, content
                    if (
                        not isinstance(content, bytes)
                        and signature_of(os.fstat(content.fileno())) != signature
                    ):
                        previous[path] = mode, ""  # what was sent may be unlike what was hashed
        self._is_current = True
        if self._own and hashed >= _MIN_HASHES_SAVED:
            with contextlib.suppress(OSError):
                NoFollowFolder(self._own).write("hashes", marshal.dumps(hashes))

    def _walk(self, watch: Watch, pending: list[str]) -> dict[str, os.stat_result]:
        """Go down every folder that is known, then ask git which of the new names are ignored."""
        files: dict[str, os.stat_result] = {}
        added: set[str] | None = None
        while pending:
            unknown: dict[str, os.stat_result] = {}
            while pending:
                for path, status in self._visit(pending.pop(), watch):
                    if not stat.S_ISDIR(status.st_mode):
                        (files if path in self._tracked else unknown)[path] = status
                    elif path in self.tracked_folders:
                        pending.append(path)
                    elif path not in self._linked:
                        unknown[path] = status
            ignored = self._git.ignored(list(unknown))
            if ignored & unknown.keys() and added is None:
                added = self._git.indexed()
                added |= entries.folders_of(added)
            for path, status in unknown.items():
                if path in ignored and path not in (added or ()):
                    self.ignored.add(path)
                elif not stat.S_ISDIR(status.st_mode):
                    files[path] = status
                elif path.count("/") >= entries.MAX_DEPTH - 1 or entries.is_dot_git(path.rpartition("/")[2]):
                    self.skipped.append(path)
                else:
                    pending.append(path)
        return files

    def _visit(self, folder: str, watch: Watch) -> Iterator[tuple[str, os.stat_result]]:
        """Watch a folder, and yield the files and folders in it that may need saving."""
        watch(place := f"{self._tree.root}/{folder}")
        self._visited[place] = folder
        prefix = f"{folder}/" if folder else ""
        for name, status in self._tree.list(folder).items():
            path = prefix + name
            if name == ".git":
                self.nested += [folder] if folder or stat.S_ISDIR(status.st_mode) else []
            elif path in self.passed_over or name == TEMPORARY_NAME:
                continue
            elif stat.S_ISDIR(status.st_mode):
                if f"{self._tree.root}/{path}" not in self._visited:  # or else it has a watch of its own
                    yield path, status
            elif entries.mode_of(status):
                yield path, status
            elif name == ".gitignore":
                self._tree.remove(path, prune=False)  # a pipe holds no work, and git would wait on it

    def load_hashes(self) -> dict[str, tuple[Signature, Entry]]:
        if self._hashes is None:
            try:
                with open(f"{self._own}/hashes", "rb") as file:
                    self._hashes = marshal.loads(file.read())
            except (OSError, ValueError, EOFError):
                self._hashes = dict(_read_index(f"{self._own}/seed", self._git.object_format))
        return self._hashes


def _read_index(path: str, object_format: str) -> Iterator[tuple[str, tuple[Signature, Entry]]]:
    """Yield the hashes that git noted as it filled the worktree, from an index file of version 2."""
    try:
        with open(path, "rb") as file:
            index, written = file.read(), os.fstat(file.fileno()).st_mtime_ns
    except FileNotFoundError:
        return
    fields = struct.Struct(">10I32s2x" if object_format == "sha256" else ">10I20s2x")
    unpack, offset = fields.unpack_from, 12
    for _ in range(int.from_bytes(index[8:12])):
        changed, changed_ns, modified, modified_ns, _, inode, mode, _, _, size, blob = unpack(index, offset)
        end = index.index(b"\0", offset + fields.size)
        signature = changed * _SECOND + changed_ns, modified * _SECOND + modified_ns, inode, size
        if _is_old_enough(signature[0], written):
            yield os.fsdecode(index[offset + fields.size : end]), (signature, (f"{mode:o}", blob.hex()))
        offset += (end - offset + 8) & ~7
