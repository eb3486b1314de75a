"""A repository with jj colocated."""

import pytest

from tests.support.person import TOOLS

pytestmark = pytest.mark.slow


@pytest.fixture
def jj(person):
    def jj(*words):
        identity = {"JJ_USER": "Test Person", "JJ_EMAIL": "person@example.test"}
        return person.call(TOOLS / "conda/bin/jj", *words, env=identity).stdout

    jj("git", "init", "--colocate")
    return jj


def changes(jj):
    """Newest first, each with its files."""
    template = 'description.first_line() ++ ":" ++ diff.files().map(|it| it.path()).join(",") ++ "\\n"'
    return jj("log", "--no-graph", "-r", "~root()", "-T", template).split()


def test_the_start_says_to_use_git_and_a_merge_becomes_a_change(person, jj):
    started = person.sh("test ! -e .jj && echo x > x && git add x && git commit -qm Work", "--name", "s")
    assert "use git" in started.stderr
    person.containment("merge", "s")
    assert changes(jj) == [":", "Work:x", "change:README.md"]


@pytest.mark.parametrize(("description", "files"), [("Mine", []), ("", ["mine"])])
def test_a_change_in_progress_takes_the_work_and_is_not_left_behind(person, jj, description, files):
    person.write(dict.fromkeys(files, "1\n"))
    jj("describe", "-m", description)
    person.sh("echo x > x", "--name", "s")
    assert "jj" in person.containment("merge", "s").stderr
    assert changes(jj) == [f"{description}:{','.join([*files, 'x'])}", "change:README.md"]
    assert person.states() == {"s": "merged"}


def test_no_merge_writes_into_jjs_folder(person, jj):
    person.sh("mkdir -p .jj/repo; echo x > .jj/repo/config.toml; git add -f .jj", "--name", "s")
    assert person.containment("merge", "s", "--yes", status=None).returncode
    assert not (person.repository / ".jj/repo/config.toml").exists()
