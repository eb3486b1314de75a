import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from containment.errors import ContainmentError
from containment.events import Event
from containment.session.journal import Journal, JournalReader, verify

TEXTS = st.lists(
    st.text(st.characters(), max_size=40) | st.just(',"hash":"') | st.just("x" * 5000), min_size=1, max_size=8
)


def written(folder, texts):
    path = Path(folder, "journal.jsonl")
    journal = Journal(path)
    for text in texts:
        journal.emit(Event.NOTICE, text=text)
    journal.close()
    return path, journal.last_hash


def texts_in(path):
    return [entry["text"] for entry in JournalReader(path).read()]


@given(TEXTS, st.data())
def test_after_a_kill_at_any_byte_it_reads_and_goes_on(texts, data):
    with tempfile.TemporaryDirectory() as folder:
        path, _ = written(folder, texts)
        left = path.read_bytes()[: data.draw(st.integers(0, path.stat().st_size))]
        path.write_bytes(left)
        whole = texts[: left.count(b"\n")]
        assert texts_in(path) == whole

        _, last = written(folder, ["after"])
        assert texts_in(path) == [*whole, "after"]
        assert verify(path, last) == len(whole) + 1


@given(TEXTS, st.data())
def test_any_edit_gap_or_cut_is_found(texts, data):
    with tempfile.TemporaryDirectory() as folder:
        path, last = written(folder, texts)
        assert verify(path, last) == len(texts)
        content, lines = bytearray(path.read_bytes()), path.read_bytes().splitlines(keepends=True)
        content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
        del lines[data.draw(st.integers(0, len(lines) - 1))]
        for changed in (content, b"".join(lines)):
            path.write_bytes(changed)
            with pytest.raises(ContainmentError):
                verify(path, last)
