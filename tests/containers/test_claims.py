"""The files that mark what an engine holds for a process, and what becomes of them when it has gone."""

import fcntl
from types import SimpleNamespace

import pytest

from containment.sandbox.containers import claims


@pytest.fixture
def engine(tmp_path):
    return SimpleNamespace(cache_file=tmp_path / "docker.json", name="docker", address="unix:///missing")


def test_the_claims_of_release_0_1_0_are_read(engine, tmp_path):
    (folder := tmp_path / "docker.claims").mkdir()
    for name, text in {
        "noted": '{"Image": "a"}\n',
        "plain": "null\n",
        "cut": '{"Im',
        "unanswered": "",
    }.items():
        (folder / name).write_text(text)
    claims.clear_groups(engine)  # they are no groups
    assert dict(claims.abandoned(engine)) == {
        "noted": {"Image": "a"},
        "plain": None,
        "cut": None,
        "unanswered": None,
    }
    assert [path.name for path in folder.iterdir()] == ["unanswered"]


def test_a_group_is_cleared_only_once_its_owner_has_gone(engine, monkeypatch):
    removed, lock = [], fcntl.flock
    monkeypatch.setattr(claims, "remove_all", lambda _, prefix: removed.append(prefix))

    def lock_after_another_session_has_cleared(*arguments):
        monkeypatch.setattr(fcntl, "flock", lock)
        claims.clear_groups(engine)
        removed.clear()
        lock(*arguments)

    monkeypatch.setattr(fcntl, "flock", lock_after_another_session_has_cleared)
    claim = claims.GroupClaim(engine, "ours-")
    claims.clear_groups(engine)
    assert removed == []
    claim.release(is_gone=False)
    claims.clear_groups(engine)
    claims.clear_groups(engine)
    assert removed == ["ours-"]
