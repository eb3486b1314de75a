"""Where keys are found, and where each may go."""

import os
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from containment.errors import ContainmentError
from containment.policy.hatches import Kind
from containment.policy.hosts import HostPattern
from containment.policy.policy import CredentialSetting

KEY = "realsecret-key"


def hosts(credential):
    return set(map(str, credential.hosts))


@pytest.mark.parametrize(
    ("agent", "variable", "host"),
    [
        ("opencode", "ANTHROPIC_API_KEY", "api.anthropic.com"),
        ("opencode", "OPENROUTER_API_KEY", "openrouter.ai"),
        ("opencode", "OPENCODE_API_KEY", "opencode.ai"),
        ("claude", "CLAUDE_CODE_OAUTH_TOKEN", "api.anthropic.com"),
        ("codex", "OPENAI_API_KEY", "api.openai.com"),
        ("gemini", "GEMINI_API_KEY", "generativelanguage.googleapis.com"),
        ("sh", "OPENAI_API_KEY", "api.openai.com"),
    ],
)
def test_a_key_in_the_environment_is_brokered_for_its_host(surveyed, agent, variable, host):
    found = surveyed(agent, env={variable: KEY})
    credential = found.brokered(found.environment[variable])
    assert (credential.secret(), hosts(credential)) == (KEY, {f"{host}:443"})
    assert f"{host}:443" in found.allowed
    assert KEY not in found.visible
    assert "No key" not in found.notices


def test_an_agent_gets_only_the_providers_that_it_can_use(surveyed):
    found = surveyed("claude", env={"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY})
    assert [each.name for each in found.provisions.credentials] == ["anthropic"]
    assert "api.openai.com:443" not in found.allowed


def test_with_no_key_only_an_agent_is_remarked_on_and_its_login_host_can_be_asked_for(surveyed):
    def quiet(found):
        return {rule.pattern.host for rule in found.provisions.rules if rule.quiet}

    assert "No key" not in surveyed("sh").notices
    assert "No key or login was found for codex" in surveyed("codex").notices
    assert "chatgpt.com" not in quiet(surveyed("codex"))
    assert "chatgpt.com" in quiet(surveyed("codex", env={"OPENAI_API_KEY": KEY}))


def test_offline_has_no_keys_hosts_or_ports(surveyed):
    env = {"ANTHROPIC_API_KEY": KEY, "GH_TOKEN": KEY, "OPENAI_BASE_URL": "http://localhost:8080/v1"}
    found = surveyed("sh", env=env, offline=True)
    assert not (found.provisions.credentials or found.allowed or found.provisions.grants)
    assert "ANTHROPIC_API_KEY" not in found.environment


def test_a_base_url_takes_the_key_away_from_the_usual_host(surveyed):
    url = "https://Models.example.test:8443/team/"
    found = surveyed("claude", env={"ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_BASE_URL": url})
    credential = found.brokered(found.environment["ANTHROPIC_AUTH_TOKEN"])
    assert hosts(credential) == {"models.example.test:8443"}
    assert credential.allows_path("/team/v1/messages", "POST")
    assert not credential.allows_path("/v1/messages", "POST")
    assert not credential.plain_http
    assert "api.anthropic.com:443" not in found.allowed
    assert found.environment["ANTHROPIC_BASE_URL"] == url


@pytest.mark.parametrize(
    "url",
    [f"https://me:{KEY}@a.test", f"https://a.test/?key={KEY}", "ftp://a.test:21", "a.test", "http://a:99999"],
)
def test_a_bad_base_url_sends_the_key_nowhere(surveyed, url):
    found = surveyed("claude", env={"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url})
    assert not found.provisions.credentials
    assert "ANTHROPIC_BASE_URL is not" in found.notices
    assert KEY not in found.visible


def test_a_key_that_is_handed_in_is_not_brokered(surveyed, home):
    home({".claude/.credentials.json": {"claudeAiOauth": {"accessToken": KEY}}})
    found = surveyed("claude", env={"ANTHROPIC_API_KEY": KEY}, environment={"ANTHROPIC_API_KEY": KEY})
    assert not found.provisions.credentials
    assert "api.anthropic.com:443" in found.allowed


def test_a_key_that_the_person_declined_stays_unused(surveyed, home):
    home({".claude.json": {"customApiKeyResponses": {"rejected": [KEY[-20:]]}}})
    assert "ANTHROPIC_API_KEY" not in surveyed("claude", env={"ANTHROPIC_API_KEY": KEY}).environment
    found = surveyed("claude", env={"ANTHROPIC_API_KEY": "another"})
    approved = found.json(".claude.json")["customApiKeyResponses"]["approved"]
    assert approved == [found.environment["ANTHROPIC_API_KEY"][-20:]]


def test_keys_in_a_login_file_go_to_their_own_providers(surveyed, home):
    keys = {name: {"type": "api", "key": f"{KEY}-{name}"} for name in ("openrouter", "mine", "stranger")}
    copilot = {"type": "oauth", "refresh": f"{KEY}-copilot", "access": f"{KEY}-copilot", "expires": 0}
    settings = {"provider": {"mine": {"options": {"baseURL": "https://models.example.test/v1"}}}}
    home({".local/share/opencode/auth.json": keys | {"github-copilot": copilot}})
    home({".config/opencode/opencode.json": settings})
    found = surveyed("opencode")
    inside = found.json(".local/share/opencode/auth.json")
    brokered = {name: found.brokered(str(entry)) for name, entry in inside.items()}
    assert {name: (each.secret(), *hosts(each)) for name, each in brokered.items()} == {
        "openrouter": (f"{KEY}-openrouter", "openrouter.ai:443"),
        "mine": (f"{KEY}-mine", "models.example.test:443"),
        "github-copilot": (f"{KEY}-copilot", "api.githubcopilot.com:443"),
    }
    assert "[credentials.stranger]" in found.notices
    assert KEY not in found.visible
    found = surveyed("opencode", credentials=(CredentialSetting("stranger", hosts=(HostPattern("s.test"),)),))
    named = found.brokered(str(found.json(".local/share/opencode/auth.json")["stranger"]))
    assert (named.secret(), hosts(named)) == (f"{KEY}-stranger", {"s.test"})


def test_a_key_command_runs_once_and_only_when_the_key_is_needed(surveyed, home, person):
    home({"vault": f"#!/bin/sh\necho ran >> runs\necho {KEY}\necho 'login: me'\n"})
    setting = CredentialSetting("anthropic", command=(str(person.home / "vault"),))
    found = surveyed("claude", credentials=(setting,))
    assert not (person.home / "runs").exists()
    secret = found.brokered(found.environment["ANTHROPIC_API_KEY"]).secret
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: secret(), range(8))) == {KEY}
    assert (person.home / "runs").read_text() == "ran\n"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("sh", "-c", f"echo {KEY}; echo {KEY} >&2; exit 3"), "failed with status 3"),
        (("printf", f"{KEY}\\rx"), "no usable key"),
        (("true",), "no usable key"),
        (("no-such-vault", KEY), "did not start"),
    ],
)
def test_a_key_command_that_fails_says_so_without_the_key(surveyed, capfd, command, cause):
    found = surveyed("sh", credentials=(CredentialSetting("anthropic", command=command),))
    with pytest.raises(ContainmentError, match=cause) as caught:
        found.provisions.credentials[0].secret()
    assert KEY not in "".join([*traceback.format_exception(caught.value), *capfd.readouterr()])


