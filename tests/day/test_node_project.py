"""A day on a Node project, by the TUI's keys: three grants, a spent budget, a fork and the better merge."""

import json

import pytest

from tests.services.projects import compose, web
from tests.support.engines import give_engine
from tests.support.model import Model, Shell
from tests.support.person import AGENTS, eventually
from tests.support.repositories import AptRepository, program
from tests.support.servers import HttpServer, Reply
from tests.support.services import give_python, left_in
from tests.support.terminal import DOWN, ENTER, ESCAPE, HOME, YES, Terminal

CLAUDE = "claude", "--permission-mode", "default", "--allowedTools", "Bash"
PROJECT = {
    ".gitignore": "node_modules\n",
    ".npmrc": "update-notifier=false\n",
    "package.json": json.dumps({"scripts": {"test": "node test.js"}, "dependencies": {"add": "1"}}),
    "node_modules/add/index.js": "module.exports = (a, b) => a + b\n",
    "total.js": "module.exports = list => 0\n",
    "test.js": "require('assert').equal(require('./total')([1, 2, 3]), 6); console.log('tests', 'pass')\n",
}
WRONG, RIGHT = "list.length", 'list.reduce(require("add"), 0)'


def attempt(body):
    return Shell(f"echo 'module.exports = list => {body}' > total.js; npm test")


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_grants_a_budget_and_two_attempts_of_which_the_better_is_merged(person, request):
    def say(name, words, *steps):
        model.script(*steps)
        person.wait(name)
        screen.type(words)
        screen.wait_for(words)
        screen.type(ENTER)

    def open_request(*shown):
        screen.wait_for("1 waiting", *shown)
        screen.command("a" + HOME)
        screen.wait_for("x deny")

    def grant_after_reading(asked, line):
        open_request(asked)
        screen.type("9")
        screen.wait_for("Are you sure?", line)
        screen.type(DOWN * 20 + "y")

    give_engine(person, request, "docker")
    person.commit(PROJECT | {"compose.yaml": compose(db=web(give_python(person.engine), "the store", 5433))})
    with (
        Model(person.root) as model,
        AptRepository(person.root / "apt") as apt,
        HttpServer(lambda _: Reply(b"Add them up.\n")) as spec,
    ):
        apt.add("banner", {"usr/bin/banner": program("a big banner")})
        apt.give(person)
        person.environment |= model.environment | {"ANTHROPIC_API_KEY": "made-up-key"}
        person.environment["PATH"] = f"{AGENTS}:{person.environment['PATH']}"
        flags = "--name", "day", "--budget", "1000tokens", "--resolve", spec.pin("spec.test"), *model.flags
        with Terminal(person, *flags, *CLAUDE, size=(160, 44)) as screen:
            screen.wait_for("Claude Code")
            say(
                "day",
                "Get ready",
                Shell("curl -sS http://spec.test/"),
                Shell("containment request package banner && banner"),
                Shell("curl -sS http://db:8000; containment request service db && curl -sS localhost:5433"),
                "All is ready.",
            )
            open_request("? net spec.test:80")
            screen.type("3")
            screen.wait_for("? package banner", "From: containment request package")
            grant_after_reading("? package banner", "the made-up banner")
            open_request("? net db:8000", "starts no Compose")
            screen.type("x")
            grant_after_reading("? service db", "localhost:5433")
            screen.wait_for("All is ready.")
            for said in ("Add them up.", "a big banner", "ask for: service db", "I am the store"):
                assert said in model.heard

            model.counts_tokens = True  # so the next call spends the budget
            say("day", "Run the tests", Shell("npm test"))
            open_request("? budget", "budget limit hit")
            screen.type("b")
            screen.wait_for("Raise the budget to what?")
            model.counts_tokens = False
            screen.type("5Mtokens" + ENTER)
            screen.wait_for("The budget is now 5Mtokens", "Tell the agent to go on.")
            assert "limit hit" not in screen.screen and "notice" not in screen.lines[-1]
            say("day", "Go on", "One test fails.")
            screen.wait_for("One test fails.")
            assert "AssertionError" in model.heard

            person.wait("day")
            screen.command("+")
            screen.wait_for("Fork day?")
            screen.type("By reduce" + ENTER)
            screen.wait_for("day-2 is a fork of day", "Not granted in the fork", "service db")
            screen.wait_for("day-2   By reduce", "One test fails.")
            say("day-2", "Use reduce", attempt(RIGHT), "It is green.")
            screen.wait_for("It is green.")
            assert "tests pass" in model.results[-1]
            screen.command("(")
            screen.wait_for("day   Get ready", "One test fails.")
            say("day", "Count them", attempt(WRONG), "It is still red.")
            screen.wait_for("It is still red.")

            screen.command(")")
            screen.wait_for("day-2   By reduce", "It is green.")
            screen.command("d")
            screen.wait_for("Review day-2", "C compare")
            screen.type("C")
            screen.wait_for("Both changed (1)", WRONG, RIGHT)
            screen.type("q")
            screen.wait_for("Review day-2")
            screen.type("m")
            screen.wait_for("Ctrl+Y merge")
            screen.type(YES)
            screen.wait_for("Discard day?")
            screen.type(YES)
            screen.wait_for("Discarded day.")
            screen.type(ESCAPE)
        person.containment("stop", "day-2")

    assert person.states()["day"] == "discarded"
    assert "tests pass" in person.call("npm", "test").stdout and not person.git("status", "--porcelain")
    eventually(lambda: not left_in(person.engine))
