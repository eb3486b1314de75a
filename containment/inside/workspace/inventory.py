"""Lists the files of an area that travel between two machines. Each end lists its own with this code."""

import contextlib
import os
import stat
import time
from collections import deque
from collections.abc import Collection, Iterator
from typing import Annotated, Literal

from ..messages import Message, Schema
from .caches import is_cache_file, is_cache_folder
from .entries import MAX_PATH_LENGTH, folders_of, is_relative
from .nofollow import TEMPORARY_NAME, NoFollowFolder, unless_gone
from .protocol import FileSelection

MAX_FILES, MAX_BYTES = 100_000, 4 << 30  # for each area
MAX_ENCODED = 24 << 20
LIMITS = f"{MAX_FILES:,} files and {MAX_BYTES >> 30} GiB"
OWN_NOTES = ("given", "carried")  # all that travels of the helper's own folder
_ENTRY_OVERHEAD = 80  # bytes of an encoded entry, besides its path
_LONGEST_NAME = 255
_RECENT = 10**8  # ns. A second write within one clock tick would not show
# In HOME, besides what `caches` knows.
_DOWNLOADS = frozenset(
    """
    .npm .pnpm-store .local/share/pnpm/store .yarn/berry/cache .bun/install/cache .cargo/registry .cargo/git
    .rustup go/pkg .m2/repository .ivy2/cache .nuget/packages .pub-cache .conda/pkgs .local/share/uv/python
    """.split()  # noqa: SIM905
)


def is_plain_mode(mode: int) -> bool:
    """Whether it is of a file, a link or a folder that its owner can use, with no set-id bit."""
    return mode & ~0o777 in (stat.S_IFREG, stat.S_IFLNK) or mode & ~0o077 == stat.S_IFDIR | 0o700


def can_travel(path: str) -> bool:
    try:
        encoded = os.fsencode(path)
    except UnicodeError:
        return False
    names = encoded.split(b"/")
    fits = len(encoded) <= MAX_PATH_LENGTH and max(map(len, names)) <= _LONGEST_NAME
    return fits and is_relative(path) and TEMPORARY_NAME.encode() not in names


TravelPath = Annotated[str, can_travel]
Mode = Annotated[int, is_plain_mode]
Size = Annotated[int, range(MAX_BYTES + 1)]
Time = Annotated[int, range(1 << 63)]  # ns
# The mode, size and time of a file, and when it was last touched: 0 if not since it arrived.
FileStatus = tuple[Mode, Size, Time, Time]
WhyLeft = Literal["cache", "limit", "unusable"]


class Inventory(Message, method="inventory"):
    """An area's files, or how they differ from those of the inventory before."""

    files: dict[TravelPath, FileStatus | None]  # None if it is gone
    left: dict[str, WhyLeft] | None  # files and folders that stay where they are. None if as before


INVENTORY = Schema(1, Inventory)


def status_of(status: os.stat_result, touched: int = 0) -> FileStatus:
    kind = stat.S_IFMT(status.st_mode)
    if kind == stat.S_IFREG:
        return kind | status.st_mode & 0o777, status.st_size, max(0, status.st_mtime_ns), touched
    if kind == stat.S_IFDIR:
        return kind | status.st_mode & 0o777 | 0o700, 0, 0, 0
    return kind | 0o777, status.st_size, 0, touched


class InventoryTaker:
    """Walks an area, shallow folders first, and stops taking files at the limits."""

    def __init__(
        self,
        folder: NoFollowFolder,
        selection: FileSelection,
        saved: Collection[str] = (),
        arrived: int | None = None,
    ) -> None:
        """The last checkpoint has the `saved` files. `arrived` is when the files came to this machine."""
        self._folder, self._area, self._arrived = folder, selection.area, arrived
        self._saved, self._saved_folders = saved, folders_of(saved)
        self._skipped, self._kept = set(selection.skipped), set(selection.kept)
        self._above_kept = folders_of(self._kept)
        self._room = MAX_ENCODED
        self.files: dict[str, FileStatus] = {}
        self.left: dict[str, WhyLeft] = {}

    def take(self) -> "InventoryTaker":
        # Each folder, with how its entries count: "work", "cache", or "" where each is judged by itself.
        pending = deque([("", "" if self._area in ("tree", "home") else "work", frozenset[str]())])
        while pending:
            try:
                pending += self._visit(*(first := pending.popleft()))
            except PermissionError:
                self._leave(first[0], "unusable")
        room = MAX_BYTES
        for path in sorted(self.files, key=lambda path: self.files[path][1]):
            if (room := room - self.files[path][1]) < 0:
                self._leave(path, "limit")
        return self

    def _visit(self, folder: str, kind: str, beside: frozenset[str]) -> list[tuple[str, str, frozenset[str]]]:
        with unless_gone(), self._folder.folder(folder) as descriptor:
            names = frozenset(os.listdir(descriptor))
            if not kind and folder and folder not in self._saved_folders:
                name = folder.rpartition("/")[2]
                if is_cache_folder(name, names, beside) or (self._area == "home" and folder in _DOWNLOADS):
                    kind = "cache"
                elif ".git" in names:  # what looks like a cache may be tracked there
                    kind = "work"
            if kind == "cache" and folder not in self._above_kept:
                self._leave(folder, "cache")
                return []
            below = self._add_entries(descriptor, folder, names, kind)
            return [(path, "work" if path in self._kept else kind, names) for path in below]
        return []

    def _add_entries(self, descriptor: int, folder: str, names: frozenset[str], kind: str) -> Iterator[str]:
        """Add what a folder holds, and yield the folders in it."""
        prefix, now = f"{folder}/" if folder else "", time.time_ns()
        for name in sorted(names & {*OWN_NOTES} if self._area == "own" else names):
            path = prefix + name
            is_kept = path in self._kept
            if path in self._skipped or name == TEMPORARY_NAME or (path in self._saved and not is_kept):
                continue
            is_cache = kind == "cache" or (not kind and (is_cache_file(name) or name == "__pycache__"))
            if is_cache and not (is_kept or path in self._above_kept or path in self._saved_folders):
                continue
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=descriptor)
                if stat.S_ISDIR(status.st_mode) and path in self._saved_folders:
                    yield path
                elif stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                    continue  # a pipe or a socket is nothing without its process
                elif not can_travel(path):
                    self._leave(path, "unusable")
                elif len(self.files) >= MAX_FILES or self._room < MAX_ENCODED // 4:
                    self._leave(folder, "limit", keep_entry=True)
                    return
                else:
                    self._room -= _encoded_size(path)
                    self.files[path] = status_of(status, self._touched(status, now))
                    if stat.S_ISDIR(status.st_mode):
                        yield path

    def _touched(self, status: os.stat_result, now: int) -> int:
        if self._arrived is None or status.st_ctime_ns <= self._arrived:
            return 0
        return now if now - status.st_ctime_ns < _RECENT else status.st_ctime_ns

    def _leave(self, path: str, why: WhyLeft, *, keep_entry: bool = False) -> None:
        if not keep_entry:
            self.files.pop(path, None)
        self._room -= _encoded_size(path)
        self.left[path if self._room > 0 else ""] = why if self._room > 0 else "limit"


def _encoded_size(path: str) -> int:
    is_simple = path.isascii() and path.isprintable() and '"' not in path and "\\" not in path
    return len(path) * (1 if is_simple else 12) + _ENTRY_OVERHEAD
