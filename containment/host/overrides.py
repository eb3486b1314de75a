"""Builds and caches the files and folders that are mounted over the host's own, inside the sandbox."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from containment.directories import cache_directory
from containment.files import remove_tree

Entries = Mapping[str, bytes | Path]  # by relative name: a file's content, or what a link says


def store(entries: Entries) -> Path:
    """A cached folder with these entries. It is named by its content, so it never changes under a session."""
    digest = hashlib.sha256(ascii(sorted(entries.items())).encode()).hexdigest()[:24]
    folder = cache_directory() / "covers" / f"1-{digest}"
    if folder.is_dir():
        return folder
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = folder.with_name(f".{os.urandom(8).hex()}")
    try:
        for parent in {draft, *((draft / name).parent for name in entries)}:
            parent.mkdir(parents=True, exist_ok=True)
        for name, content in entries.items():
            if isinstance(content, Path):
                os.symlink(content, draft / name)
            else:
                (draft / name).write_bytes(content)
        draft.rename(folder)
    except OSError:
        remove_tree(draft)
        if not folder.is_dir():  # another start may have been first
            raise
    return folder


def entries_of(folder: Path, copy: Callable[[Path], bytes | None], watched: set[Path]) -> Entries:
    """A folder's links, and what `copy` makes of each of its files. `watched` gains what was read."""
    found: dict[str, bytes | Path] = {}
    for entry in walk(folder, watched):
        name = os.path.relpath(entry.path, folder)
        if entry.is_symlink():
            found[name] = Path(os.readlink(entry))
        elif entry.is_file() and (content := copy(Path(entry.path))) is not None:
            found[name] = content
    return found


def walk(folder: Path, watched: set[Path]) -> Iterator[os.DirEntry[str]]:
    """Every entry below a folder, following no link. `watched` gains the folders and the files."""
    watched.add(folder)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        yield entry
        if entry.is_dir(follow_symlinks=False):
            yield from walk(Path(entry.path), watched)
        elif not entry.is_symlink():
            watched.add(Path(entry.path))
