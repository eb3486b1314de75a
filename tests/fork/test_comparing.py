"""The review compares two sessions, and a merge offers to discard the other."""

import pytest

from containment.session.forking.family import relatives
from containment.session.handle import Session
from tests.review.conftest import terminal  # noqa: F401
from tests.support.box import Box
from tests.support.terminal import DOWN, ENTER, YES


@pytest.fixture
def two(person):
    """A session and its fork, which have gone different ways."""
    person.sh("echo shared > same.txt", "--name", "one")
    person.containment("fork", "one", "--name", "two")
    person.inside("one", "echo 'by [b]recursion' > way.py; echo x > first.txt")
    person.inside("two", "echo 'by a loop' > way.py; echo y > second.txt")


@pytest.mark.slow
def test_the_difference_between_two_sessions_is_shown_and_changes_nothing(person, two, terminal):  # noqa: F811
    screen = terminal("review", "two", size=(80, 24))
    screen.wait_for("checkpoint c", "@@")
    for _ in range(2):
        screen.type("C")
        screen.wait_for(
            "- one", "+ two", "Both changed (1)", "Only two (1)", "Only one (1)", "1 the same in both"
        )
        screen.wait_for("- by [b]recursion", "+ by a loop")
        screen.type(" mD" + DOWN + DOWN)  # the keys that decide do nothing here
        screen.wait_for("two has no such file")
        screen.type("q")
        screen.wait_for("Review two", "3 files")
    screen.type("q")
    assert screen.wait_for_exit() == 0
    assert person.states() == {"one": "kept", "two": "kept"}


@pytest.mark.slow
def test_what_the_person_changed_between_two_starts_is_set_apart(person, two, terminal):  # noqa: F811
    person.commit({"theirs.txt": "the person's own\n"})
    box = Box(person, "--title", "A third way", name="three")
    box.ok("echo 'by a table' > way.py")
    screen = terminal("review", "two")
    screen.wait_for("checkpoint c", "C compare")
    screen.type("C")
    screen.wait_for("Compare with", "A third way")
    screen.type(DOWN + ENTER)  # its relative comes first
    screen.wait_for("- three", "- by a table", "1 from the start")
    screen.type("G")
    screen.wait_for("Neither session changed these", "theirs.txt")
    screen.type("q")

    screen.wait_for("Review two")
    screen.type("m" + YES + YES)  # the second was typed before its question
    screen.wait_for("Discard one?", "unmerged changes in 3 files")
    screen.type(ENTER)  # is no yes
    screen.wait_for("Discard three?", "you compared it", "A third way", "still running")
    screen.type(YES)
    assert screen.wait_for_exit() == 0
    assert person.states() == {"one": "kept", "two": "merged", "three": "discarded"}
    assert b"Discarded three" in screen.output and b"Merged 3 files" in screen.output


def test_with_no_other_session_it_says_how_to_make_one(person, terminal):  # noqa: F811
    person.sh("echo x > work", "--name", "one")
    screen = terminal("review")
    screen.wait_for("checkpoint c", "@@")
    screen.type("C")
    screen.wait_for("no other session", "fork one")


@pytest.mark.slow
def test_merge_on_a_terminal_says_what_the_other_holds_and_asks(person, terminal):  # noqa: F811
    person.sh("touch work", "--name", "one")
    person.containment("fork", "one", "--name", "two")
    person.inside("two", "echo data > .gitignore; echo rare > data")
    screen = terminal("merge", "one")
    screen.type("n\r")  # before the question
    screen.wait_for("Only it has data (ignored by git)", "Discard two?")
    screen.type("y\r")
    assert screen.wait_for_exit() == 0
    assert person.states() == {"one": "merged", "two": "discarded"}


def test_a_later_session_of_the_same_name_is_not_discarded(as_person):
    as_person.sh("touch work", "--name", "one")
    as_person.containment("fork", "one", "--name", "two")
    (other,) = relatives(Session("one"))
    as_person.containment("discard", "two", "--now", "--yes")
    as_person.sh("touch other", "--name", "two")
    assert "Another session has that name" in other.discard() and as_person.states()["two"] == "kept"
