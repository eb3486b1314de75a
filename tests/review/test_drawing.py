import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from textual.content import Span

from containment.terminal.keys import Key
from containment.text import is_hidden
from containment.tui.action_lists import review_help_page
from containment.tui.editor import Editor
from containment.tui.formatting import hard_wrap
from containment.tui.keymap import REVIEW, REVIEW_ACTIONS, Keymap
from containment.tui.review import pages
from containment.tui.review.lines import MAX_LINE_LENGTH, visible
from containment.tui.review.page import HunkBlock
from containment.tui.review.syntax import LexerClient
from containment.tui.review.word_diff import WordDiff
from containment.workspace.changes import Line


@pytest.mark.parametrize(
    ("line", "drawn"),
    [
        ("a\u202eb\u200b\n", "a<U+202E>b<U+200B>"),
        ("\x1b[2J[bold]\udcff\n", "\\x1b[2J[bold]\\xff"),
        ("a\u00a0b\ufe0f\ufe01 ❤\ufe0f\n", "a<U+00A0>b<U+FE0F><U+FE01> ❤\ufe0f"),
        ("a\tb  \r\n", "a→  b··\\r"),
        ("last", "last  (no newline at the end)"),
        ("x" * (MAX_LINE_LENGTH + 5) + "\n", "x" * MAX_LINE_LENGTH + " 5 more characters not drawn "),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_nothing_in_a_line_stays_invisible(line, drawn):
    assert visible(line, [], is_changed=True).plain == drawn


@settings(max_examples=60)
@given(st.text(st.characters(exclude_characters="\n")), st.integers(2, 30))
def test_a_folded_line_loses_nothing_and_its_marks_stay_on_their_words(before, width):
    content = visible(f"{before}word\n", [Span(len(before), len(before) + 4, "red")], is_changed=True)
    assert [content.plain[it.start : it.end] for it in content.spans if it.style == "red"] == ["word"]
    assert not any(map(is_hidden, content.plain))
    pieces = hard_wrap(content, width)
    assert "".join(piece.plain for piece in pieces) == content.plain
    assert all(piece.cell_length <= width for piece in pieces)


def test_changed_words_are_found_against_the_line_that_is_replaced():
    rows = ["-total = price * 2", "+# a new remark", "+total = price * count", " rest", "+total = price"]
    word_diff = WordDiff([Line(row[0], row[1:].encode(), None, None) for row in rows])
    marked = [[rows[at][1:][a:b] for a, b in word_diff.changed_words(at)] for at in (0, 1, 2, 4)]
    assert marked == [["2"], [], ["count"], []]


def test_a_page_says_what_lines_cannot_show_whatever_the_agents_attributes(bench):
    source = '"""\n' + "words\n" * 9 + '"""\nimport os\n'
    bench.person.commit({"old": "a\nb\nc\n", "mode": "m\n", "dos": "d\n", "logo": b"\0", "a.py": source})
    bench.create()
    bench.sh(
        r"""mv old new; chmod +x mode; printf 'd\r\n' > dos; printf '\0\1' > logo; ln -s dos link; touch empty
        printf '\342\200\256\n' > bidi; yes | head -n 250001 > long; sed -i s/os/re/ a.py
        echo '* -diff' > .gitattributes; echo a.py > .gitignore"""
    )
    with bench.review() as review:
        found = {file.path: pages.file_page(review, file, ()) for file in review.files}
        notes = {
            path: " ".join(it.plain for it in page.blocks if not isinstance(it, HunkBlock))
            for path, page in found.items()
        }
        expected = {
            "new": "Renamed from old",
            "mode": "is now executable",
            "dos": "LF → CRLF",
            "logo": "Binary: 1 B → 2 B",
            "link": "A symbolic link to dos",
            "empty": "An empty file",
            "bidi": "Adds 1 invisible",
            "long": "250,000 changed lines, so not drawn",
        }
        assert {path: notes[path] for path, note in expected.items() if note not in notes[path]} == {}
        assert not found["long"].parts
        [part] = found["a.py"].parts.values()
        assert part.hunk.lines[-1].content == b"import re\n"

        lexer = LexerClient()
        tokens = dict(lexer.read(review, found["a.py"]))[part.file, False]
        lexer.close()
        assert tokens[9] == [[0, 5, "string"]] and tokens[11][0] == [0, 6, "keyword"]


def test_the_editor_edits_any_line():
    editor = Editor("Fix it\n\n- one")
    for key in ("ctrl+w", "a", "down", "down", "end", "ctrl+j", "b", "up", "home", "delete", "backspace"):
        editor.press(Key(key))
    editor.paste("\x1b\r\n")
    assert editor.value == "Fix a\n\\x1b\n one\nb"


def test_a_one_line_editor_types_and_deletes_at_its_end_only():
    editor = Editor(one_line=True)
    editor.paste("one\r\ntwo three")
    for key in ("home", "ctrl+w", "left", "backspace", "enter", "ctrl+l", "s"):
        editor.press(Key(key))
    assert editor.value == "one twos"
    editor.paste("x" * 600)
    assert len(editor.value) == 500


def test_a_key_can_be_moved_but_not_onto_another_actions():
    keys = Keymap(keys={"review-merge": "j", "review-keep": "a", "review-marge": "x"})
    assert [keys.action(REVIEW, key) for key in ("j", "m", "down", "a", "q")] == [
        "review-merge",
        None,
        "review-down",
        "review-toggle-all",
        "review-keep",
    ]
    assert (
        "review-merge" in keys.review_problems[0] and "taken by review-toggle-all" in keys.review_problems[1]
    )


def test_the_help_has_each_actions_name_apart_from_its_title():
    rows = [row.plain for row in review_help_page(Keymap()).body]
    for action in (action for group in REVIEW_ACTIONS.values() for action in group):
        [row] = [row for row in rows if row.endswith(f"  {action.id.removeprefix('review-')}")]
        assert action.title in row and len(row) <= 74  # what a dialog of 80 columns shows on one line


@pytest.mark.parametrize("names", [("review-down", "review-keep"), ("review-keep", "review-down")])
def test_of_two_settings_for_one_key_the_later_holds(names):
    keys = Keymap(keys=dict.fromkeys(names, "x"))
    assert keys.action(REVIEW, "x") == names[1]
    assert keys.review_problems == [f"tui.keys.{names[0]}: x is taken by {names[1]}."]
