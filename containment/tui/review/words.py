"""Which words of a changed line differ from the line that it replaces."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby
from os.path import commonprefix

from containment.tui.review.page import decoded
from containment.workspace.changes import Line

_WORD = re.compile(r"\w+| +|.", re.DOTALL)
_REACH = 3  # how far from the same place in the other run a counterpart may lie
_LEAST_LIKENESS = 0.5
_LONGEST_COMPARED = 400  # by word; longer lines lose only what both begin and end with

Range = tuple[int, int]


class Counterparts:
    """A run of removed lines, and the run of added lines after it, stand for each other."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self._lines = lines
        self._runs: list[tuple[range, range]] = []
        start, last = 0, ""
        previous = range(0)
        for kind, group in groupby(line.kind for line in lines):
            run = range(start, start := start + len(list(group)))
            if (last, kind) == ("-", "+"):
                self._runs += [(previous, run), (run, previous)]
            previous, last = run, kind

    def changed_words(self, index: int) -> list[Range]:
        own, other = next((pair for pair in self._runs if index in pair[0]), (range(0), range(0)))
        if not own:
            return []
        at, line = index - own.start, decoded(self._lines[index].content)
        near = sorted(other[max(0, at - _REACH) : at + _REACH + 1], key=lambda it: abs(it - other.start - at))
        found = (differences(line, decoded(self._lines[it].content)) for it in near)
        likeness, ranges = max(found, key=lambda it: it[0], default=(0, []))
        return ranges if likeness >= _LEAST_LIKENESS else []


def differences(line: str, other: str) -> tuple[float, list[Range]]:
    """How alike the two are, from 0 to 1, and the parts of `line` that `other` lacks."""
    if max(len(line), len(other)) > _LONGEST_COMPARED:
        line, other = line[:100_000], other[:100_000]
        head = len(commonprefix([line, other]))
        tail = len(commonprefix([line[head:][::-1], other[head:][::-1]]))
        return (head + tail) / max(len(line), len(other)), [(head, len(line) - tail)]
    words = _WORD.findall(line)
    starts = list(accumulate(map(len, words), initial=0))
    ranges: list[Range] = []
    shared = 0
    for tag, first, last, _, _ in SequenceMatcher(None, words, _WORD.findall(other), False).get_opcodes():
        start, end = starts[first], starts[last]
        if tag == "equal":
            shared += _weight(line[start:end])
        elif start < end:
            if ranges and line[ranges[-1][1] : start] == " ":
                start = ranges.pop()[0]
            ranges.append((start, end))
    total = _weight(line) + _weight(other)
    return 2 * shared / total if total else 1, ranges


def _weight(words: str) -> int:
    return len("".join(words.split()))
