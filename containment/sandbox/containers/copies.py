"""Serves a `path` grant as a read-only copy, since nothing can be mounted into a running container."""

import contextlib
import os
import stat
from pathlib import Path

from containment.errors import ContainmentError
from containment.units import format_size

MAX_BYTES, MAX_FILES, MAX_DEPTH = 1 << 30, 50_000, 100
_CHUNK = 1 << 20
_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class _Copier:
    """Copies a tree within the limits. It follows no link, and leaves out sockets, pipes and devices."""

    def __init__(self) -> None:
        self._bytes = self._files = 0

    def copy(self, source: int, target: Path, level: int = 0) -> None:
        facts = os.fstat(source)
        if stat.S_ISDIR(facts.st_mode):
            target.mkdir(exist_ok=True)
            for entry in list(os.scandir(source)):
                self._copy_entry(source, entry, target / entry.name, level + 1)
        elif stat.S_ISREG(facts.st_mode):
            self._check(facts.st_size, level)
            with open(target, "wb") as file:
                os.fchmod(file.fileno(), facts.st_mode & 0o755 | 0o600)
                while data := os.read(source, _CHUNK):
                    self._bytes += file.write(data)
                    self._check(0, level)

    def _copy_entry(self, folder: int, entry: os.DirEntry[str], target: Path, level: int) -> None:
        self._files += 1
        self._check(0, level)
        if entry.is_symlink():
            target.symlink_to(os.readlink(entry.name, dir_fd=folder))
        elif entry.is_dir() or entry.is_file():
            with contextlib.suppress(PermissionError, FileNotFoundError), contextlib.ExitStack() as opened:
                opened.callback(os.close, source := os.open(entry.name, _OPEN_FLAGS, dir_fd=folder))
                self.copy(source, target, level)

    def _check(self, more: int, level: int) -> None:
        if self._bytes + more > MAX_BYTES or self._files > MAX_FILES or level > MAX_DEPTH:
            raise ContainmentError(
                f"This backend grants a path as a copy, of at most {format_size(MAX_BYTES)}, "
                f"{MAX_FILES:,} files and {MAX_DEPTH} levels. That one is larger.",
                "Grant a part of it, or stop the session and resume it with --mount PATH.",
            )


def copy_in(descriptor: int, target: Path) -> None:
    try:
        with contextlib.ExitStack() as opened:
            opened.callback(os.close, source := os.open(f"/dev/fd/{descriptor}", os.O_RDONLY))
            _Copier().copy(source, target)
    except OSError as error:
        raise ContainmentError.of(error) from None


def wipe(slot: Path) -> None:
    """Truncate every file of a copy, so that one that is still open inside has nothing left to read."""
    slot.chmod(stat.S_IRWXU)
    for folder, _, names in os.walk(slot):
        for path in (Path(folder, name) for name in names):
            if not path.is_symlink():
                os.truncate(path, 0)
