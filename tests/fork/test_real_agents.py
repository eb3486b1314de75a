"""Each real agent goes on with its conversation in a fork."""

import pytest

from tests.agents.accounts import MARK
from tests.agents.conftest import model  # noqa: F401
from tests.agents.test_real_agents import HEADLESS, KEYS, turn
from tests.support.person import eventually


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent", [pytest.param(it, marks=[pytest.mark.slow] * (it != "claude")) for it in HEADLESS]
)
def test_the_conversation_goes_on_in_a_fork_of_a_running_agent(person, model, agent):  # noqa: F811
    person.environment[KEYS[agent]] = f"{MARK}-key"
    model.script("All done.")
    person.detach("s", *model.flags, agent)
    person.wait("s")
    person.containment("send", "s", "first task")
    eventually(lambda: "All done." in person.peek("s"))
    assert person.wait("s") == "idle"
    person.containment("fork", "s")
    person.containment("discard", "s", "--now", "--yes")
    assert "first task" in person.containment("checkpoints", "s-2").stdout  # its turn

    model.requests.clear()
    model.script("Another way.")
    person.containment("resume", "s-2", "--detach")
    eventually(lambda: "All done." in person.peek("s-2"))
    person.containment("send", "s-2", "second task")
    eventually(lambda: "Another way." in person.peek("s-2"))
    assert "first task" in model.heard and "second task" in model.heard


@pytest.mark.slow
def test_on_landlock_the_conversation_is_found_at_the_forks_own_path(person, model):  # noqa: F811
    person.environment[KEYS["codex"]] = f"{MARK}-key"
    person.write({"config.toml": 'backend = "landlock"\n'}, person.config)
    turn(person, model, "codex")
    person.containment("fork", "s")
    person.containment("discard", "s", "--now", "--yes")
    model.requests.clear()
    model.script("Another way.")
    person.containment("exec", "s-2", "--", "codex", "exec", "resume", "--last", "second task")
    assert "first task" in model.heard
