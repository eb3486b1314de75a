"""The real agents, in real sandboxes, against the scripted model server."""

import threading

import pytest

from tests.agents.accounts import MARK, Account, proxy_to
from tests.support.model import Shell, key_of
from tests.support.person import eventually

HEADLESS = {
    "opencode": ("run",),
    "claude": ("--dangerously-skip-permissions", "-p"),
    "codex": ("exec",),
    "gemini": ("--yolo", "-p"),
}
KEYS = {
    "opencode": "ANTHROPIC_API_KEY",
    "claude": "ANTHROPIC_API_KEY",
    "codex": "OPENAI_API_KEY",
    "gemini": "GEMINI_API_KEY",
}
INSTRUCTIONS = {
    "opencode": ".config/opencode/AGENTS.md",
    "claude": ".claude/CLAUDE.md",
    "codex": ".codex/AGENTS.md",
    "gemini": ".gemini/GEMINI.md",
}
# The brackets keep the search from finding its own command line.
SEARCH = f"grep -rlas '[{MARK[0]}]{MARK[1:]}' ~ /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
WORK = Shell(f"echo found=$({SEARCH} | wc -l) > note.txt; cat note.txt")


def turn(person, model, agent, name="s"):
    """One turn with a tool, in which nothing is asked for and no secret is found."""
    model.script(WORK, "All done.")
    result = person.containment("run", "--name", name, *model.flags, "--", agent, *HEADLESS[agent], "first task")
    assert "All done." in result.stdout
    assert "found=0" in model.results[-1]
    log = person.log(name)
    refused = [entry for entry in log if entry["event"] == "request" or entry.get("reason") == "unlisted"]
    assert not refused
    assert MARK not in str(log) + result.stdout + result.stderr + model.heard
    return result


@pytest.mark.parametrize("agent", HEADLESS)
def test_a_turn_with_a_key(person, model, home, agent):
    person.environment[KEYS[agent]] = f"{MARK}-key"
    home({INSTRUCTIONS[agent]: "Always indent with tabs."})
    turn(person, model, agent)
    assert model.keys == {f"{MARK}-key"}
    assert "Always indent with tabs." in model.heard
    assert "containment request KIND TARGET" in model.heard
    assert "+found=0" in person.containment("diff", "s").stdout


@pytest.mark.parametrize("agent", HEADLESS)
def test_a_turn_with_a_login(person, model, home, agent):
    home({".codex/config.toml": "features.enable_request_compression = false\n"})
    account = Account(model, person, agent)
    turn(person, model, agent)
    assert model.keys == {account.access}
    assert (len(account.refreshes), account.logged_in) == (1, True)


def test_the_search_finds_a_key_that_was_handed_in(person):
    assert person.sh(SEARCH, "--env", f"ANTHROPIC_API_KEY={MARK}", status=None).stdout


def test_two_sessions_and_the_hosts_own_agent_all_stay_logged_in(person, model):
    account = Account(model, person, "claude")
    command = ("claude", "-p", "hello")
    arrived, go = threading.Event(), threading.Event()
    account.before_answer = lambda: (arrived.set(), go.wait(15))
    with proxy_to(model) as proxy:
        on_host = {"HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}", "NODE_EXTRA_CA_CERTS": str(model.authority.path)}
        host = threading.Thread(target=person.call, args=command, kwargs={"env": on_host})
        host.start()
        assert arrived.wait(60)
        # The host's agent is now half way through its refresh, and the file still holds the spent token.
        sessions = [person.start("run", "--name", name, *model.flags, "--", *command) for name in "ab"]
        for session in sessions:
            session.stdin.close()
        eventually(lambda: all(b'"connection"' in journal(person, name) for name in "ab"))
        go.set()
        assert [session.stdout.read().strip() for session in sessions] == ["Fine.", "Fine."]
        host.join()
    turns = [request for request in model.requests if request.path.startswith("/v1/messages")]
    assert len(turns) >= 3
    assert {key_of(request) for request in turns} == {account.access}
    assert (len(account.refreshes), account.logged_in) == (1, True)


def journal(person, name):
    return person.containment("log", name, "--json", status=None).stdout.encode()


def test_with_no_key_the_agent_starts_and_its_host_becomes_a_request(person, model):
    session = person.start("run", "--name", "s", "--ask", *model.flags, "--", "opencode", "run", "hello")
    session.stdin.close()
    assert "No key or login was found for opencode" in session.stderr.readline()
    assert "opencode.ai" in eventually(lambda: person.json("requests"))[0]["target"]
    assert not model.requests
