"""Finds the words in which a changed line differs from the line that it replaces."""

import operator
import re
from bisect import bisect_right
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby, takewhile

from containment.tui.review.lines import MAX_LINE_LENGTH
from containment.tui.review.page import decoded
from containment.workspace.changes import Line

_WORD = re.compile(r"\w+| +|.", re.DOTALL)
_MAX_DISTANCE = 3  # how far from the same place in the other run a counterpart may lie
_MIN_SIMILARITY, _GOOD_SIMILARITY = 0.5, 0.75
_MAX_WORDS = 100  # of longer lines, all is marked between what both begin and end with

Range = tuple[int, int]


class WordDiff:
    """Pairs each run of removed lines in a hunk with the run of added lines after it."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self._lines = lines
        self._starts = list(
            accumulate((len(list(run)) for _, run in groupby(it.kind for it in lines)), initial=0)
        )

    def changed_words(self, index: int) -> list[Range]:
        lines, starts = self._lines, self._starts
        own = bisect_right(starts, index) - 1
        other, kind = (own + 1, "+") if lines[index].kind == "-" else (own - 1, "-")
        if not 0 <= other < len(starts) - 1 or lines[starts[other]].kind != kind:
            return []
        opposite = starts[other] + index - starts[own]
        near = range(
            max(starts[other], opposite - _MAX_DISTANCE), min(starts[other + 1], opposite + _MAX_DISTANCE + 1)
        )
        line = decoded(lines[index].content)
        best: tuple[float, list[Range]] = 0, []
        for each in sorted(near, key=lambda it: abs(it - opposite)):
            best = max(best, differences(line, decoded(lines[each].content)), key=lambda it: it[0])
            if best[0] >= _GOOD_SIMILARITY:
                break
        return best[1] if best[0] >= _MIN_SIMILARITY else []


def differences(line: str, other: str) -> tuple[float, list[Range]]:
    """Return the similarity of two lines, from 0 to 1, and the parts of `line` that `other` lacks."""
    line, other = line[:MAX_LINE_LENGTH], other[:MAX_LINE_LENGTH]
    words, others = _WORD.findall(line), _WORD.findall(other)
    if max(len(words), len(others)) > _MAX_WORDS:
        head = _shared_start(line, other)
        tail = _shared_start(line[head:][::-1], other[head:][::-1])
        return (head + tail) / max(len(line), len(other)), [(head, len(line) - tail)]
    starts = list(accumulate(map(len, words), initial=0))
    ranges: list[Range] = []
    shared = 0
    for tag, first, last, _, _ in SequenceMatcher(None, words, others, False).get_opcodes():
        start, end = starts[first], starts[last]
        if tag == "equal":
            shared += _weight(line[start:end])
        elif start < end:
            if ranges and line[ranges[-1][1] : start] == " ":
                start = ranges.pop()[0]
            ranges.append((start, end))
    total = _weight(line) + _weight(other)
    return 2 * shared / total if total else 1, ranges


def _shared_start(one: str, other: str) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))


def _weight(words: str) -> int:
    return len("".join(words.split()))
