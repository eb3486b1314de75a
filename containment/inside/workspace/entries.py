"""Git tree entries and file contents, as the host and the helper both handle them, and their limits."""

import hashlib
import os
import re
from collections.abc import Iterator
from typing import IO

Content = bytes | IO[bytes]  # a file's bytes, or where they are too many for memory, the open file
Entry = tuple[str, str]  # a git mode and a blob id
Listing = dict[str, Entry]

FILE, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"
MAX_FILE_SIZE = 256 << 20
CHUNK_SIZE = 1 << 20
POPULATED_MARKER = "filled"  # a file in the helper's own folder, written once the host has made the worktree
MAX_IN_MEMORY = 16 << 20
# With these, git streams a larger file and keeps it in a pack, of which it maps only a little at a time.
LOW_MEMORY_CONFIG = (
    f"core.bigFileThreshold={MAX_IN_MEMORY}",
    "core.packedGitWindowSize=16m",
    "core.packedGitLimit=64m",
)
MAX_PATH_LENGTH = 3000
MAX_DEPTH = 200
OBJECT_NAME = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# macOS ignores these in a name.
_IGNORABLE = dict.fromkeys([*range(0x200C, 0x2010), *range(0x202A, 0x202F), *range(0x206A, 0x2070), 0xFEFF])


def parse_listing(output: bytes) -> Listing:
    """From `git ls-tree -r -z`."""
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


def mode_of(status: os.stat_result) -> str | None:
    """None for what git cannot hold: a folder, a pipe, a socket."""
    kind = status.st_mode & 0o170000
    if kind == 0o100000:
        return EXECUTABLE if status.st_mode & 0o100 else FILE
    return LINK if kind == 0o120000 else None


def chunks(content: Content) -> Iterator[bytes]:
    """From its start. Of a file that grows meanwhile, no more than there was."""
    if isinstance(content, bytes):
        yield content
        return
    left = size_of(content)
    content.seek(0)
    while left and (piece := content.read(min(left, CHUNK_SIZE))):
        left -= len(piece)
        yield piece


def size_of(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else content.seek(0, os.SEEK_END)


def object_format_of(name: str) -> str:
    """The object format of a repository that has an object of this name."""
    return "sha256" if len(name) == 64 else "sha1"


def read_object_format(directory: str) -> str:
    """The object format of a git directory that only the host or the helper has written."""
    try:
        with open(f"{directory}/config", "rb") as config:
            return "sha256" if b"objectFormat = sha256" in config.read() else "sha1"
    except FileNotFoundError:
        return "sha1"


def blob_id(content: Content, object_format: str = "sha1") -> str:
    digest = hashlib.new(object_format, b"blob %d\0" % size_of(content))
    for piece in chunks(content):
        digest.update(piece)
    return digest.hexdigest()


def parents_of(path: str) -> list[str]:
    """Nearest first."""
    parents = []
    while path := path.rpartition("/")[0]:
        parents.append(path)
    return parents
