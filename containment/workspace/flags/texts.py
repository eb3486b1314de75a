"""Flags source code that git would not show in a diff, and unresolved conflict markers."""

import re
from collections import Counter
from collections.abc import Iterator

from containment.inside.workspace.entries import LINK
from containment.workspace.changes import FileChange
from containment.workspace.flags.change import Flag, FlagKind
from containment.workspace.flags.documents import is_named

_SOURCE = (
    r"[^/]*\.([cm]?[jt]sx?|vue|svelte|astro|html?|s?css|py[iw]?|rb|rake|php|p[lm]|lua|r|jl|tcl|(ba|z|k|fi)?sh"
    r"|psm?1|bat|cmd|[ch](c|h|pp|xx)?|mm?|cs|go|rs|zig|swift|java|kts?|scala|groovy|gradle|dart|exs?|erl|hs"
    r"|ml|clj[sc]?|el|vim|nix|sql|tf|mk|cmake|json|ya?ml|toml|md)|(gnu)?makefile|(docker|just|rake|gem)file"
)
# A row of equals signs is no sign by itself, since it also underlines a heading.
_MARKER = re.compile(rb"\n((?:<{7}|>{7}|\|{7})(?: [^\r\n]*)?)(?=[\r\n]|\Z)")


def flags(file: FileChange, old: bytes | None, new: bytes) -> Iterator[Flag]:
    """Flag one file's new content. `old` is None where it is too large to read."""
    if not _is_binary(new):
        if line := _first_added_marker(old or b"", new):
            yield Flag(file.path, FlagKind.CONFLICT, f"adds conflict markers, from line {line:,}")
    elif old and file.old_mode != LINK and not _is_binary(old):
        yield Flag(file.path, FlagKind.BINARY, "was text and is now binary, so git will not show its changes")
    elif _is_source(file.path, new) and not (old == new and _is_source(file.old_path, new)):
        yield Flag(file.path, FlagKind.BINARY, "is source code, yet binary, so git will not show its changes")


def flags_of_large(file: FileChange) -> Iterator[Flag]:
    """Flag source code too large to read, since padding could hide code. JSON of this size is data."""
    if file.path.endswith(".json"):
        return
    if is_named(file.path, _SOURCE) and (file.old != file.new or not is_named(file.old_path, _SOURCE)):
        yield Flag(file.path, FlagKind.BINARY, "is source code, yet too large to be shown or examined")


def _is_binary(content: bytes) -> bool:
    """Whether git takes this content for binary."""
    return b"\0" in content[:8000]


def _is_source(path: str, content: bytes) -> bool:
    return content.startswith(b"#!") or is_named(path, _SOURCE)


def _first_added_marker(old: bytes, new: bytes) -> int | None:
    """The line number of the first conflict marker that is new."""
    if markers := list(_MARKER.finditer(b"\n" + new)):
        had = Counter(_MARKER.findall(b"\n" + old))
        for marker in markers:
            if not had[marker[1]]:
                return new.count(b"\n", 0, marker.start()) + 1
            had[marker[1]] -= 1
    return None