def test_the_agents_own_key_helper_runs_on_the_host(surveyed, home):
    home({".claude/settings.json": {"apiKeyHelper": f"echo {KEY}"}})
    found = surveyed("claude")
    assert found.brokered(found.json(".claude/settings.json")["apiKeyHelper"]).secret() == KEY
    assert KEY not in found.visible


def test_github_is_offered_only_where_it_can_be_had_and_granted(surveyed, home, person):
    home({"bin/gh": f"#!/bin/sh\ntouch asked\n[ \"$1 $2\" = 'auth token' ] && echo {KEY}\n"})
    found = surveyed("opencode", env={"PATH": f"{person.home}/bin:{os.environ['PATH']}"})
    credential = found.brokered(found.environment["GH_TOKEN"])
    assert (credential.name, credential.needs_grant) == ("github", True)
    assert not (person.home / "asked").exists()
    assert credential.secret() == KEY
    assert "api.github.com:443" not in found.allowed
    assert "(github)" in found.files[".config/opencode/AGENTS.md"].decode()
    assert not surveyed("opencode", hatches=frozenset({Kind.NET})).provisions.credentials
    assert surveyed("sh", env={"GITHUB_TOKEN": "other"}).provisions.credentials[0].secret() == "other"


@pytest.mark.parametrize("grant", [False, True])
def test_a_named_credential(surveyed, grant):
    host = HostPattern.parse("tracker.test:443")
    setting = CredentialSetting("tracker", env="TRACKER", hosts=(host,), header="x-token", grant=grant)
    found = surveyed("sh", env={"TRACKER": KEY}, credentials=(setting,))
    credential = found.brokered(found.environment["TRACKER"])
    assert (credential.secret(), credential.headers, credential.needs_grant) == (KEY, ("x-token",), grant)
    assert ("tracker.test:443" in found.allowed) != grant
    assert "tracker.test:443" not in surveyed("sh", credentials=(setting,), downloads=False).allowed


def test_a_named_credential_needs_hosts_and_a_value(surveyed):
    with pytest.raises(ContainmentError, match="names no hosts"):
        surveyed("sh", credentials=(CredentialSetting("tracker", env="TRACKER"),))
    assert (
        "UNSET is not set" in surveyed("sh", credentials=(CredentialSetting("openai", env="UNSET"),)).notices
    )


def test_signed_cloud_requests_point_to_env(surveyed):
    found = surveyed("claude", env={"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_SECRET_ACCESS_KEY": KEY})
    assert "--env" in found.notices
    assert KEY not in found.visible
    assert "signed" not in surveyed("claude", environment={"AWS_SECRET_ACCESS_KEY": KEY}).notices
