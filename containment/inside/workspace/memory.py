"""Reads a folder of an agent's memory, or one file of it, within limits and through no link."""

import stat
from collections.abc import Iterator

from .beneath import Beneath
from .frames import parents_of

LARGEST_FILE = 256 << 10
LARGEST_TOTAL = 4 << 20
MOST_FILES = 1000
DEEPEST = 8
SUFFIX = ".md"
WHOLE = ""  # the name of the place itself

# Why something is not read.
PROBLEMS = {
    "link": "it is a link, or lies behind one",
    "kind": "it is not a Markdown file",
    "large": f"it is over {LARGEST_FILE >> 10} KiB",
    "limits": f"it is past {MOST_FILES:,} files, {LARGEST_TOTAL >> 20} MiB in all or {DEEPEST} folders deep",
}


def read(area: Beneath, top: str) -> Iterator[tuple[str, bytes, str]]:
    """Each name below `top`, with its content or a key of PROBLEMS. Names with a dot in front are skipped."""
    for path in (top, *parents_of(top)):
        if (status := area.status(path)) and stat.S_ISLNK(status.st_mode):
            yield WHOLE, b"", "link"
            return
    room, count = LARGEST_TOTAL, 0
    pending = [(WHOLE, status)] if (status := area.status(top)) else []
    while pending:
        name, status = pending.pop()
        path = f"{top}/{name}" if name else top
        if (count := count + 1) > 2 * MOST_FILES:
            yield WHOLE, b"", "limits"
            return
        if stat.S_ISLNK(status.st_mode):
            yield name, b"", "link"
        elif count > MOST_FILES + 1 or name.count("/") > DEEPEST:
            yield name, b"", "limits"
        elif stat.S_ISDIR(status.st_mode) and not top.endswith(SUFFIX):
            listed = sorted(area.list(path).items(), reverse=True)
            pending += [(f"{name}/{child}".lstrip("/"), it) for child, it in listed if child[0] != "."]
        elif not stat.S_ISREG(status.st_mode) or not path.endswith(SUFFIX):
            yield name, b"", "kind"
        elif not (found := area.read(path, min(room, LARGEST_FILE))):
            yield name, b"", "large" if status.st_size > LARGEST_FILE else "limits"
        elif b"\0" in found[1]:
            yield name, b"", "kind"
        else:
            room -= len(found[1])
            yield name, found[1], ""
