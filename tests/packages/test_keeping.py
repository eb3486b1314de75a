"""Which grants come back in a later run, in a check, and in the project's other sessions."""

import json

import pytest

from containment.errors import ContainmentError
from containment.session.handle import Session
from tests.support.box import Box
from tests.support.repositories import AptRepository

WHICH = "for name in first second third; do $name 2>/dev/null || true; done"


@pytest.fixture(autouse=True)
def apt(person):
    with AptRepository(person.root / "apt") as apt:
        for name in ("first", "second", "third"):
            apt.add(name)
        yield apt.give(person)


def present(said):
    return said.stdout.split()[::2]


@pytest.mark.slow
def test_a_resume_brings_back_what_was_open_with_the_time_that_it_had_left(person):
    box = Box(person, "--grant", "package=first")
    box.grant("package", "second", time="1h")
    box.host("revoke", box.grant("package", "third")["id"])
    box.ok("touch work")
    box.finish()
    assert present(person.inside("box", WHICH)) == ["first", "second"]
    forever, timed = (it["seconds"] for it in person.log("box", "grant") if it["by"] == "kept")
    assert forever is None and timed < 3600

    checked = box.host("check", "--", "sh", "-c", f"{WHICH}; containment request package third || true")
    assert present(checked) == ["first", "second"] and "allows no package grant" in checked.stderr

    file = person.state / "sessions/box/kept_grants.json"
    stored = json.loads(file.read_text())
    stored["grants"][1]["until"] -= 3600
    file.write_text(json.dumps(stored))
    assert present(person.inside("box", WHICH)) == ["first"]

    person.write({"config.toml": "hatches.kinds = []"}, person.config)
    without = person.inside("box", WHICH)
    assert not present(without) and "package first stays out of this run" in without.stderr
    person.write({"config.toml": ""}, person.config)
    assert present(person.inside("box", WHICH)) == ["first"]

    file.write_text(json.dumps({"format": 1, "grants": [{"kind": "open-net", "target": "*", "until": None}]}))
    assert "cannot be read" in person.inside("box", "true").stderr
    assert "open-net" not in {it["kind"] for it in person.log("box", "grant")}


@pytest.mark.slow
def test_what_is_kept_for_the_project_goes_with_its_setting(person, apt):
    box = Box(person)
    box.send("containment request package first")
    assert "first 1.0: the made-up first" in box.host("approve", box.request()["id"], "--always").stderr
    assert box.receive().status == 0 and person.json("grants", "box")[0]["remaining"] is None
    assert "only for a host" in box.host("grant", "open-net", "--always", status=125).stderr
    assert "command echo --always for" in box.host("grant", "command", "echo", "--always", "--yes").stdout
    assert present(person.sh(f"touch work; {WHICH}", "--name", "later")) == ["first"]

    (person.config / "managed.toml").unlink()
    assert not present(person.inside("later", WHICH))


def test_a_grant_that_fails_stops_a_start_only_as_a_flag(person):
    assert "nonesuch" in person.sh("true", "--grant", "package=nonesuch", status=125).stderr
    person.write({"config.toml": 'hatches.grants = ["package=nonesuch", "package=first"]'}, person.config)
    said = person.sh(WHICH)
    assert present(said) == ["first"] and "Started without package nonesuch" in said.stderr


def test_a_grant_is_refused_unless_it_brings_what_was_shown(as_person):
    Box(as_person)
    session = Session.find("box")
    shown = session.preview("package", "first")["contents"]
    with pytest.raises(ContainmentError, match="has changed since it was shown"):
        session.grant("package", "first", None, by="test", contents=shown[1:])
    assert session.grant("package", "first", None, by="test", contents=shown)
