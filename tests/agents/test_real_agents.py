"""The real agents, in real sandboxes, against the scripted model server."""

import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.agents.accounts import MARK, Account, proxy_to
from tests.support.model import Shell, key_of
from tests.support.person import AGENTS, eventually
from tests.support.terminal import Terminal

HEADLESS = {
    "opencode": ("run",),
    "claude": ("--allowedTools", "Bash", "-p"),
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


def asked_for(log):
    return [entry for entry in log if entry["event"] == "request" or entry.get("reason") == "unlisted"]


def turn(person, model, agent, name="s"):
    """One turn with a tool, in which nothing is asked for and no secret is found."""
    model.script(WORK, "All done.")
    result = person.containment(
        "run", "--name", name, *model.flags, "--", agent, *HEADLESS[agent], "first task"
    )
    assert "All done." in result.stdout
    assert "found=0" in model.results[-1]
    log = person.log(name)
    assert not asked_for(log)
    assert MARK not in str(log) + result.stdout + result.stderr + model.heard
    return result


@pytest.mark.slow
@pytest.mark.parametrize("agent", HEADLESS)
def test_a_turn_with_a_key_and_then_resume(person, model, home, agent):
    person.environment[KEYS[agent]] = f"{MARK}-key"
    home({INSTRUCTIONS[agent]: "Always indent with tabs."})
    turn(person, model, agent)
    assert model.keys == {f"{MARK}-key"}
    assert "Always indent with tabs." in model.heard
    assert "containment request KIND TARGET" in model.heard
    assert "+found=0" in person.containment("diff", "s").stdout

    # Its own screen opens on the conversation, with no question first and no turn of its own.
    with Terminal(person, "resume", "s") as terminal:
        terminal.wait_for("first task", "All done.")
    assert not asked_for(person.log("s"))


@pytest.mark.slow
def test_the_agents_own_habit_resumes_the_last_session(person, model):
    person.environment["ANTHROPIC_API_KEY"] = f"{MARK}-key"
    turn(person, model, "claude")
    model.requests.clear()
    model.script(Shell("cat note.txt | tr = :"), "Still here.")
    person.containment("run", *model.flags, "--", "claude", "-c", *HEADLESS["claude"], "second task")
    assert "first task" in model.heard
    assert "found:0" in model.results[-1]
    assert [session["name"] for session in person.json("ls")] == ["s"]


@pytest.mark.parametrize(
    ("provider", "host", "entry"),
    [
        (
            "github-copilot",
            "api.githubcopilot.com",
            {"type": "oauth", "refresh": MARK, "access": MARK, "expires": 0},
        ),
        ("openrouter", "openrouter.ai", {"type": "api", "key": MARK}),
        ("opencode", "opencode.ai", {"type": "api", "key": MARK}),
    ],
)
@pytest.mark.slow
def test_opencode_with_another_provider(person, model, home, provider, host, entry):
    home({".local/share/opencode/auth.json": {provider: entry}})
    turn(person, model, "opencode")
    assert {(request.headers["host"], key_of(request)) for request in model.requests} == {(host, MARK)}


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("agent", "bin", "modules"),
    [
        ("codex", ".nvm/versions/node/v20.0.0/bin", ".nvm/versions/node/v20.0.0/lib/node_modules"),
        ("opencode", ".bun/bin", ".bun/install/global/node_modules"),
    ],
)
def test_an_agent_under_home_starts_without_the_secrets_beside_it(person, home, agent, bin, modules):
    secrets = [".npmrc", ".nvm/.npmrc", ".bun/.env", f"{bin}/token.txt", f"{bin}/../etc/npmrc"]
    home({os.path.normpath(name): MARK for name in secrets})
    script = (AGENTS / agent).resolve().relative_to(AGENTS.parent.resolve())
    shutil.copytree(
        AGENTS.parent / script.parts[0], person.home / modules / script.parts[0], copy_function=link
    )
    (person.home / bin / agent).symlink_to(os.path.relpath(person.home / modules / script, person.home / bin))
    link(os.path.realpath(shutil.which("node")), person.home / bin / "node")
    person.environment["PATH"] = f"{person.home / bin}:{person.environment['PATH']}"
    session = person.containment("run", "--name", "s", "--", agent, "--version")
    assert re.search(r"\d+\.\d+", session.stdout)
    listing = f"command -v node; cd {person.home}; cat {' '.join(secrets)}"
    assert person.containment("exec", "s", "--", "sh", "-c", listing, status=1).stdout.split() == [
        str(person.home / bin / "node")
    ]


