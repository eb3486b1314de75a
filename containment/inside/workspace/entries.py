"""Git tree entries and paths, and the limits on what can be saved. The host uses this too."""

import os
from collections.abc import Iterable, Set

Entry = tuple[str, str]  # a git mode and a blob id
Listing = dict[str, Entry]

FILE, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"
MAX_FILE_SIZE = 256 << 20
POPULATED_MARKER = "filled"  # a file in the helper's own folder, written once the host has made the worktree
MAX_IN_MEMORY = 16 << 20
MAX_PATH_LENGTH = 3000
MAX_DEPTH = 200
# macOS ignores these in a name.
_IGNORABLE = dict.fromkeys([*range(0x200C, 0x2010), *range(0x202A, 0x202F), *range(0x206A, 0x2070), 0xFEFF])


def parse_listing(output: bytes) -> Listing:
    """Parse the output of `git ls-tree -r -z`."""
    rows = (row.split("\t", 1) for row in os.fsdecode(output).split("\0")[:-1])
    return {path: (head[:6], head.rpartition(" ")[2]) for head, path in rows}


def is_dot_git(name: str) -> bool:
    """Whether some filesystem would take this name for `.git`."""
    folded = name.translate(_IGNORABLE).lower()
    return any(part.split(":")[0].rstrip(". ") in (".git", "git~1") for part in folded.split("\\"))


def is_relative(path: str) -> bool:
    parts = path.split("/")
    return len(parts) <= MAX_DEPTH and "\0" not in path and not {"", ".", ".."} & set(parts)


def can_save(path: str, mode: str) -> bool:
    parts = path.split("/")
    return (
        is_relative(path)
        and mode in (FILE, EXECUTABLE, LINK)
        and len(os.fsencode(path)) <= MAX_PATH_LENGTH
        and not any(map(is_dot_git, parts))
        and not (mode == LINK and parts[-1].lower() == ".gitmodules")
    )


def mode_for(content: bytes) -> str:
    """Choose the mode of a file that we write: a script is executable."""
    return EXECUTABLE if content.startswith(b"#!") else FILE


def mode_of(status: os.stat_result) -> str | None:
    """Return a file's git mode, or None for what git cannot hold: a folder, a pipe, a socket."""
    kind = status.st_mode & 0o170000
    if kind == 0o100000:
        return EXECUTABLE if status.st_mode & 0o100 else FILE
    return LINK if kind == 0o120000 else None


def parents_of(path: str) -> list[str]:
    """Return the folders above a path, nearest first."""
    parents = []
    while path := path.rpartition("/")[0]:
        parents.append(path)
    return parents


def folders_of(paths: Iterable[str]) -> set[str]:
    """Return every folder above these paths; "" too, if one of them lies at the top."""
    nearest = {path.rpartition("/")[0] for path in paths}
    return nearest.union(*map(parents_of, nearest))


def is_under(path: str, tops: Set[str]) -> bool:
    """Whether the path is one of `tops`, or lies below one."""
    return not tops.isdisjoint([path, *parents_of(path)])
