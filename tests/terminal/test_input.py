import pytest
from hypothesis import given
from hypothesis import strategies as st

from containment.terminal import keys, mouse
from containment.terminal.outer import Traits
from containment.terminal.tokenizer import (
    MAX_PASTE_BYTES,
    PASTE_END,
    PASTE_START,
    Focus,
    Keystroke,
    Mouse,
    Paste,
    Reply,
    Tokenizer,
)
from tests.terminal.invariants import check, tokenize
from tests.terminal.sequences import KEYS, PREFIXES

TOKENS = {data: Keystroke(data) for data in (*KEYS, *PREFIXES)} | {
    b"\x1b[<0;3;7M": Mouse(0, 2, 6),
    b"\x1b[<2;300;1m": Mouse(2, 299, 0, released=True),
    b"\x1b[<32;-4;0M": Mouse(32, 0, 0),
    b"\x1b[M #\xf0": Mouse(0, 2, 207),
    b"\x1b[M#!!": Mouse(0, 0, 0, released=True),
    b"\x1b[I": Focus(True),
    b"\x1b[O": Focus(False),
    b"\x1b[?62;22c": Reply(b"\x1b[?62;22c"),
    b"\x1b]11;rgb:ff/ff/ff\x1b\\": Reply(b"\x1b]11;rgb:ff/ff/ff\x1b\\"),
    PASTE_START + b"a\x1c2\x1b[A\x1b" + PASTE_END: Paste(b"a\x1c2\x1b[A\x1b"),
    PASTE_START + PASTE_END: Paste(b""),
}


def test_each_sequence_is_one_token_wherever_it_is_cut():
    for data, token in TOKENS.items():
        for cut in range(len(data)):
            if cut == 1 and data[0] == 27 and data[1:2] != b"[":  # a lone ESC is the Esc key
                assert tokenize(b"x" + data[:1], data[1:]) == [Keystroke(b"x"), token]
            else:
                assert tokenize(data[:cut], data[cut:]) == [token], (data, cut)


def test_esc_is_given_at_once():
    assert Tokenizer().feed(b"\x1b") == [Keystroke(b"\x1b")]


def test_a_paste_cannot_end_itself_early():
    pasted = b"x" + PASTE_END + b"\x1ca2"
    assert tokenize(PASTE_START + pasted + PASTE_END + b"k") == [Paste(pasted), Keystroke(b"k")]


def test_a_paste_past_the_limit_is_refused_whole_and_keys_go_on():
    megabyte = b"x" * (1 << 20)
    fitting = [megabyte] * (MAX_PASTE_BYTES >> 20)
    assert len(tokenize(PASTE_START, *fitting, PASTE_END)[0].data) == MAX_PASTE_BYTES
    assert tokenize(PASTE_START, *fitting, megabyte, b"y" + PASTE_END, b"k") == [
        Paste(b"", too_long=True),
        Keystroke(b"k"),
    ]


def test_a_paste_that_never_ends_is_still_a_paste():
    assert tokenize(PASTE_START + b"\x1ca2\x1b[20") == [Paste(b"\x1ca2\x1b[20")]


@given(st.lists(st.sampled_from([*TOKENS, PASTE_START, b"\x1b[<", b";"]) | st.binary(max_size=3)), st.data())
def test_no_input_loses_a_byte_or_depends_on_the_cut(pieces, data):
    stream = b"".join(pieces)
    check(stream, data.draw(st.integers(0, len(stream))))


def test_keys_are_named_alike_in_every_encoding():
    assert {data: keys.decode(data).name for data in KEYS} == KEYS
    assert {keys.decode(data) for data in PREFIXES} == {keys.Key("ctrl+\\")}
    assert keys.decode(b"\x1b[92;5:3u") == keys.Key("ctrl+\\", released=True)


@pytest.mark.parametrize(
    ("modes", "event", "sent"),
    [
        ((), Mouse(0, 1, 2), b""),
        ((1000,), Mouse(0, 1, 2), b'\x1b[M "#'),
        ((1000,), Mouse(0, 1, 2, True), b'\x1b[M#"#'),
        ((1000,), Mouse(0, 300, 2), b""),
        ((9,), Mouse(0, 1, 2, True), b""),
        ((1000, 1006), Mouse(32, 1, 2), b""),
        ((1002, 1006), Mouse(32, 1, 2), b"\x1b[<32;2;3M"),
        ((1002, 1006), Mouse(35, 1, 2), b""),
        ((1003, 1006), Mouse(35, 1, 2), b"\x1b[<35;2;3M"),
        ((1000, 1015), Mouse(64, 1, 2), b"\x1b[96;2;3M"),
        ((1000, 1005), Mouse(0, 199, 2), "\x1b[M è#".encode()),
    ],
)
def test_the_mouse_is_reported_as_the_program_asked(modes, event, sent):
    assert mouse.encode(event, modes.__contains__) == sent


def test_traits_are_learnt_from_replies():
    traits = Traits()
    for reply in (b"]11;rgb:ffff/ffff/eeee\a", b"]4;1;rgb:c0/00/00\a", b"[?0u", b"[?2026;2$y", b"[?2027;0$y"):
        traits.learn(b"\x1b" + reply)
    assert traits == Traits(None, (255, 255, 238), {1: (192, 0, 0)}, True, {2026: False})
    assert not traits.dark
