"""The real agents give a session its title, and stop at a spent budget without trying again."""

import contextlib

import pytest

from tests.agents.accounts import Account
from tests.agents.test_real_agents import HEADLESS, KEYS
from tests.support.model import Shell
from tests.support.person import PROJECT
from tests.support.terminal import Terminal

PROMPT = "Tidy the parser"


def run(person, model, agent, *flags, **options):
    command = ("--", agent, *HEADLESS[agent], PROMPT)
    return person.containment("run", "--name", "s", *model.flags, *flags, *command, **options)


def refusals(person):
    return [entry for entry in person.log("s", "http") if entry["reason"] == "budget"]


@pytest.mark.slow_variants("claude")
@pytest.mark.parametrize("agent", HEADLESS)
def test_the_title_and_a_spent_budget(person, model, agent):
    person.environment[KEYS[agent]] = "made-up-key"
    model.script(Shell("true"), "All done.")
    result = run(person, model, agent, "--budget", "2tokens", status=None)
    assert "so the model was not called" in result.stdout + result.stderr and "All done." not in result.stdout
    assert len(refusals(person)) in (1, 2)  # its call for a title may be refused too
    status = person.json("status", "s")
    assert status["title"] == PROMPT
    assert 0 < status["spend"]["input_tokens"] <= len(model.calls) and status["spend"]["usd"] > 0


@pytest.mark.parametrize("agent", HEADLESS)
@pytest.mark.slow
def test_on_its_screen_it_shows_the_refusal_and_goes_on_after_a_raise(person, model, agent):
    person.environment[KEYS[agent]] = "made-up-key"
    model.script("First done.", "Second done.")
    run(person, model, agent)
    with Terminal(person, "resume", "s", "--budget", "1tokens", size=(200, 50)) as terminal:
        terminal.wait_for("First done.")

        def say(words, answer):
            terminal.paste(words)
            terminal.wait_for(words)
            for _ in range(60):  # Gemini takes an Enter right after a paste for a line break
                terminal.type("\r")
                with contextlib.suppress(AssertionError):
                    return terminal.wait_for(answer, timeout=1)
            return terminal.wait_for(answer)

        say("and the lexer", "This session's budget is spent")
        (request,) = person.json("requests", "s")
        person.containment("approve", "s", request["id"], "--budget", "1Mtokens")
        say("carry on", "Second done.")


@pytest.mark.parametrize("agent", HEADLESS)
@pytest.mark.slow
def test_a_login_shows_tokens_and_no_dollars(person, model, agent):
    Account(model, person, agent)
    run(person, model, agent)
    status = person.json("status", "s")
    assert (status["title"], status["spend"]["usd"]) == (PROMPT, None)
    assert (
        status["spend"]["output_tokens"] and status["spend"]["subscription_calls"] == status["spend"]["calls"]
    )


def test_codex_on_a_websocket(person, model):
    profile = (PROJECT / "containment/policy/profiles/agents/codex.toml").read_text()
    person.write({"profiles/codex.toml": profile.replace("websockets = false", "")}, person.config)
    person.environment["OPENAI_API_KEY"] = "made-up-key"
    model.takes_websockets = True
    model.script(Shell("true"), Shell("true"), "All done.")
    result = run(person, model, "codex", "--budget", "4tokens", status=1)
    assert "so the model was not called" in result.stderr and len(refusals(person)) == 1
    assert {request.method for request in model.requests} == {"GET"}
    status = person.json("status", "s")
    assert (status["title"], status["spend"]["output_tokens"]) == (PROMPT, 2)
