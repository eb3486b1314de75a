"""Compares two trees, and describes the result as immutable file changes, hunks and lines."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from containment.inside.workspace.entries import Entry
from containment.workspace.git import Git

# All empty files look alike, and a merge would carry an edit from one to another.
DIFF_OPTIONS = ("--find-renames", "--no-rename-empty", "--no-ext-diff", "--no-textconv", "--no-color")
_HUNK = re.compile(rb"\n@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?([^\n]*)")


class ChangeStatus(StrEnum):
    ADDED = "added"
    MODIFIED = "modified"
    DELETED = "deleted"
    RENAMED = "renamed"


@dataclass(frozen=True)
class FileChange:
    path: str
    old_path: str  # the same, unless it was renamed
    status: ChangeStatus
    old: Entry | None  # mode and blob
    new: Entry | None
    added: int | None  # lines; None for a binary
    removed: int | None

    @property
    def old_mode(self) -> str | None:
        """The mode as git writes it: 100644, 100755 for a program, 120000 for a link."""
        return self.old[0] if self.old else None

    @property
    def new_mode(self) -> str | None:
        return self.new[0] if self.new else None

    @property
    def is_binary(self) -> bool:
        return self.added is None

    def edits(self) -> dict[str, Entry | None]:
        return {self.old_path: None} | {self.path: self.new}


class Line(NamedTuple):
    kind: str  # " ", "+" or "-"
    content: bytes  # with its line ending, which the last line of a file may lack
    old_number: int | None
    new_number: int | None


@dataclass(frozen=True)
class Hunk:
    old_start: int
    old_count: int
    new_start: int
    new_count: int
    heading: str  # the function that it lies in
    body: bytes  # as in a patch

    @property
    def new_lines(self) -> range:
        """The hunk's line numbers in the new file; never empty."""
        return range(self.new_start, self.new_start + max(self.new_count, 1))

    @cached_property
    def lines(self) -> tuple[Line, ...]:
        lines: list[Line] = []
        old, new = self.old_start, self.new_start
        for row in self.body.split(b"\n")[:-1]:
            kind = chr(row[0])
            if kind == "\\":
                lines[-1] = lines[-1]._replace(content=lines[-1].content[:-1])
                continue
            lines.append(
                Line(kind, row[1:] + b"\n", None if kind == "+" else old, None if kind == "-" else new)
            )
            old += kind != "+"
            new += kind != "-"
        return tuple(lines)


def compare(git: Git, old: str, new: str) -> tuple[FileChange, ...]:
    if old == new:
        return ()
    fields = iter(git.names("diff-tree", "-r", "-z", "--raw", "--numstat", *DIFF_OPTIONS, old, new))
    raw: list[tuple[list[str], str, str]] = []
    counts: list[list[int | None]] = []
    for head in fields:
        if head.startswith(":"):
            words, old_path = head[1:].split(), next(fields)
            raw.append((words, old_path, next(fields) if words[4].startswith("R") else old_path))
        else:
            *numbers, path = head.split("\t", 2)
            counts.append([None if number == "-" else int(number) for number in numbers])
            if not path:  # a rename, whose two names follow
                next(fields), next(fields)
    return tuple(_change(*each, *count) for each, count in zip(raw, counts, strict=True))


def _change(words: list[str], old_path: str, path: str, *counts: int | None) -> FileChange:
    old_mode, new_mode, old_blob, new_blob, letter = words
    status = ChangeStatus({"A": "added", "D": "deleted", "R": "renamed"}.get(letter[0], "modified"))
    old = None if status is ChangeStatus.ADDED else (old_mode, old_blob)
    new = None if status is ChangeStatus.DELETED else (new_mode, new_blob)
    return FileChange(path, old_path, status, old, new, *counts)


def renames(changes: Sequence[FileChange]) -> dict[str, str]:
    return {change.old_path: change.path for change in changes if change.status is ChangeStatus.RENAMED}


def parse_hunks(patch: bytes) -> Iterator[Hunk]:
    """Parse the patch of one file."""
    heads = list(_HUNK.finditer(patch))
    for head, end in zip(heads, [*(head.start() + 1 for head in heads[1:]), len(patch)], strict=False):
        old_start, old_count, new_start, new_count = (int(number or 1) for number in head.groups()[:4])
        heading = head[5].decode(errors="replace")
        yield Hunk(old_start, old_count, new_start, new_count, heading, patch[head.end() + 1 : end])


def split_lines(content: bytes) -> list[bytes]:
    """Split as git does: only a line feed ends a line."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def whole_file_hunk(kind: str, content: bytes) -> Hunk:
    """Make the one hunk of a file that was added ("+") or deleted ("-")."""
    sign, is_ended = kind.encode(), content.endswith(b"\n")
    body = sign + content.removesuffix(b"\n").replace(b"\n", b"\n" + sign) + b"\n"
    body += b"" if is_ended else b"\\ No newline at end of file\n"
    count = content.count(b"\n") + (not is_ended)
    return Hunk(0, 0, 1, count, "", body) if kind == "+" else Hunk(1, count, 0, 0, "", body)


def apply_hunks(old: bytes, hunks: Sequence[Hunk], rejected: Collection[int]) -> bytes:
    lines, result, position = split_lines(old), [], 0
    for number, hunk in enumerate(hunks):
        if number not in rejected:
            start = hunk.old_start - bool(hunk.old_count)
            result += lines[position:start]
            result += [line.content for line in hunk.lines if line.kind != "-"]
            position = start + hunk.old_count
    return b"".join(result + lines[position:])
