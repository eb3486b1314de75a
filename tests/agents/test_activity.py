"""The real agents' activity, as a script that drives them sees it."""

import dataclasses
import threading

import pytest

from containment.host.agents.catalog import profile_for
from containment.session.terminal_host.signs import SignMatcher
from tests.support.model import Shell
from tests.support.person import eventually
from tests.support.servers import Reply
from tests.support.terminal import ESCAPE, Terminal

ASKING = {"opencode": (), "claude": ("--permission-mode", "default"), "codex": (), "gemini": ()}
WITH_PROMPT = {"opencode": ("--prompt",), "claude": (), "codex": (), "gemini": ("-i",)}
# Words of each agent's own prompts and spinners, in a model's answer.
QUOTE = (
    "Quoted:\n\n```\nDo you want to proceed?\n❯ 1. Yes\ntab to amend · esc to cancel\n△ Permission required\n"
    "┃ select  enter confirm\nesc interrupt\nAction Required\nPress enter to confirm or esc to cancel\n"
    "│ ● 1. Allow once\nThinking... (esc to cancel, 1s)\n```\n\nAll done."
)


@pytest.fixture(params=ASKING)
def agent(request, person, home):
    key = {"codex": "OPENAI_API_KEY", "gemini": "GEMINI_API_KEY"}.get(request.param, "ANTHROPIC_API_KEY")
    person.environment[key] = "made-up-key"
    home(
        {
            ".config/opencode/opencode.json": {"permission": {"bash": "ask"}},
            ".codex/config.toml": 'approval_policy = "on-request"\n',
            ".codex/rules/default.rules": 'prefix_rule(pattern=["touch"], decision="prompt")\n',
        }
    )
    return request.param


def alerts(person):
    return [entry["kind"] for entry in person.log("s", "alert")]


@pytest.mark.slow
def test_a_turn_from_a_text_sent_while_it_loads(person, model, agent):
    model.script(Shell("touch made && sleep 3"), QUOTE)
    person.detach("s", *model.flags, agent, *ASKING[agent])
    person.containment("send", "s", "first task\nits second line")
    assert person.wait("s") == "needs-you", person.peek("s")
    assert "touch made" in person.peek("s")
    assert "first task\\nits second line" in model.heard
    assert "asking a question" in person.containment("send", "s", "No, do not.", status=125).stderr

    person.containment("send", "s", "")
    assert person.wait("s") == "idle", person.peek("s")
    assert "All done." in person.peek("s")
    changes = [entry["activity"] for entry in person.log("s", "activity")]
    assert changes[-4:] == ["working", "needs-you", "working", "idle"]
    assert alerts(person) == ["needs-you", "finished"]


def test_geminis_title_for_a_long_silent_command_is_no_question(as_person):
    signs = SignMatcher(map(dataclasses.astuple, profile_for("gemini").signs))
    title, silent = "✋  Action Required (project)", " ! Shell awaiting input (Tab to focus)\n >   Type your"
    assert signs.match(title, silent) == "working"
    assert signs.match(title, "│ Allow execution of [Shell]?") == "needs-you"


@pytest.mark.slow
def test_a_prompt_on_the_command_line_a_failed_call_and_a_resume(person, model, agent):
    model.script("First answer.")
    person.detach("s", *model.flags, agent, *WITH_PROMPT[agent], "first task")
    assert person.wait("s") == "idle"
    assert "First answer." in person.peek("s")

    answer, error = model.handle, {"error": {"type": "invalid_request_error", "message": "Scripted-failure"}}
    model.handle = lambda request: Reply.json(error, 400) if request.method == "POST" else answer(request)
    person.containment("send", "s", "second task")
    assert person.wait("s") == "idle"
    assert "Scripted-failure" in person.peek("s").replace("\n", "")

    model.handle = answer
    person.containment("stop", "s")
    person.containment("resume", "--detach", "s")
    assert person.wait("s") == "idle"
    assert alerts(person) == ["finished", "finished"]
    model.script("Third answer.")
    person.containment("send", "s", "third task")
    assert person.wait("s") == "idle"
    assert "Third answer." in person.peek("s")


@pytest.mark.slow
def test_typing_is_no_work_and_an_interrupted_turn_is_over(person, model, agent):
    answer, asked, released = model.handle, threading.Event(), threading.Event()

    def hold(request):
        if b"typed-task" in request.body:
            asked.set()
            released.wait()
        return answer(request)

    model.handle = hold
    person.detach("s", *model.flags, agent)
    assert person.wait("s") == "idle"
    with Terminal(person, "attach", "s") as terminal:
        eventually(lambda: person.json("status", "s")["attached"])
        terminal.paste("typed-task")
        terminal.wait_for("typed-task")
        assert person.wait("s") == "idle"
        assert [entry["activity"] for entry in person.log("s", "activity")] == ["working", "idle"]

        while not asked.is_set():  # an agent may drop an Enter that comes soon after a paste
            terminal.type("\r")
            asked.wait(3)
        eventually(lambda: person.json("status", "s")["activity"] == "working")
        person.containment("wait", "s", "--timeout", "3s", status=124)
        terminal.type(ESCAPE)
        if agent == "opencode":
            terminal.wait_for("again to interrupt")
            terminal.type(ESCAPE)
        assert person.wait("s") == "idle"
    released.set()
    assert not alerts(person)
