import json
import re

from hypothesis import example, given
from hypothesis import strategies as st

from containment.terminal import viewport
from containment.terminal.cells import Style, text_of
from containment.terminal.emulator import Emulator
from containment.terminal.ghostty import ffi, lib
from containment.terminal.outer import ENTER, KeyModes, Traits
from containment.terminal.painter import PanePainter


def shown(output, size=(20, 3)):
    emulator = Emulator(*size)
    emulator.feed(output.encode())
    emulator.viewport.update()
    return emulator


def answers(questions, traits):
    replies = []
    emulator = Emulator(20, 3, replies.append)
    emulator.set_traits(traits)
    emulator.feed(questions)
    return b"".join(replies)


def cells(emulator):
    emulator.viewport.update()
    return [
        [(c, run.style) for run in row for c in (run.text if len(run.text) == run.width else [run.text])]
        for row in emulator.viewport.rows
    ]


def test_the_cell_layout_is_the_librarys():
    bits = json.loads(ffi.string(lib.ghostty_type_json()))["types"]["GhosttyCell"]["bits"]
    ours = viewport.CONTENT_SHIFT, viewport.STYLE_SHIFT, viewport.WIDTH_SHIFT, viewport.LINK_SHIFT
    assert tuple(bits[name]["lsb"] for name in ("content", "style_id", "wide", "hyperlink")) == ours
    assert max(field["lsb"] + field["width"] for field in bits.values()) < 63


def test_palette_and_default_colours_stay_as_they_are():
    row = shown("a\x1b[31mb\x1b[38;2;1;2;3;4:3m世e\u0301\x1b[0;44m\x1b[K").viewport.rows[0]
    curly = Style((1, 2, 3), underline=3)
    assert [(run.text, run.width, run.style) for run in row] == [
        ("a", 1, Style()),
        ("b", 1, Style(1)),
        ("世", 2, curly),
        ("e\u0301", 1, curly),
        (" " * 15, 15, Style(background=4)),
    ]


def test_only_web_and_mail_links_are_kept():
    addresses = (
        "https://a.test/x",
        "file:///etc/passwd",
        "vscode://run",
        "http://a.test/\u202e",
        "mailto:a@b",
    )
    row = cells(shown("".join(f"\x1b]8;;{it}\ax\x1b]8;;\a" for it in addresses)))[0]
    assert [style.link for _, style in row[:5]] == [addresses[0], "", "", "", addresses[4]]


def test_questions_get_the_outer_terminals_answers():
    light = Traits((0, 0, 0), (255, 255, 255), {1: (170, 0, 0)}, kitty_keys=True, modes={2027: True})
    questions = b"\x1b]11;?\a\x1b]4;1;?\a\x1b[?996n\x1b[?u\x1b[?2027$p\x1b[6n"
    assert answers(questions, light) == (
        b"\x1b]11;rgb:ffff/ffff/ffff\a\x1b]4;1;rgb:aaaa/0000/0000\a\x1b[?997;2n\x1b[?0u\x1b[?2027;1$y\x1b[1;1R"
    )
    assert answers(b"\x1b]11;?\a\x1b[?996n\x1b[?u\x1b[?2027$p", Traits()) == b"\x1b[?2027;0$y"


def test_the_clipboard_the_title_and_host_files_are_never_read_back():
    questions = b"\x1b]52;c;aGk=\a\x1b]52;c;?\a\x1b]2;rm\a\x1b[21t\x05"
    picture = b"\x1b_Gi=1,a=q,t=f,s=1,v=1,f=24;L2V0Yy9wYXNzd2Q=\x1b\\"
    assert answers(questions + picture + b"\x1b[5n", Traits()) == b"\x1b[0n"


def test_key_modes_are_seen_however_the_output_is_cut():
    emulator = Emulator(20, 3)
    emulator.set_traits(Traits(kitty_keys=True))
    for byte in b"\x1b[?1h\x1b=\x1b[>5u\x1b[>4;2m":
        emulator.feed(bytes([byte]))
    assert emulator.key_modes == KeyModes(True, True, 5, 2)
    emulator.feed(KeyModes().switch_from(emulator.key_modes).encode())
    assert emulator.key_modes == KeyModes()


def test_the_scrollback_holds_thousands_of_rows_and_no_more():
    emulator = shown("".join(f"{number}\r\n" for number in range(50_000)), size=(200, 50))
    assert 5000 < emulator.position[0] < 10_000
    emulator.scroll(-5000)
    emulator.viewport.update()
    assert text_of(emulator.viewport.rows[0]).strip() == str(50_000 - 49 - 5000)


PIECES = (
    *("ab", " ", "世", "🙂", "e\u0301", "─│", "\r\n", "\t", "\b", "\u202e", "\x9b", "\x7f"),
    *(
        f"\x1b[{it}"
        for it in ("0m", "1;31m", "7;104m", "4:3;58;5;9m", "48;2;1;2;3m", "2;3;9;53m", "38;5;200m")
    ),
    *(f"\x1b[{it}" for it in ("K", "2J", "H", "2;8H", "P", "2@", "L", "M", "2X", "S", "?1049h", "?1049l")),
    *("\x1b]8;;http://a.test\a", "\x1b]8;;\a", "\x1b]52;c;?\a", "\x1bP$qm\x1b\\", "\x1b(0q\x1b(B", "\x1bc"),
)
OURS = re.compile(r"\x1b\[[0-9;:]*[mH]|\x1b\[\?25l|\x1b\]8;;(http://a\.test)?\x1b\\")


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=12), max_size=8))
@example([["\x1b[2;8H", " ", "e\u0301"], ["ab"]])
def test_painting_keeps_the_outer_screen_equal_with_sequences_of_our_own(frames):
    inner, outer, painter = Emulator(9, 3), shown(ENTER, size=(9, 3)), PanePainter()
    for frame in frames:
        inner.feed("".join(frame).encode())
        expected = cells(inner)
        painted = painter.paint(inner.viewport.rows, 9)
        assert OURS.sub("", painted).isprintable()
        # Wrapping is on for the mark alone, to avoid the fault that the next test shows.
        outer.feed(painted.replace("\u0301", "\x1b[?7h\u0301\x1b[?7l").encode())
        assert cells(outer) == expected
    assert not painter.paint(inner.viewport.rows, 9)


def test_with_wrapping_off_ghostty_puts_a_mark_in_its_last_column_on_the_cell_before():
    assert text_of(shown(f"{ENTER}abe\u0301", size=(3, 1)).viewport.rows[0]) == "ab\u0301e"


def test_the_contents_keep_the_first_lines_indentation():
    assert shown("\r\n  9 a\r\n 10 b\r\n 11 c\r\n").contents() == "  9 a\n 10 b\n 11 c"
    assert shown("").contents() == ""
