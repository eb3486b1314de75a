"""Writes the files of packages into a layer, treating each archive as hostile.

Only folders, plain files and links are made, with plain modes. Symbolic links are made last, and never
beneath one another, so nothing is written through one.
"""

import contextlib
import os
import posixpath
import shutil
import tarfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from containment.errors import ContainmentError
from containment.host.packages.alternatives import Alternative
from containment.host.packages.bundles import MAX_FILES, MAX_UNPACKED
from containment.text import plain
from containment.units import format_size

_TOPS = ("usr", "etc", "opt")
_FOLDED = ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
_PRELOAD = "etc/ld.so.preload"  # it would load the package into every program, containment's own included
_PIECE = 1 << 18


def _folded(path: str) -> str:
    """A path as a layer has it: relative, with no "..", and with /bin and the like under usr/."""
    path = posixpath.normpath(f"/{path}").lstrip("/")
    return f"usr/{path}" if path.partition("/")[0] in _FOLDED else path


class LayerWriter:
    """Fills the folder `top`. Several threads may call `add` at once; `finish` comes last."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._folders: set[str] = set()
        self._links: dict[str, str] = {}
        self._left_out: set[str] = set()
        self._count = self._size = 0
        self._counting = threading.Lock()
        self._make_folder("")

    def add(self, stream: IO[bytes]) -> None:
        """Unpack a tar stream. Where two packages have the same file, the first to be written stays."""
        with tarfile.open(fileobj=stream, mode="r|*", bufsize=_PIECE) as archive:
            for entry in archive:
                self._count_in(entry)
                path = _folded(entry.name)
                if path.partition("/")[0] not in _TOPS or path == _PRELOAD:
                    if not entry.isdir():
                        self._left_out.add("/" + "/".join(path.split("/")[:3]))
                elif entry.issym():
                    self._links.setdefault(path, _link_target(entry))
                else:
                    with contextlib.suppress(FileExistsError, NotADirectoryError):
                        self._write(path, entry, archive)

    def _count_in(self, entry: tarfile.TarInfo) -> None:
        with self._counting:
            self._count += 1
            self._size += entry.size
        self._check_limits()
        if ".." in entry.name.split("/"):
            raise ContainmentError(
                f"A package has a file outside its own folders: {plain(entry.name, limit=200)}",
                "Do not trust its source.",
            )

    def _check_limits(self) -> None:
        if max(self._count, len(self._folders)) > MAX_FILES or self._size > MAX_UNPACKED:
            raise ContainmentError(
                f"The packages hold more than {MAX_FILES:,} files or {format_size(MAX_UNPACKED)}.",
                "Have them installed on the machine or in the image.",
            )

    def _write(self, path: str, entry: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        if entry.isdir():
            self._make_folder(path)
        elif entry.islnk():
            self._make_folder(posixpath.dirname(path))
            if (original := self._top / _folded(entry.linkname)).is_file():
                os.link(original, self._top / path)
        elif entry.isreg() and (content := archive.extractfile(entry)):
            self._make_folder(posixpath.dirname(path))
            with open(f"{self._top}/{path}", "xb") as file:
                shutil.copyfileobj(content, file, _PIECE)
                file.flush()
                os.fchmod(file.fileno(), 0o755 if entry.mode & 0o111 else 0o644)
                with contextlib.suppress(OverflowError, ValueError):
                    os.utime(file.fileno(), (entry.mtime, entry.mtime))  # compiled caches are checked by it
        else:
            self._left_out.add(f"/{path}")

    def _make_folder(self, path: str) -> None:
        """Make a folder and those above it. Raises NotADirectoryError if a file or link is in the way."""
        if path in self._folders:
            return
        if path:
            self._make_folder(posixpath.dirname(path))
        folder = self._top / path
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
        if folder.is_symlink() or not folder.is_dir():
            raise NotADirectoryError
        folder.chmod(0o755)
        self._folders.add(path)
        self._check_limits()  # an archive need not list its folders

    def finish(self, alternatives: Iterable[Alternative]) -> list[str]:
        """Make the links. Returns the places whose files were left out."""
        for path, target in self._links.items():
            self._link(path, target)
        chosen = set()
        for alternative in sorted(alternatives, key=lambda each: (-each.priority, each.links)):
            first, first_target = alternative.links[0]
            if first not in chosen and self._has(first_target):
                chosen.add(first)
                for link, target in alternative.links:
                    if self._has(target):
                        self._link(_folded(link), f"/{_folded(target)}")
        return sorted(self._left_out)

    def _has(self, path: str) -> bool:
        return os.path.lexists(self._top / _folded(path))

    def _link(self, path: str, target: str) -> None:
        if "/" in path and path.partition("/")[0] in _TOPS and path != _PRELOAD and target != f"/{path}":
            with contextlib.suppress(FileExistsError, NotADirectoryError, FileNotFoundError):  # no target
                self._make_folder(posixpath.dirname(path))
                os.symlink(target, self._top / path)


def _link_target(entry: tarfile.TarInfo) -> str:
    """Where a link must point, once it or its target has moved under usr/."""
    place = posixpath.normpath(f"/{entry.name}").lstrip("/")
    target = posixpath.normpath(posixpath.join(f"/{posixpath.dirname(place)}", entry.linkname)).lstrip("/")
    has_moved = _folded(place) != place or _folded(target) != target
    return f"/{_folded(target)}" if has_moved and "/" in entry.linkname else entry.linkname
