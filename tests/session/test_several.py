"""Commands that meet several sessions at once."""

import shutil

import pytest

from tests.support.terminal import Terminal


@pytest.mark.slow
def test_stop_all_stops_those_of_every_project_and_passes_over_the_rest(person):
    other = shutil.copytree(person.repository, person.home / "other")
    for name, folder in ("one", None), ("two", other):
        person.detach(name, "sh", cwd=folder)
        person.inside(name, "echo work > file")
    person.sh("echo work > file", "--name", "broken")
    (person.state / "sessions/broken/session.json").write_text("{")

    assert "takes no name" in person.containment("stop", "one", "--all", status=125).stderr
    assert person.containment("stop", "--all").stdout == "Session one is kept.\nSession two is kept.\n"
    assert person.states() == {"one": "kept", "two": "kept", "broken": "damaged"}
    assert "+work" in person.containment("diff", "two").stdout
    assert person.containment("stop", "--all").stdout == "No session is running.\n"


def test_the_choice_of_a_session_shows_the_titles(person):
    person.sh("echo first > file", "--name", "one", "--title", "Fix the parser")
    person.sh("echo second > file", "--name", "second")
    with Terminal(person, "diff") as terminal:
        terminal.wait_for("1  second  kept  sh\n", "2  one     kept  sh  Fix the parser", "Which session?")
        terminal.type("2\r")
        terminal.wait_for("+first")
