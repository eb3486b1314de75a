"""An emulator that is restored from another's state goes on as that one does."""

import random
from pathlib import Path

import pytest

from containment.terminal import snapshots
from containment.terminal.emulator import Emulator
from containment.terminal.outer import Traits
from containment.terminal.recording import read_events

RECORDINGS = Path(__file__).parents[1] / "tui/recordings"
KITTY = Traits(kitty_keys=True)
OTHER_FORMAT = "pyghostty 99"


def emulator(size=(40, 6), data=b"", traits=KITTY):
    made = Emulator(*size)
    made.set_traits(traits)
    made.feed(data)
    return made


def restored(source, wanted=snapshots.FORMAT):
    copy = emulator((3, 3))
    copy.restore(source.save(wanted))
    return copy


def looks(it):
    """What a person sees. A blank cell and a space look the same."""
    it.viewport.update()
    rows = [
        [
            (cell, run.style)
            for run in row
            for cell in (run.text if len(run.text) == run.width else [run.text])
        ]
        for row in it.viewport.rows
    ]
    modes = [number for number in (7, 25, 1000, 1002, 1003, 1004, 1006, 2004, 2031) if it.mode(number)]
    return (
        rows,
        it.viewport.cursor,
        it.size,
        it.title,
        it.key_modes,
        it.on_alternate_screen,
        modes,
        it.position,
    )


@pytest.mark.parametrize("program", ["opencode", "claude", "codex", "gemini", "vim", "less"])
def test_a_recording_that_is_cut_anywhere_ends_on_the_same_screen(program):
    events = list(read_events(RECORDINGS / f"{program}.cast"))
    size, output = events[0].size, b"".join(event.output for event in events)
    whole = emulator(size, output)
    for cut in random.Random(program).sample(range(len(output)), 20):
        source = emulator(size, output[:cut])
        copy = restored(source)
        assert looks(copy) == looks(source)
        if source.is_between_sequences:
            assert looks(restored(source, OTHER_FORMAT)) == looks(source)
        copy.feed(output[cut:])
        assert (looks(copy), copy.contents()) == (looks(whole), whole.contents())


@pytest.mark.parametrize("wanted", [snapshots.FORMAT, OTHER_FORMAT])
@pytest.mark.parametrize(
    "data",
    [
        b"line\r\n" * 10 + b"\x1b[31mred\x1b]2;title\x07\x1b[?2004h\x1b[>1u\x1b[>4;2m\x1b[5 q",
        b"line\r\n" * 10 + b"\r\n\r\n",
        b"line\r\n" * 10 + b"\x1b[H\x1b[2Jtop",
        b"\x1b[?1049h\x1b[44m\x1b[2J\x1b[2;4r\x1b[3;3Hblue",
    ],
)
def test_scrollback_modes_and_the_pen_come_along(data, wanted):
    source = emulator(data=data)
    copy = restored(source, wanted)
    for each in (source, copy):
        each.feed(b"next\r\n\r\n\r\nlast")
    assert looks(copy) == looks(source)
    assert copy.contents().split() == source.contents().split()


@pytest.mark.parametrize(
    ("before", "after"), [(b"\x1b[3", b"1mb"), (b"\xe2\x82", b"\xac"), (b"\x1b[>4", b";2m")]
)
def test_an_unfinished_sequence_comes_along(before, after):
    copy = restored(emulator(data=before))
    copy.feed(after)
    assert looks(copy) == looks(emulator(data=before + after))


def test_a_sequence_too_long_to_copy_leaves_a_repaint():
    source = emulator(data=b"shown\x1b]52;c;" + b"A" * 2 * snapshots.MAX_UNFINISHED_BYTES)
    assert not source.save(snapshots.FORMAT).is_exact
    assert restored(source).text().strip() == "shown"


def test_a_restored_emulator_keeps_its_limits_and_answers():
    replies = []
    copy = Emulator(3, 3, reply=replies.append)
    copy.restore(emulator((200, 50)).save(snapshots.FORMAT))
    copy.feed(b"line\r\n" * 20_000 + b"\x1b[6n\x1b_Gi=1,a=q,s=1,v=1,f=24;AAAA\x1b\\")
    assert replies == [b"\x1b[50;1R"] and 5000 < copy.position[0] < 10_000
