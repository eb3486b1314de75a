"""Runs the flag rules that look at a file's content, reading each file once."""

from collections.abc import Iterator

from containment.inside.workspace.entries import LINK
from containment.workspace.changes import FileChange
from containment.workspace.creation import first_few
from containment.workspace.flags import hooks, secrets, sources, texts
from containment.workspace.flags.change import ChangeSet, Flag, FlagKind
from containment.workspace.flags.documents import UNREADABLE, is_named
from containment.workspace.flags.project import ProjectFacts

_MAX_SETTINGS_BYTES = 1 << 20
_UNKNOWN = "cannot be read here, so what it makes your tools do is unknown"


def flags(change: ChangeSet) -> Iterator[Flag]:
    files = [file for file in change.files if file.new]
    contents = change.project.read(entry for file in files for entry in (file.old, file.new))
    for old, new, file in zip(contents, contents, files, strict=False):
        if found := secrets.added(file, old or b"", new or b""):
            yield Flag(file.path, FlagKind.SECRET, found)
        if file.new_mode == LINK:
            new = None
        yield from _hooks(file, old, new)
        yield from _sources(file, old, new, change.project)
        if new is not None:
            yield from texts.flags(file, old, new)
        elif file.new_mode != LINK:
            yield from texts.flags_of_large(file)


def _hooks(file: FileChange, old: bytes | None, new: bytes | None) -> Iterator[Flag]:
    for pattern, kind, read, text in hooks.RULES:
        if is_named(file.path, pattern):
            # Under another name, the same content meant nothing.
            before = old if is_named(file.old_path, pattern) else None
            names = _changed_parts(read, before, new if len(new or b"") <= _MAX_SETTINGS_BYTES else None)
            if names != []:
                yield Flag(file.path, kind, text.format(first_few(names)) if names else _UNKNOWN)


def _sources(file: FileChange, old: bytes | None, new: bytes | None, project: ProjectFacts) -> Iterator[Flag]:
    if not (read := sources.reader_for(file.path)):
        return
    before = old if sources.reader_for(file.old_path) else None
    names = _changed_parts(lambda text: dict.fromkeys(read(text), True), before, new)
    if names is None:
        yield Flag(file.path, FlagKind.SOURCE, _UNKNOWN)
    elif names := [name for name in names if "/" in name or name not in project.registries]:
        yield Flag(file.path, FlagKind.SOURCE, f"takes dependencies from {first_few(names)}")


def _changed_parts(read: hooks.PartsReader, old: bytes | None, new: bytes | None) -> list[str] | None:
    """The names of the parts that are new or changed; None if that cannot be told."""

    def parts(content: bytes | None) -> hooks.Parts | None:
        try:
            return None if content is None else read(content.decode("utf-8-sig"))
        except UNREADABLE:
            return None

    if (after := parts(new)) is None:
        return None
    before = parts(old) or {}
    return [name[:200] for name, value in after.items() if before.get(name) != value]
