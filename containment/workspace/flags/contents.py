"""Files that are flagged for what has changed in them. Each is read once."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial

from containment.inside.workspace.frames import LINK
from containment.workspace.changes import FileChange
from containment.workspace.creation import some
from containment.workspace.flags import hooks, secrets, sources
from containment.workspace.flags.change import Change, Flag, Kind
from containment.workspace.flags.documents import UNREADABLE


def flags(change: Change) -> Iterator[Flag]:
    files = [file for file in change.files if file.new]
    contents = change.read(entry for file in files for entry in (file.old, file.new))
    registries = cache(partial(sources.registries, change.review.root))
    for old, new, file in zip(contents, contents, files, strict=False):
        if found := secrets.added(file, old or b"", new or b""):
            yield Flag(file.path, Kind.SECRET, found)
        if file.old_path.rpartition("/")[2] != file.path.rpartition("/")[2]:
            old = b""  # under its old name it meant nothing
        yield from _settings(file, old or b"", new, registries)


def _settings(
    file: FileChange, old: bytes, new: bytes | None, registries: Callable[[], set[str]]
) -> Iterator[Flag]:
    path = file.path

    def both(read: Callable[[str], dict[str, object]]) -> tuple[dict[str, object], dict[str, object]]:
        if new is None or file.new_mode == LINK:
            raise ValueError
        now = read(new.decode("utf-8-sig"))
        try:
            return read(old.decode("utf-8-sig")), now
        except UNREADABLE:
            return {}, now

    unreadable = "cannot be read here, so what it makes your tools do is unknown"
    for pattern, kind, read, text in hooks.RULES:
        if re.search(f"(?i)(^|/)({pattern})$", path):
            try:
                before, after = both(read)
                if names := [name for name, value in after.items() if before.get(name) != value]:
                    yield Flag(path, kind, text.format(some([name[:100] for name in names])))
            except UNREADABLE:
                yield Flag(path, kind, unreadable)
    if reader := sources.reader_for(path):
        try:
            before, after = both(lambda text: dict.fromkeys(reader(text)))
        except UNREADABLE:
            yield Flag(path, Kind.SOURCE, unreadable)
            return
        names = [name for name in after if name not in before]
        if names := [name for name in names if "/" in name or name not in registries()]:
            yield Flag(path, Kind.SOURCE, f"takes dependencies from {some([name[:100] for name in names])}")
