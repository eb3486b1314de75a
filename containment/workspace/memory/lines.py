"""Compares two texts by line, and repeats the agent's edits on the person's copy.

That copy may differ from what the agent was given: it has its secrets, lacks our section on the sandbox, and
may have been edited since. So only lines that the agent saw unchanged are removed, and only its own added.
"""

import os
import tempfile
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from containment.workspace.changes import Hunk, parse_hunks, split_lines
from containment.workspace.git import Git

_BOM = b"\xef\xbb\xbf"


def hunks(old: bytes, new: bytes, context: int = 3) -> list[Hunk]:
    """Diff two texts with git, since difflib can take minutes on crafted input."""
    with tempfile.TemporaryDirectory(prefix="containment-") as name:
        folder = Path(name)
        (folder / "old").write_bytes(old)
        (folder / "new").write_bytes(new)
        git = Git.isolated(folder).with_env(GIT_DIR=os.devnull)
        patch = git.run("diff", "--no-index", "--text", f"--unified={context}", "old", "new", ok=(0, 1))
    return list(parse_hunks(patch))


def apply_edits(base: bytes, new: bytes, own: bytes) -> bytes:
    """`own` with the edits that turned `base` into `new`. Doing it twice changes nothing more."""
    if own in (base, new):
        return new
    before, after, result = (_bare(text) for text in (base, new, own))
    ending = b"\r\n" if b"\r\n" in own else b"\n"
    kept = _matches(before, result)
    numbers = list(kept)
    removed: set[int] = set()
    inserted: dict[int, list[bytes]] = {}
    lines = split_lines(own.removeprefix(_BOM))
    for gone, come in _edits(before, after):
        first, last = bisect_left(numbers, gone.start), bisect_left(numbers, gone.stop)
        start = kept[numbers[first - 1]] + 1 if first else 0
        end = kept[numbers[last]] if last < len(numbers) else len(result)
        removed.update(kept[number] for number in numbers[first:last])
        between = [result[at] for at in range(start, end) if at not in removed]
        added = _not_yet_in(between, after[come.start : come.stop])
        inserted.setdefault(end, []).extend(line + ending for line in added)
    parts = []
    for at, line in enumerate([*lines, b""]):
        parts += [*inserted.get(at, ()), *([line] if line and at not in removed else ())]
    ended = [part if part.endswith(b"\n") else part + ending for part in parts[:-1]] + parts[-1:]
    return _BOM * own.startswith(_BOM) + b"".join(ended)


def _bare(text: bytes) -> list[bytes]:
    return [line.removesuffix(b"\n").removesuffix(b"\r") for line in split_lines(text.removeprefix(_BOM))]


def _joined(lines: Sequence[bytes]) -> bytes:
    return b"".join(line + b"\n" for line in lines)


def _edits(old: list[bytes], new: list[bytes]) -> Iterator[tuple[range, range]]:
    def span(start: int, count: int) -> range:
        return range(start - 1, start - 1 + count) if count else range(start, start)

    for hunk in hunks(_joined(old), _joined(new), context=0):
        yield span(hunk.old_start, hunk.old_count), span(hunk.new_start, hunk.new_count)


def _matches(old: list[bytes], new: list[bytes]) -> dict[int, int]:
    """Where each line of `old` is in `new`, if it is."""
    edits = list(_edits(old, new))
    gone, come = ({number for edit in edits for number in edit[side]} for side in (0, 1))
    old_numbers = (number for number in range(len(old)) if number not in gone)
    return dict(zip(old_numbers, (number for number in range(len(new)) if number not in come), strict=True))


def _not_yet_in(present: list[bytes], added: list[bytes]) -> list[bytes]:
    """The added lines that are not there yet. Two sessions may add the same lines, or the same heading."""
    shared = sum(takewhile(bool, map(bytes.__eq__, present, added)))
    return [] if b"\n" + _joined(added[shared:]) in b"\n" + _joined(present) else added[shared:]