def link(source, target):
    """These programs are hundreds of megabytes, so they are copied only where they cannot be linked."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


@pytest.mark.parametrize("agent", HEADLESS)
@pytest.mark.slow
def test_a_turn_with_a_login(person, model, agent):
    account = Account(model, person, agent)
    turn(person, model, agent)
    assert model.keys == {account.access}
    assert (len(account.refreshes), account.logged_in) == (1, True)


@pytest.mark.slow_variants("False-claude")
@pytest.mark.parametrize("agent", HEADLESS)
@pytest.mark.parametrize("login", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_turn_at_hardened_asks_the_provider_to_contact_nobody(person, model, agent, login):
    if login:
        Account(model, person, agent)
    else:
        person.environment[KEYS[agent]] = f"{MARK}-key"
    model.script(Shell("echo https://b.test/$((6 * 7))"), "All done.")
    flags = "--name", "s", "--level", "hardened", *model.flags
    result = person.containment("run", *flags, "--", agent, *HEADLESS[agent], "see https://c.test/")
    assert "All done." in result.stdout and "b.test/42" in model.results[-1]
    assert not person.log("s", "indirect") and "Refused" not in result.stderr


@pytest.mark.slow
def test_codex_offers_its_web_search_only_where_that_is_allowed(person, model):
    def run(name, *flags):
        command = "codex", "exec", "--model", "gpt-5.5", "task"
        result = person.containment("run", "--name", name, *flags, *model.flags, "--", *command)
        assert "Fine." in result.stdout
        reasons = {(entry["what"], entry["reason"]) for entry in person.log(name, "indirect")}
        return reasons, "left out: web_search" in result.stderr

    person.environment["OPENAI_API_KEY"] = f"{MARK}-key"
    assert run("a") == ({("web_search", "not-judged")}, False)
    assert run("b", "--level", "hardened") == (set(), True)
    person.containment("config", "add", "network.provider_tools", "web_search")
    assert run("c", "--level", "hardened") == ({("web_search", "rule")}, False)


def test_the_search_finds_a_key_that_was_handed_in(person):
    assert person.sh(SEARCH, "--env", f"ANTHROPIC_API_KEY={MARK}", status=None).stdout


def test_two_sessions_and_the_hosts_own_agent_all_stay_logged_in(person, model):
    account = Account(model, person, "claude")
    command = ("claude", "-p", "hello")
    arrived, go = threading.Event(), threading.Event()
    account.before_answer = lambda: (arrived.set(), go.wait(5))
    with proxy_to(model) as proxy, ThreadPoolExecutor() as pool:
        on_host = {
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.port}",
            "NODE_EXTRA_CA_CERTS": str(model.authority.path),
        }
        host = pool.submit(person.call, *command, env=on_host)
        assert arrived.wait(60)
        # The host's agent is now half way through its refresh, and the file still holds the spent token.
        sessions = [person.start("run", "--name", name, *model.flags, "--", *command) for name in "ab"]
        for session in sessions:
            session.stdin.close()
        eventually(lambda: all(b'"connection"' in journal(person, name) for name in "ab"))
        go.set()
        assert [session.stdout.read().strip() for session in sessions] == ["Fine.", "Fine."]
        assert host.result().stdout.strip() == "Fine."
    turns = [request for request in model.requests if request.path.startswith("/v1/messages")]
    assert len(turns) >= 3
    assert {key_of(request) for request in turns} == {account.access}
    assert (len(account.refreshes), account.logged_in) == (1, True)


def journal(person, name):
    return person.containment("log", name, "--json", status=None).stdout.encode()


@pytest.mark.slow
def test_with_no_key_the_agent_starts_and_its_host_becomes_a_request(person, model):
    provider = '{"options": {"baseURL": "https://models.example.test"}, "models": {"m": {}}}'
    person.commit({"opencode.json": f'{{"provider": {{"a": {provider}}}}}'})
    session = person.start(
        "run", "--name", "s", "--ask", *model.flags, "--", "opencode", "run", "-m", "a/m", "hi"
    )
    session.stdin.close()
    assert any("No key or login was found for opencode" in line for line in session.stderr)
    assert "models.example.test" in eventually(lambda: person.json("requests"))[0]["target"]
    assert not model.requests
