"""The agent's edits, repeated on a copy that is not the one it was given."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from containment.workspace.memory.lines import apply_edits, hunks

TEXTS = st.lists(st.sampled_from([b"a\n", b"b\n", b"c\n", b"d\n", b"\n"]), max_size=8).map(b"".join)


@pytest.mark.parametrize(
    ("base", "new", "own", "result"),
    [
        (b"", b"# M\nb\n", b"# M\na\n", b"# M\na\nb\n"),
        (b"a\nb\n", b"", b"a\nmine\nb\n", b"mine\n"),
        (b"a\nb\nc\n", b"a\nB\nc\n", b"a\nmine\nc\n", b"a\nmine\nB\nc\n"),
        (b"a\n", b"a\nb\n", b"", b"b\n"),
        (b"a\nb\n", b"top\na\nb\n", b"a\nb", b"top\na\nb"),
    ],
)
def test_both_sides_stay_and_a_second_time_changes_nothing(base, new, own, result):
    assert apply_edits(base, new, own) == result
    assert apply_edits(base, new, result) == result


@settings(max_examples=150)
@given(TEXTS, TEXTS, TEXTS)
def test_only_lines_that_were_shown_come_or_go(base, new, own):
    shown = [line for hunk in hunks(base, new) for line in hunk.lines]
    added, removed = (Counter(line.content for line in shown if line.kind == kind) for kind in "+-")
    before, after = (Counter(text.splitlines(keepends=True)) for text in (own, apply_edits(base, new, own)))
    assert after - before <= added
    assert before - after <= removed
