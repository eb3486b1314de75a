"""What the review remembers as seen, and `diff --unreviewed`."""

import pytest

from containment.workspace.seen import HEADER, SeenChanges, save_marks
from containment.workspace.store import Store
from tests.support.terminal import ENTER, ESCAPE

LINES = "".join(f"line {number}\n" for number in range(1, 61))
TWINS = "a\nb\nc\nx\nd\ne\nf\n1\n2\n3\n" * 2


def unreviewed(person, *flags):
    return person.containment("diff", "one", "--unreviewed", *flags).stdout


def added(patch):
    return [line[1:] for line in patch.splitlines() if line.startswith("+") and line[:3] != "+++"]


def see(person, pieces=lambda seen, file: seen.pieces(file)):
    folder = person.state / "sessions/one"
    with Store(folder / "workspace").review() as review:
        seen = SeenChanges(review, folder / "seen.json")
        for file in review.files:
            seen.mark(file, pieces(seen, file))
    save_marks(folder / "seen.json", seen.changes)


def leave(screen):
    screen.type("q")
    assert screen.wait_for_exit() == 0


@pytest.mark.slow
def test_a_mark_holds_until_its_hunk_changes(person):
    person.commit({"list": LINES})
    person.sh("sed -i 's/^line 20$/twenty/; s/^line 40$/forty/' list", "--name", "one")
    assert added(unreviewed(person)) == ["twenty", "forty"]
    see(person)
    said = person.containment("diff", "--unreviewed")
    assert not said.stdout and "seen every change" in said.stderr

    person.inside("one", "sed -i '1i top' list; sed -i s/forty/40/ list")
    patch = unreviewed(person)
    assert added(patch) == ["top", "40"]
    person.call("git", "apply", "--check", input=patch)
    see(person)
    person.commit({"list": LINES.replace("line 10\n", "line 10\nyours\n")})
    person.containment("sync", "one")
    assert not unreviewed(person)

    person.inside("one", "mv list moved; chmod +x moved")
    patch = unreviewed(person)
    assert "rename to moved" in patch and "100755" in patch and not added(patch)
    see(person, lambda *_: [HEADER])
    assert not unreviewed(person)


def test_the_same_change_in_another_place_is_unseen(person):
    person.commit({"twins": TWINS})
    person.sh("sed -i 4s/x/y/ twins", "--name", "one")
    see(person)
    assert not unreviewed(person)
    person.inside("one", "sed -i '4s/y/x/; 14s/x/y/' twins")
    assert added(unreviewed(person)) == ["y"]


def test_an_unseen_folder_in_place_of_a_seen_file_is_printed(person):
    person.sh("rm README.md", "--name", "one")
    see(person)
    person.inside("one", "mkdir README.md; echo new > README.md/a")
    assert added(unreviewed(person)) == ["new"]


@pytest.mark.parametrize("content", ["{", '{"format": 1, "marks": {"a": 1}}', '{"format": 2}'])
def test_damaged_or_newer_marks_count_as_none(person, content):
    person.sh("echo new > a", "--name", "one")
    (file := person.state / "sessions/one/seen.json").write_text(content)
    assert added(unreviewed(person)) == ["new"]
    see(person)
    assert (file.read_text() == content) == (content == '{"format": 2}')


def test_only_what_was_on_the_screen_is_seen(person, terminal):
    script = "echo short > a; seq 200 > b; head -c 99 /dev/zero > c; printf %030000d 0 > d; echo last > e"
    person.sh(script, "--name", "one")
    screen = terminal("review", size=(80, 24))
    screen.wait_for("seen now", "4 unseen")
    screen.type("j")
    screen.wait_for("• unseen @@", "+ 10")
    screen.type(ENTER + "G")  # past the middle
    screen.wait_for("+ 200")
    screen.type(".")
    screen.wait_for("Binary")
    screen.type(".")
    screen.wait_for("+ 0000")
    for _ in range(30):
        screen.type("J")
        screen.wait_until_read()
    screen.wait_for("not drawn")
    leave(screen)
    assert [row.split()[-1] for row in unreviewed(person, "--stat").splitlines()] == ["b", "c", "d", "e"]


@pytest.mark.slow
def test_u_reads_on_through_what_is_unseen_and_v_marks_by_hand(person, terminal):
    person.sh("echo short > a; seq 101 130 > b; head -c 99 /dev/zero > c", "--name", "one")
    screen = terminal("review", size=(80, 24))
    screen.wait_for("2 unseen")
    screen.type("u")
    screen.wait_for("+ 101")
    screen.type("u")
    screen.wait_for("+ 130", "1 unseen")
    screen.type("u")
    screen.wait_for("Binary")
    screen.type("v")
    screen.wait_for("all seen")
    screen.type("u")
    screen.wait_for("You have seen every change")
    screen.type(ESCAPE)
    screen.wait_for("Files")
    screen.type("g")
    screen.wait_for("+ short")
    screen.type("v")
    screen.wait_for("• unseen @@", "1 unseen")
    leave(screen)
    assert added(unreviewed(person)) == ["short"]

    screen = terminal("review", size=(80, 24))
    screen.wait_for("seen now", "all seen")
    person.inside("one", "echo more > z")
    screen.type("r")
    screen.wait_for("seen before", "1 unseen")
    leave(screen)
    assert added(unreviewed(person)) == ["more"]


@pytest.mark.slow
def test_lines_under_a_dialog_or_a_notice_count_once_they_are_uncovered(person, terminal):
    person.sh("echo first > a; echo second > b; echo third > c", "--name", "one")
    screen = terminal("review")
    screen.wait_for("2 unseen")
    screen.type("j/")  # both before the next frame
    screen.wait_for("Search the changes", "+ second")
    screen.type("typed")
    screen.wait_for("typed", "2 unseen")
    screen.type(ESCAPE)
    screen.wait_for("1 unseen")

    screen.type("U")
    screen.wait_for(notice := "There is no turn")
    screen.type("j")
    screen.wait_for("+ third")
    screen.type(" ")
    screen.wait_for("rejected")
    assert "• unseen @@" in (shown := screen.screen) or notice not in shown
    screen.wait_for("all seen")


@pytest.mark.slow
def test_of_a_new_file_that_was_seen_only_later_edits_need_reading(person, terminal):
    person.sh("seq 200 > b", "--name", "one")
    see(person)
    person.inside("one", "sed -i 's/^100$/hundred/; /^150$/d' b")
    screen = terminal("review", size=(80, 24))
    screen.wait_for("• unseen @@", "1 unseen")
    screen.type("u")
    screen.wait_for("+•hundred", "1 unseen")
    screen.type("u")
    screen.wait_for("+ 151", "all seen")
    screen.type("v")  # which takes back the earlier version too
    screen.wait_for("1 unseen")
    leave(screen)
    folder = person.state / "sessions/one"
    with Store(folder / "workspace").review() as review:
        assert not SeenChanges(review, folder / "seen.json").edits_since_seen(*review.files)
