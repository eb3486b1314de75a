"""Each real agent on one rich HOME, outside and inside: the same reaches the model, and no secret gets in."""

import difflib
import re

import pytest

from tests.agents.accounts import proxy_to
from tests.agents.test_real_agents import asked_for
from tests.differential.differences import BOOKKEEPING, DIFFERENCES, comparable
from tests.differential.home import HANDED_IN, Home
from tests.differential.setups import claude, codex, gemini, opencode
from tests.support.model import Model, Shell
from tests.support.person import AGENTS, Person

pytestmark = pytest.mark.slow

# The prompt is one of the person's own commands, where the agent takes those without a terminal.
COMMANDS = {
    "claude": ("claude", "-p", "/go"),
    "codex": ("codex", "exec", "go"),
    "gemini": ("gemini", "--yolo", "-p", "/go"),
    "opencode": ("opencode", "run", "--command", "go"),
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    person = Person(tmp_path_factory.mktemp("differential"))
    person.environment["PATH"] = f"{AGENTS}:{person.environment['PATH']}"
    home = Home(person)
    for setup in (claude, codex, gemini, opencode):
        setup.add_to(home)
    return home


@pytest.fixture(scope="module", params=COMMANDS)
def agent(request):
    return request.param


@pytest.fixture(scope="module")
def work(agent):
    """A skill's script, and two commands that rules deny."""
    skills = ".claude/skills" if agent == "claude" else ".agents/skills"
    return f"printenv MINE LOCAL; ~/{skills}/linked-skill/run.sh", "expr 1200 + 34", "factor 4321"


@pytest.fixture(scope="module")
def outside(home, agent, work):
    return turn(home, agent, work)


class Pausing(Model):
    """Calls `meanwhile` before its last answer, while the agent and all that it started still run."""

    def __init__(self, folder, meanwhile):
        self._meanwhile = meanwhile
        super().__init__(folder)

    def _next_step(self, body):
        step = super()._next_step(body)
        if step == "All done.":
            self._meanwhile()
        return step


def turn(home, agent, commands, flags=None, meanwhile=lambda: None):
    """The last request of a turn, which holds all of it, as text. With `flags` the turn is inside."""
    with Pausing(home.person.root, meanwhile) as model, proxy_to(model) as proxy:
        model.script(*map(Shell, commands), "All done.")
        if flags:
            command = "run", *flags, *model.flags, "--", *COMMANDS[agent]
            result = home.person.containment(*command, env=model.environment)
            assert not home.planted.found_in(model.heard + result.stdout + result.stderr)
        else:
            route = {
                "HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}",
                "NODE_EXTRA_CA_CERTS": str(model.authority.path),
            }
            result = home.person.call(*COMMANDS[agent], env=model.environment | route)
        print(result.stderr)
        assert "All done." in result.stdout
        paths = r"/messages|/responses|:streamGenerateContent"
        turns = [each for each in model.requests if re.search(paths, each.path)]
        return "".join(lines(max(turns, key=lambda each: len(each.body)).json()))


def lines(value, key=""):
    if isinstance(value, dict):
        for name in sorted(value.keys() - BOOKKEEPING):
            yield from lines(value[name], name)
    elif isinstance(value, list):
        for item in value:
            yield from lines(item, key)
    else:
        yield f"{key}: {value}\n"


def test_every_feature_reaches_the_model_outside(home, agent, outside):
    assert home.markers[agent] <= set(re.findall(r"has-[a-z-]+", outside))
    assert "1234" not in outside.split()
    assert home.planted.found_in(outside)


def test_the_same_reaches_the_model_inside(home, agent, work, outside):
    inside = turn(home, agent, work, ("--name", agent))

    def differing(allowed):
        texts = (comparable(text, allowed, home) for text in (outside, inside))
        return "\n".join(difflib.unified_diff(*texts, "outside", "inside", n=1, lineterm=""))

    listed = [each for each in DIFFERENCES if agent in each.agents]
    if unlisted := differing(listed):
        pytest.fail(unlisted, pytrace=False)
    gone = [each.reason for each in listed if not differing([other for other in listed if other != each])]
    assert not gone
    assert not asked_for(home.person.log(agent))


def test_no_secret_can_be_read_inside_unless_it_is_handed_in(home, agent, outside):
    """The turn outside comes first, and leaves its secrets in the agent's history."""
    name, found = f"search-{agent}", []
    variable = f"HANDED={home.planted.secrets['a variable that is handed in']}"
    flags = "--name", name, "--mount", home.path / "handed.txt", "--env", variable

    def search():
        found.append(home.person.containment("exec", name, "--", "sh", "-c", home.planted.search).stdout)

    turn(home, agent, ["env > /tmp/environment"], flags, search)
    assert home.planted.found_in(found[0]) == HANDED_IN, found[0]
    assert not home.planted.found_in(str(home.person.log(name))) - HANDED_IN
