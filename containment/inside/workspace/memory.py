"""Reads the agent's memory, a Markdown file or a folder of them, within limits and following no link."""

import stat
from collections.abc import Iterator

from .entries import parents_of
from .nofollow import NoFollowFolder

MAX_FILE_SIZE = 256 << 10
MAX_TOTAL = 4 << 20
MAX_FILES = 1000
MAX_DEPTH = 8
SUFFIX = ".md"
WHOLE = ""  # the name of `top` itself

# Why something is not read.
PROBLEMS = {
    "link": "it is a link, or lies behind one",
    "kind": "it is not a Markdown file",
    "large": f"it is over {MAX_FILE_SIZE >> 10} KiB",
    "limits": f"it is past {MAX_FILES:,} files, {MAX_TOTAL >> 20} MiB in all or {MAX_DEPTH} folders deep",
}


def read(area: NoFollowFolder, top: str) -> Iterator[tuple[str, bytes, str]]:
    """Yield each file at or below `top`: name, content, and a key of PROBLEMS if unread. Skips dotfiles."""
    for path in (top, *parents_of(top)):
        if (status := area.status(path)) and stat.S_ISLNK(status.st_mode):
            yield WHOLE, b"", "link"
            return
    room, count = MAX_TOTAL, 0
    pending = [(WHOLE, status)] if (status := area.status(top)) else []
    while pending:
        name, status = pending.pop()
        path = f"{top}/{name}" if name else top
        if (count := count + 1) > 2 * MAX_FILES:
            yield WHOLE, b"", "limits"
            return
        if stat.S_ISLNK(status.st_mode):
            yield name, b"", "link"
        elif count > MAX_FILES + 1 or name.count("/") > MAX_DEPTH:
            yield name, b"", "limits"
        elif stat.S_ISDIR(status.st_mode) and not top.endswith(SUFFIX):
            listed = sorted(area.list(path).items(), reverse=True)
            pending += [(f"{name}/{child}".lstrip("/"), it) for child, it in listed if child[0] != "."]
        elif not stat.S_ISREG(status.st_mode) or not path.endswith(SUFFIX):
            yield name, b"", "kind"
        elif not (found := area.read(path, min(room, MAX_FILE_SIZE))):
            yield name, b"", "large" if status.st_size > MAX_FILE_SIZE else "limits"
        elif b"\0" in found[1]:
            yield name, b"", "kind"
        else:
            room -= len(found[1])
            yield name, found[1], ""
