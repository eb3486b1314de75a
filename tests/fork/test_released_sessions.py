"""Sessions that release 0.1.0 stored, or still runs, can be forked."""

import pytest

from tests.support.box import Box
from tests.test_released import release  # noqa: F401

WORK = "echo said > ~/said; echo 1 > a; git add a; git commit -qm First; echo u > u"
LOOK = "cat ~/said a u; git log -1 --format=%s; git branch --show-current"


@pytest.mark.slow
def test_one_that_it_runs_and_then_keeps_and_merges(person, release):  # noqa: F811
    ours, person.environment = person.environment, person.environment | release
    box, person.environment = Box(person, name="old"), ours
    box.ok(WORK)
    person.containment("fork", "old", "--name", "running")
    box.finish()
    faults = (person.state / "sessions/old/faults.log").read_text()
    assert faults.count("in _serve\n") == 1  # it was not asked over and over
    person.containment("fork", "old", "--name", "kept")
    person.containment("fork", "old", "--name", "early", "--checkpoint", "c1")
    assert person.inside("early", "echo *").stdout == "README.md\n"
    person.containment("merge", "old", env=release)
    person.containment("fork", "old", "--name", "merged")
    person.containment("discard", "old", "--now", "--yes")
    for name in ("running", "kept", "merged"):
        said = person.inside(name, f"{LOOK}; touch {name}").stdout
        assert said.split() == ["said", "1", "u", "First", f"containment/{name}"]
    assert person.containment("diff", "merged", "--stat").stdout.split()[-1:] == ["merged"]
    person.containment("merge", "kept")
    assert person.git("show", "--format=", "--name-only") == "kept"
