"""The files that a check runs on, compared with those that a real merge leaves."""

import pytest

from containment.session.check import staleness
from containment.session.check.result import CheckResult
from containment.session.record import Folder
from containment.workspace import rejections
from containment.workspace.selection import Selection
from tests.check.test_check import LINES, check, open_review, warning
from tests.support.forge import Forge

LISTING = """
    find . -name .git -prune -o -type l -printf '%p -> %l\\n' -o -type f -exec cksum {} + | sort
    find . -name .git -prune -o -type f -perm -u+x -print | sort
"""
ODD_WORK = r"""
    mv moved there; sed -i 's/^line 2$/two/; s/^line 39$/no/' there
    chmod +x script; chmod -x program; ln -sf there link; ln -s /nowhere outward
    rm -r folder; echo file > folder; rm file; mkdir file; echo in > file/in
    printf 'new\r\n' >> dos.bat; echo MORE >> loud.up; printf '\0\1' > binary; touch 'odd "é' ./-rf
    echo forced > ignored; git add -f ignored; echo left > left.log
    echo agent >> shared
"""


def start_odd_work(person):
    person.git("config", "filter.up.smudge", "tr a-z A-Z")
    person.git("config", "filter.up.clean", "tr A-Z a-z")
    files = dict.fromkeys(("script", "program", "folder/in", "file"), "")
    files |= {".gitattributes": "*.bat eol=crlf\n*.up filter=up\n", ".gitignore": "ignored\n*.log\n"}
    files |= {"dos.bat": "a\r\n", "same.bat": "a\r\n", "loud.up": "A\n", "same.up": "A\n"}
    person.write(files | {"moved": LINES, "shared": LINES.upper(), "gone": "gone\n"})
    (person.repository / "program").chmod(0o755)
    (person.repository / "link").symlink_to("moved")
    person.commit({})
    person.sh(ODD_WORK, "--name", "one")
    with open_review() as review:
        rejections.remember(review, Selection(frozenset(), frozenset({("there", 1)})))


def open_selection():
    with open_review() as review:
        return rejections.remembered(review)


def on_branch(person, branch):
    place = person.root / "landed"
    person.git("worktree", "add", "-q", "--detach", place, branch)
    return person.call("sh", "-c", LISTING, cwd=place).stdout


def test_odd_changes_on_a_checkout_that_has_moved_on(as_person):
    person = as_person
    start_odd_work(person)
    person.git("mv", "shared", "renamed")
    person.git("rm", "-q", "gone")
    person.commit({"moved": LINES.replace("line 20\n", "twenty\n")})
    person.git("switch", "-q", "--detach")
    checked = check(person, LISTING).stdout
    assert "earlier one" in warning(open_selection(), "topic")
    person.containment("merge", "one", "--yes")
    assert person.call("sh", "-c", LISTING).stdout == checked
    assert (person.repository / "renamed").read_text().endswith("agent\n")


@pytest.mark.slow
def test_odd_changes_in_a_second_round_on_a_branch(as_person):
    person = as_person
    start_odd_work(person)
    checked = check(person, LISTING).stdout
    assert "The check" not in person.containment("merge", "one", "--branch", "topic", "--yes").stderr
    assert warning(open_selection(), "topic") == ""
    person.commit({"on-main": ""})
    person.inside("one", r"mv script tool; printf 'b\r\n' >> dos.bat; echo B >> loud.up; rm link binary")
    first, checked = checked, check(person, LISTING).stdout
    person.containment("merge", "one", "--branch", "topic", "--yes")
    assert on_branch(person, "topic") == checked != first


@pytest.mark.slow
def test_what_others_pushed_is_checked_once_it_is_synced(as_person):
    person = as_person
    with Forge(person, tool=False) as forge:
        person.sh("echo 1 > work", "--name", "one")
        person.containment("merge", "one", "--pr", "--yes")
        forge.push("containment/one", {"theirs": "", "work": "1\ntheirs\n"})
        person.inside("one", "touch second")
        assert "theirs" not in check(person, "ls").stdout
        person.containment("sync", "one", "--pr")
        assert "stale" in warning(branch="containment/one")
        person.inside("one", "echo 2 >> work")
        checked = check(person, LISTING).stdout
        assert "The check" not in person.containment("merge", "one", "--pr", "--yes").stderr
        assert on_branch(person, forge.tip("containment/one")) == checked
        forge.push("containment/one", {"later": ""})
        assert "without what others have pushed" in person.containment("merge", "one", "--pr", "--yes").stderr


@pytest.mark.slow
def test_a_fork_is_not_checked_on_the_branch_of_its_original(person):
    person.sh("touch first", "--name", "original")
    person.containment("merge", "original", "--branch", "topic")
    person.containment("fork", "original", "--name", "one")
    assert "on top of your checkout" in check(person, "ls first").stderr
    person.containment("merge", "one", "--branch", "other")
    assert "on top of the branch other" in check(person, "ls first").stderr


@pytest.mark.slow
def test_submodules_are_checked_and_an_edit_in_one_makes_the_result_stale(as_person, monkeypatch):
    person, library = as_person, as_person.root / "library"
    person.git("clone", "-q", ".", library)
    person.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "library")
    person.commit({})
    person.sh("touch work", "--name", "one")
    person.containment("merge", "one", "--branch", "topic")
    assert check(person, "cat work library/README.md").stdout == "hello\n"

    monkeypatch.setattr(staleness, "_MIN_CACHE_LIFE", 0)
    monkeypatch.setattr(staleness, "_CACHE_LIFE", 0)
    cache, result = staleness.StalenessCache(), CheckResult.load(Folder("one"))
    with open_review() as review:
        assert not cache.why_stale(result, review, Selection())
        person.write({"library/README.md": "edited\n"})
        assert cache.why_stale(result, review, Selection())

    person.inside("one", "touch library/new")
    person.git("branch", "-D", "topic")
    checked = check(person, LISTING).stdout
    person.containment("merge", "one", "--yes")
    assert person.call("sh", "-c", LISTING).stdout == checked and "library/new" in checked
