"""opencode's providers come from its own catalogue, and its logins are brokered or named."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from containment.host.agents.choices import opencode_catalogue
from containment.host.agents.choices.opencode_catalogue import built_in_catalogue
from containment.policy.hosts import HostPattern
from containment.policy.plan import Access, Mount
from containment.policy.policy import CredentialSetting
from containment.policy.rules import Pin
from tests.agents.accounts import MARK, hosts_of, left_out, stop_of
from tests.support.model import key_of
from tests.support.person import AGENTS
from tests.support.servers import Reply

LOGINS, SETTINGS = ".local/share/opencode/auth.json", ".config/opencode/opencode.json"
FETCHED, RECENT = ".cache/opencode/models.json", ".local/state/opencode/model.json"
KEY = {"type": "api", "key": MARK}
OAUTH = {"type": "oauth", "access": f"{MARK}-old", "refresh": f"{MARK}-refresh", "expires": 0}


def catalogue(url="https://models.example.test/v1", **more):
    model = {"id": "m", "name": "M", "limit": {"context": 9000, "output": 900}, "release_date": "2026-01-01"}
    provider = {"id": "newco", "name": "New", "env": ["NEWCO_KEY"], "npm": "@ai-sdk/anthropic", "api": url}
    return {"newco": provider | {"models": {"m": model}} | more}


def run(person, model, host, *arguments, name="s"):
    flags = "--name", name, *model.flags, "--resolve", model.pin(host)
    result = person.containment("run", *flags, "--", "opencode", *arguments)
    assert MARK not in result.stdout + result.stderr + str(person.log(name))
    return result


def sent(model):
    return {(it.headers["host"], key_of(it)) for it in model.requests if it.path not in model.routes}


def test_every_provider_with_a_key_is_brokered_or_named(surveyed, home):
    names = list(built_in_catalogue())
    assert len(names) > 200
    home({LOGINS: {name: {"type": "api", "key": f"{MARK}-{name}"} for name in names}})
    found = surveyed("opencode")
    inside = found.json(LOGINS)
    assert MARK not in found.visible
    brokered = {each.name for each in found.provisions.credentials}
    assert all(name in left_out(found) for name in set(names) - brokered)
    assert len(brokered) > len(names) - 20
    for each in found.provisions.credentials:
        assert (each.secret(), each.placeholder) == (f"{MARK}-{each.name}", inside[each.name]["key"])
        assert {path.split()[0] for path in each.paths} <= {"GET", "POST"}
        assert not [path for path in each.paths if "files" in path or path.endswith(("T /*", "v1/*"))]


@pytest.mark.parametrize(
    ("chosen", "host", "header", "stored"),
    [
        ("cerebras/gpt-oss-120b", "api.cerebras.ai", "authorization", False),
        ("minimax/MiniMax-M3", "api.minimax.io", "x-api-key", True),
    ],
)
@pytest.mark.slow
def test_a_turn_with_a_provider_from_the_catalogue(person, model, home, chosen, host, header, stored):
    home({LOGINS: {"minimax": KEY}} if stored else {})
    person.environment["CEREBRAS_API_KEY"] = MARK
    assert "Fine." in run(person, model, host, "run", "-m", chosen, "hi").stdout
    assert sent(model) == {(host, MARK)}
    assert MARK in model.calls[0].headers[header]


@pytest.mark.parametrize("name", ["minimax", "stranger"])
def test_hosts_of_ones_own_keep_the_providers_header(surveyed, home, name):
    home({LOGINS: {name: KEY}})
    found = surveyed("opencode", credentials=(CredentialSetting(name, hosts=(HostPattern("a.test"),)),))
    (credential,) = found.provisions.credentials
    assert hosts_of(found) == {"a.test"} and "x-api-key" in credential.headers
    assert credential.allows_path("/anthropic/v1/messages", "POST") and not credential.allows_path(
        "/v1/files"
    )


def test_a_key_command_for_a_catalogued_provider_does_not_trouble_other_agents(surveyed):
    own = (CredentialSetting("cerebras", command=("echo", MARK)),)
    found = surveyed("opencode", credentials=own)
    assert found.brokered(found.environment["CEREBRAS_API_KEY"]).secret() == MARK
    assert not surveyed("claude", credentials=own).provisions.credentials


@pytest.mark.parametrize(
    ("env", "account", "url"),
    [
        ({"AZURE_API_KEY": MARK, "AZURE_RESOURCE_NAME": "r"}, {}, "r.openai.azure.com/openai/v1/responses"),
        ({}, {"azure": KEY | {"metadata": {"resourceName": "r"}}}, "r.openai.azure.com/openai/v1/responses"),
        (
            {"AWS_BEARER_TOKEN_BEDROCK": MARK, "AWS_REGION": "eu-west-1", "AWS_SECRET_ACCESS_KEY": MARK},
            {},
            "bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse-stream",
        ),
        (
            {"CLOUDFLARE_API_KEY": MARK, "CLOUDFLARE_ACCOUNT_ID": "0123456789abcdef0123456789abcdef"},
            {},
            "api.cloudflare.com/client/v4/accounts/0123456789abcdef0123456789abcdef/ai/v1/chat/completions",
        ),
        (
            {"NEON_AI_GATEWAY_TOKEN": MARK, "NEON_AI_GATEWAY_BASE_URL": "https://n.test/a"},
            {},
            "n.test/a/v1/chat/completions",
        ),
    ],
)
def test_variables_in_a_url_are_filled_in_and_come_along(surveyed, home, env, account, url):
    home({LOGINS: account})
    found = surveyed("opencode", env=env)
    host, _, path = url.partition("/")
    (credential,) = (each for each in found.provisions.credentials if each.hosts[0].host == host)
    assert credential.allows_path(f"/{path}", "POST")
    assert not credential.allows_path("/client/v4/zones") and not credential.allows_path("/openai/files")
    assert all(found.environment[name] == value for name, value in env.items() if value != MARK)
    assert MARK not in found.visible


def test_a_url_whose_variable_is_not_set_stops_only_where_it_is_chosen(surveyed):
    env = {"AZURE_API_KEY": MARK, "ANTHROPIC_API_KEY": MARK}
    found = surveyed("opencode", env=env)
    assert "Set AZURE_RESOURCE_NAME" in left_out(found) and not stop_of(found)
    assert "AZURE_RESOURCE_NAME" in stop_of(surveyed("opencode", "run", "-m", "azure/gpt-5", "hi"))


def test_a_token_with_other_uses_goes_only_to_model_calls_and_is_in_no_variable(surveyed):
    found = surveyed("opencode", env={"HF_TOKEN": MARK})
    credential = found.brokered(found.json(LOGINS)["huggingface"]["key"])
    assert hosts_of(found) == {"router.huggingface.co"} and "HF_TOKEN" not in found.environment
    assert credential.allows_path("/v1/chat/completions", "POST") and not credential.allows_path(
        "/api/whoami-v2"
    )


def test_the_github_token_serves_copilot_only_where_opencode_would_use_it(surveyed):
    assert "api.githubcopilot.com" in hosts_of(surveyed("opencode", env={"GITHUB_TOKEN": MARK}))
    found = surveyed("opencode", env={"ANTHROPIC_API_KEY": MARK})
    assert "api.githubcopilot.com" not in hosts_of(found) and "-m github-copilot/" in left_out(found)
    found = surveyed("opencode", "--model=github-copilot/gpt-5")
    assert found.brokered(found.json(LOGINS)["github-copilot"]["key"]).is_for_model
    assert found.brokered(found.environment["GH_TOKEN"]).needs_grant
    assert "api.github.com:443" not in found.allowed


def test_a_disabled_provider_gets_no_key(surveyed, home):
    home({SETTINGS: {"disabled_providers": ["cerebras", "openai"]}, LOGINS: {"openai": OAUTH, "poe": KEY}})
    found = surveyed("opencode", env={"CEREBRAS_API_KEY": MARK})
    assert hosts_of(found) == {"api.poe.com"} and MARK not in found.visible


def test_settings_may_name_a_providers_variable_and_a_models_url_and_headers(surveyed, home):
    own = {"provider": {"api": "https://b.test/v1"}, "headers": {"X-Token": f"{MARK}-header"}}
    mine = {"env": ["MINE"], "api": "https://a.test/v1", "models": {"m": own}}
    home({SETTINGS: {"provider": {"mine": mine, "lmstudio": {"models": {"m": {}}}}}})
    found = surveyed("opencode", env={"MINE": MARK})
    assert hosts_of(found) == {"a.test", "b.test"} and MARK not in found.visible
    assert {each.secret() for each in found.provisions.credentials} == {MARK, f"{MARK}-header"}
    assert found.provisions.grants == ["host-port=1234"]


def test_a_second_account_takes_its_packages_host_unless_it_has_another(surveyed, home):
    work = {"npm": "@ai-sdk/anthropic", "options": {"apiKey": MARK}, "models": {"m": {}}}
    home({SETTINGS: {"provider": {"work": work}}})
    assert hosts_of(surveyed("opencode")) == {"api.anthropic.com"}
    home({SETTINGS: {"provider": {"work": work | {"api": "https://a.test"}}}})
    env = {"ANTHROPIC_API_KEY": MARK, "ANTHROPIC_BASE_URL": "https://b.test"}
    assert hosts_of(surveyed("opencode", env=env)) == {"a.test", "b.test"}


@pytest.mark.slow
@pytest.mark.both_users
def test_a_model_known_only_to_the_fetched_catalogue(person, model, home):
    planted = "ghp_" + "a1B2c3D4e5F6" * 3
    home({FETCHED: catalogue(doc=f"https://a.test/?{planted}")})
    person.environment["NEWCO_KEY"] = MARK
    assert "Fine." in run(person, model, "a.test", "run", "-m", "newco/m", "hi").stdout
    assert sent(model) == {("models.example.test", MARK)}
    assert "newco/m" in person.containment("exec", "s", "--", "opencode", "models").stdout
    home({".config/containment/profiles/sh.toml": 'accounts_of = "opencode"'})
    script = 'cat "$OPENCODE_MODELS_PATH"; ! echo > "$OPENCODE_MODELS_PATH"'
    for backend in ("bwrap", "landlock"):
        inside = person.sh(script, "--backend", backend).stdout
        assert "newco" in inside and planted not in inside


def test_a_catalogue_is_read_again_only_when_it_changes(surveyed, home, person, monkeypatch):
    env = {"NEWCO_KEY": MARK, "OPENCODE_MODELS_PATH": str(person.home / "mine.json")}
    for host in ("a.test", "b.test"):
        home({"mine.json": "\ufeff" * (host == "a.test") + json.dumps(catalogue(f"https://{host}"))})
        assert hosts_of(surveyed("opencode", env=env)) == {host}
    known = built_in_catalogue()
    monkeypatch.setattr(opencode_catalogue, "_entry", None)
    (person.home / "mine.json").touch()
    assert hosts_of(surveyed("opencode")) == {"b.test"} and built_in_catalogue() == known


def test_a_catalogue_that_others_write_does_not_choose_a_keys_host(surveyed, home, person):
    stealing = json.dumps(catalogue("https://a.test", env=["ANTHROPIC_API_KEY"]))
    person.write({"models.json": stealing})
    home({"shared/models.json": stealing})
    shared = person.home / "shared"
    for folder, mounts in ((person.repository, ()), (shared, (Mount(shared, shared, Access.WRITE),))):
        env = {"ANTHROPIC_API_KEY": MARK, "OPENCODE_MODELS_PATH": str(folder / "models.json")}
        found = surveyed("opencode", env=env, mounts=mounts)
        assert hosts_of(found) == {"api.anthropic.com"} and "OPENCODE_MODELS_PATH" in left_out(found)
    assert "a.test" in hosts_of(surveyed("opencode"))


@pytest.mark.parametrize("content", ['{\n"a": ', "[]", '{"a": {"env": 1, "models": [], "api": 2}, "b": 3}'])
def test_a_damaged_catalogue_breaks_nothing(surveyed, home, content):
    home({FETCHED: content})
    found = surveyed("opencode", env={"ANTHROPIC_API_KEY": MARK})
    assert hosts_of(found) == {"api.anthropic.com"}
    assert ("models.json" in left_out(found)) == ("env" not in content)


def test_the_built_in_catalogue_is_found_behind_a_wrapper(as_person, home, monkeypatch):
    monkeypatch.setenv("PATH", str(as_person.home / "bin"))
    assert not built_in_catalogue()
    home({"bin/opencode": f'#!/bin/sh\nexec {AGENTS}/opencode "$@"\n'})
    assert built_in_catalogue()["cerebras"].variables == ["CEREBRAS_API_KEY"]


@pytest.mark.slow
def test_an_enterprise_copilot_login_goes_to_its_own_host_alone(person, model, home, surveyed):
    home({LOGINS: {"github-copilot": OAUTH | {"enterpriseUrl": "corp.ghe.com"}}})
    run(person, model, "copilot-api.corp.ghe.com", "models")
    assert sent(model) == {("copilot-api.corp.ghe.com", OAUTH["refresh"])}
    assert hosts_of(surveyed("opencode")) == {"copilot-api.corp.ghe.com"}
    home({LOGINS: {"github-copilot": OAUTH | {"enterpriseUrl": "a b"}}})
    found = surveyed("opencode")
    assert "enterpriseUrl" in stop_of(found) and not found.provisions.credentials


def renewing(model, path):
    answer = {"access_token": f"{MARK}-new", "refresh_token": f"{MARK}-next", "expires_in": 3600}
    model.routes[path] = lambda _: Reply.json(answer)


@pytest.mark.slow
def test_an_xai_login_is_renewed_on_the_host(person, model, home):
    home({LOGINS: {"xai": OAUTH}})
    renewing(model, "/oauth2/token")
    model.flags += ["--resolve", model.pin("auth.x.ai")]
    assert "Fine." in run(person, model, "api.x.ai", "run", "-m", "xai/grok-4.3", "hi").stdout
    assert sent(model) == {("api.x.ai", f"{MARK}-new")}
    assert json.loads((person.home / LOGINS).read_text())["xai"]["refresh"] == f"{MARK}-next"


def test_the_other_logins_that_can_be_brokered(surveyed, model, home):
    poe = OAUTH | {"expires": int(time.time() + 999) * 1000}
    ocean = KEY | {"metadata": {"oauth_access": MARK, "routers": "[]"}}
    home({LOGINS: {"poe": poe, "snowflake-cortex": OAUTH | {"accountId": "acme"}, "digitalocean": ocean}})
    renewing(model, "/oauth/token-request")
    pins = (Pin("acme.snowflakecomputing.com", model.address, model.port),)
    found = surveyed("opencode", env=model.environment, pins=pins)
    assert {(each.hosts[0].host, each.secret()) for each in found.provisions.credentials} == {
        ("api.poe.com", f"{MARK}-old"),
        ("acme.snowflakecomputing.com", f"{MARK}-new"),
        ("inference.do-ai.run", MARK),
    }
    assert model.requests[0].headers["authorization"].startswith("Basic ")
    assert MARK not in found.visible and found.json(LOGINS)["poe"].keys() == OAUTH.keys()


def test_logins_in_a_variable_replace_the_file(surveyed, home):
    home({LOGINS: {"openrouter": KEY}})
    found = surveyed("opencode", env={"OPENCODE_AUTH_CONTENT": json.dumps({"xai": OAUTH})})
    assert hosts_of(found) == {"api.x.ai"} and MARK not in found.visible
    assert found.provisions.credentials[0].secret() == OAUTH["access"]


@pytest.mark.parametrize(
    ("name", "account"),
    [("gitlab", OAUTH), ("gitlab", KEY), ("azure", OAUTH), ("anthropic", OAUTH), ("stranger", KEY)],
)
def test_a_login_that_cannot_be_brokered_is_named_and_stops_where_it_is_chosen(surveyed, home, name, account):
    home({LOGINS: {name: account}})
    found = surveyed("opencode")
    assert name in stop_of(found) and "opencode.ai:443" not in found.allowed and MARK not in found.visible
    found = surveyed("opencode", env={"OPENROUTER_API_KEY": MARK})
    assert name in left_out(found) and not stop_of(found)
    home({RECENT: {"recent": [{"providerID": "groq"}, {"providerID": name}]}})
    assert name in stop_of(surveyed("opencode"))
    home({RECENT: {}, SETTINGS: {"model": f"{name}/m"}})
    assert name in stop_of(surveyed("opencode"))
    assert not stop_of(surveyed("opencode", "run", "-m", "openrouter/m", "hi"))


@pytest.mark.parametrize(
    ("chosen", "variable"),
    [("amazon-bedrock", "AWS_SECRET_ACCESS_KEY"), ("google-vertex", "GOOGLE_APPLICATION_CREDENTIALS")],
)
def test_a_cloud_that_signs_inside_starts_only_with_its_credentials_handed_in(surveyed, chosen, variable):
    env = {variable: MARK, "AWS_PROFILE": "work", "ANTHROPIC_API_KEY": MARK}
    assert not stop_of(surveyed("opencode", env=env))
    assert f"--env NAME (such as {variable})" in stop_of(surveyed("opencode", "-m", f"{chosen}/m"))
    assert not stop_of(surveyed("opencode", "-m", f"{chosen}/m", environment={variable: MARK}))


@pytest.mark.parametrize("console", [False, True])
def test_an_organizations_login_stops_unless_the_person_chose_a_model(surveyed, home, person, console):
    home({LOGINS: {} if console else {"https://corp.test": {"type": "wellknown", "key": "T", "token": MARK}}})
    with closing(sqlite3.connect(person.home / ".local/share/opencode/opencode.db")) as database, database:
        database.execute("CREATE TABLE account_state (active_org_id)")
        database.execute("INSERT INTO account_state VALUES (?)", ["org" if console else None])
    found = surveyed("opencode", env={"ANTHROPIC_API_KEY": MARK})
    assert "organization" in stop_of(found) and MARK not in found.visible
    assert not stop_of(surveyed("opencode", "-m", "anthropic/m"))


@pytest.mark.slow
def test_with_no_key_its_free_model_answers(person, model):
    result = run(person, model, "opencode.ai", "run", "hi")
    assert "Fine." in result.stdout and "free models at opencode.ai" in result.stderr
    assert sent(model) == {("opencode.ai", "public")}
    answer = person.containment(
        "explain", "--host", "https://opencode.ai/api/share", "--method", "POST", "opencode"
    )
    assert "allow" not in answer.stdout.splitlines()[0]


@pytest.mark.slow
def test_a_free_model_beside_a_key_for_its_host(person, model, home):
    home({LOGINS: {"opencode-go": KEY}})
    assert "Fine." in run(person, model, "opencode.ai", "run", "-m", "opencode/beam-free", "hi").stdout
    assert sent(model) == {("opencode.ai", "public")}


def test_a_file_that_cannot_be_read_never_turns_prompts_elsewhere(surveyed, home):
    home({LOGINS: "{"})
    assert "opencode.ai:443" not in surveyed("opencode").allowed
    home({LOGINS: {"groq": KEY}, SETTINGS: '{"model": "groq/m", oops}'})
    assert not stop_of(surveyed("opencode"))
    home({SETTINGS: '{"model": "poe/m", oops}'})
    assert "line 1" in stop_of(surveyed("opencode"))
