"""A fork may do no more than its original, and the host changes nothing of the agent's to make one."""

import os
import stat

import pytest

from containment.session.handle import Session
from containment.session.overlays import copy_deletions
from containment.workspace.store import Store
from tests.session.test_spend import REFUSED, call, provider  # noqa: F401
from tests.support.box import Box


@pytest.mark.slow
def test_a_budget_that_a_grant_raised_is_not_inherited(person, provider):  # noqa: F811
    box = Box(person, "--budget", "0.1usd", name="one")
    assert REFUSED in box.ok(f"touch work; {call()}; {call()}")
    box.host("approve", box.request()["id"], "--budget", "9usd")
    box.finish()
    assert REFUSED not in person.inside("one", call()).stdout
    assert "budget is 0.1usd" in person.containment("fork", "one").stderr
    assert person.inside("one-2", f"{call()}; {call()}").stdout.count(REFUSED) == 1

    person.containment("resume", "one", "--budget", "5usd")  # an option, which a fork does get
    assert "budget" not in person.containment("fork", "one").stderr


def test_a_blocked_host_stays_blocked(as_person):
    Box(as_person, "--allow", "*.example.test", name="one").ok("touch work")
    Session("one").block("bad.example.test", by="test")
    assert "stays blocked in the fork: bad.example.test" in as_person.containment("fork", "one").stderr
    as_person.inside("one-2", "true")
    (plan,) = as_person.log("one-2", "plan")
    assert any(rule.startswith("deny bad.example.test") for rule in plan["rules"]), plan["rules"]


def test_the_grants_that_a_fork_lacks_are_named(person):
    box = Box(person, "--grant", "net=always.test", name="one")
    assert "Not granted" not in person.containment("fork", "one").stderr
    box.host("grant", "net", "docs.test:443")
    assert "Not granted in the fork: net docs.test:443. " in person.containment("fork", "one").stderr


def test_no_host_command_reaches_into_what_an_earlier_agent_of_the_family_could_write(person):
    person.write({"granted/script": ""}, person.home)
    person.sh("touch work", "--name", "one", "--no-ask", "--grant", f"path={person.home}/granted:rw")
    person.containment("fork", "one")
    person.containment("fork", "one-2")
    ask = f"containment request command sh {person.home}/granted/script"
    said = person.inside("one-3", ask, status=None).stderr
    assert "which the agent can write" in said


@pytest.mark.slow
def test_the_originals_branch_is_not_the_forks_to_go_on_with(person):
    person.sh("touch work", "--name", "one")
    person.containment("merge", "one", "--branch", "first")
    person.containment("fork", "one")
    for name, branches in {"one": ["first"], "one-2": []}.items():
        with Store(person.state / "sessions" / name / "workspace").review() as review:
            assert [merge.branch for merge in review.decisions.own_merges] == branches
    person.git("merge", "-q", "first")
    assert not person.containment("diff", "one-2").stdout


def test_deletions_are_copied_with_no_chmod_in_the_original(tmp_path):
    for side in ("source", "target"):
        (tmp_path / side / "shut").mkdir(parents=True)
    os.mknod(tmp_path / "source/gone", stat.S_IFCHR)
    (shut := tmp_path / "source/shut").chmod(0)
    before = shut.stat().st_ctime_ns
    copy_deletions(tmp_path / "source", tmp_path / "target")
    assert (tmp_path / "target/gone").is_char_device() and shut.stat().st_ctime_ns == before
