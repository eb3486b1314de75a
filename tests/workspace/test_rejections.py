"""What the person has rejected stays out of later merges, until it changes."""

import pytest

from containment.session.handle import Session
from containment.workspace.merge import Mode, merge
from containment.workspace.selection import Selection
from containment.workspace.store import Store
from tests.workspace.test_rounds import LINES


@pytest.fixture
def person(person):
    person.commit({"text": LINES})
    return person


def merge_without(files=(), hunks=(), **how):
    with Store(Session("s").folder.workspace).review() as review:
        merge(review, Selection(frozenset(files), frozenset(hunks)), **how)


@pytest.mark.slow
def test_a_rejected_hunk_stays_rejected_until_it_changes(as_person):
    person = as_person
    person.sh("sed -i 's/^line 2$/yes/; s/^line 39$/no/' text; echo no > file", "--name", "s")
    merge_without(["file"], [("text", 1)])
    assert "what you rejected in: file, text" in person.containment("merge", "s", status=125).stderr
    person.inside("s", "sed -i '20a moved down' text")
    assert "What you rejected stays" in person.containment("merge", "s", "--yes").stderr
    landed = person.git("show", "HEAD:text").split("\n")
    assert {"yes", "moved down", "line 39"} < set(landed) and not (person.repository / "file").exists()
    person.inside("s", "sed -i 's/^no$/better/' text")
    person.containment("merge", "s")
    assert "better" in person.git("show", "HEAD:text") and not (person.repository / "file").exists()
    person.containment("merge", "s", "--yes")
    assert person.git("show", "HEAD:file") == "no"


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        ["sed -i 's/^line 35$/near/' text", "sed -i 's/^near$/nearer/' text"],
        ["mv text other", "mv other third"],
        ["mkdir src; mv new src/"],
        ["git show HEAD:needed > like; echo more >> like"],
    ],
    ids=["edit nearby", "renamed", "new file moved", "deletion becomes a rename"],
)
def test_a_rejection_outlasts_what_happens_around_it(as_person, steps):
    person = as_person
    person.commit({"needed": "".join(f"needed {number}\n" for number in range(20))})
    person.sh("sed -i 's/^line 2$/yes/; s/^line 30$/BAD/' text; echo BAD > new; rm needed", "--name", "s")
    merge_without(["new", "needed"], [("text", 1)])
    for number, step in enumerate(steps):
        person.inside("s", f"{step}; echo {number} > fine")
        person.containment("merge", "s")
        assert person.git("show", "HEAD:fine") == str(number) and (person.repository / "needed").exists()
        person.call("git", "grep", "BAD", "HEAD", status=1)
    person.containment("merge", "s", "--yes")
    assert person.git("grep", "-h", "BAD", "HEAD").split() == ["BAD", "BAD"]


@pytest.mark.parametrize(
    ("rejected", "on_branch"),
    [({"files": ["text"]}, ["first"]), ({"hunks": [("text", 0)]}, ["first", "fine"])],
)
def test_a_rejection_leaves_an_earlier_round_on_its_branch(as_person, rejected, on_branch):
    person = as_person
    person.sh("sed -i 's/^line 2$/first/' text", "--name", "s")
    person.containment("merge", "s", "--branch", "try")
    person.inside("s", "sed -i 's/^first$/second/; s/^line 30$/fine/' text; echo n > new")
    merge_without(**rejected, mode=Mode.BRANCH, branch="try")
    assert [line for line in person.git("show", "try:text").split("\n") if " " not in line] == on_branch
    assert person.git("show", "try:new") == "n"


@pytest.mark.slow
def test_a_branch_gets_what_was_accepted_in_a_file_whose_last_hunk_is_rejected(as_person):
    person = as_person
    person.sh("echo n > new", "--name", "s")
    person.containment("merge", "s", "--branch", "try")
    person.inside("s", "sed -i 's/^line 2$/yes/; s/^line 39$/no/' text")
    merge_without(hunks=[("text", 1)])
    person.containment("merge", "s", "--branch", "try")
    assert person.git("show", "try:text") == LINES.replace("line 2\n", "yes\n").strip()
