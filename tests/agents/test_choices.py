"""Each agent talks to the provider and account that the person chose, or does not start."""

import json

import pytest

from containment.host.agents.catalog import install_folder
from containment.policy.policy import CredentialSetting
from containment.policy.rules import Pin
from tests.agents.accounts import MARK, Account, hosts_of, left_out, stop_of
from tests.support.model import HOSTS, key_of
from tests.support.person import AGENTS

USE, GATEWAY = "CLAUDE_CODE_USE_", "https://models.example.test"
CODEX, CODEX_LOGIN, GEMINI = ".codex/config.toml", ".codex/auth.json", ".gemini/settings.json"
KEY = f"{MARK}-key"


def turn(person, model, *command, hosts=()):
    pins = [word for host in hosts for word in ("--resolve", model.pin(host))]
    result = person.containment("run", "--name", "s", *model.flags, *pins, "--", *command)
    assert "Fine." in result.stdout and MARK not in result.stderr + str(person.log("s"))
    return {(it.headers["host"], key_of(it)) for it in model.requests if it.path not in model.routes}


def selected(kind):
    return {GEMINI: {"security": {"auth": {"selectedType": kind}}}}


def test_foundry_is_used_and_never_the_personal_login(person, model):
    account = Account(model, person, "claude")
    person.environment |= {f"{USE}FOUNDRY": "1", "ANTHROPIC_FOUNDRY_BASE_URL": f"{GATEWAY}/anthropic"}
    refused = person.containment("run", *model.flags, "--", "claude", "-p", "hi", status=125)
    assert "claude is not started" in refused.stderr and "Set ANTHROPIC_FOUNDRY_API_KEY" in refused.stderr
    assert not model.requests and not person.json("ls")
    assert f"{USE}FOUNDRY" in str(person.json("explain", "claude")["left_out"])
    person.environment["ANTHROPIC_FOUNDRY_API_KEY"] = KEY
    assert turn(person, model, "claude", "-p", "hi") == {("models.example.test", KEY)}
    assert not account.refreshes


@pytest.mark.parametrize(
    ("env", "host", "path"),
    [
        (
            {f"{USE}FOUNDRY": "true", "ANTHROPIC_FOUNDRY_RESOURCE": "r", "ANTHROPIC_FOUNDRY_AUTH_TOKEN": KEY},
            "r.services.ai.azure.com",
            "/anthropic/v1/messages",
        ),
        (
            {f"{USE}BEDROCK": "1", "AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "eu-west-1"},
            "bedrock-runtime.eu-west-1.amazonaws.com",
            "/model/eu.anthropic.claude-v1:0/invoke-with-response-stream",
        ),
        (
            {f"{USE}MANTLE": "1", "AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_DEFAULT_REGION": "eu-west-2"},
            "bedrock-mantle.eu-west-2.api.aws",
            "/anthropic/v1/messages",
        ),
        (
            {f"{USE}ANTHROPIC_AWS": "1", "ANTHROPIC_AWS_API_KEY": KEY, "ANTHROPIC_AWS_WORKSPACE_ID": "w"},
            "aws-external-anthropic.us-east-1.api.aws",
            "/v1/messages",
        ),
        (
            {f"{USE}VERTEX": "1", "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_AUTH_TOKEN": KEY}
            | {"ANTHROPIC_VERTEX_BASE_URL": f"{GATEWAY}/v1", "ANTHROPIC_VERTEX_PROJECT_ID": "p"},
            "models.example.test",
            "/v1/projects/p/locations/l/publishers/anthropic/models/claude@1:streamRawPredict",
        ),
    ],
)
@pytest.mark.parametrize("in_settings", [False, True])
def test_claudes_clouds_with_a_plain_key(surveyed, home, env, host, path, in_settings):
    home({".claude/.credentials.json": {"claudeAiOauth": {"accessToken": f"{MARK}-personal"}}})
    home({".claude/settings.json": {"env": env if in_settings else {}}})
    found = surveyed("claude", env={"ANTHROPIC_API_KEY": f"{MARK}-personal"} | ({} if in_settings else env))
    (credential,) = (each for each in found.provisions.credentials if each.hosts[0].host == host)
    assert credential.allows_path(path, "POST") and not credential.allows_path("/v1/files")
    assert {each.secret() for each in found.provisions.credentials} == {KEY}
    assert all(found.environment[name] == value for name, value in env.items() if value != KEY)
    assert "api.anthropic.com:443" not in found.allowed and ".claude/.credentials.json" not in found.files
    assert not stop_of(found) and MARK not in found.visible


def test_behind_a_gateway_the_key_helper_serves_the_cloud(surveyed, home):
    env = {f"{USE}BEDROCK": "1", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "ANTHROPIC_BEDROCK_BASE_URL": GATEWAY}
    home({".claude/settings.json": {"apiKeyHelper": f"echo {KEY}", "env": env}})
    found = surveyed("claude")
    assert hosts_of(found) == {"models.example.test"} and found.provisions.credentials[0].secret() == KEY
    assert found.json(".claude/settings.json")["env"] == env


@pytest.mark.parametrize(
    ("agent", "env", "files", "cause"),
    [
        ("claude", {f"{USE}BEDROCK": "1", "AWS_SECRET_ACCESS_KEY": KEY}, {}, "AWS_BEARER_TOKEN_BEDROCK"),
        ("claude", {f"{USE}VERTEX": "1"}, {}, "GOOGLE_APPLICATION_CREDENTIALS"),
        ("claude", {f"{USE}ANTHROPIC_GOOGLE_CLOUD": "1"}, {}, "Google Cloud"),
        ("claude", {f"{USE}FOUNDRY": "1", "ANTHROPIC_FOUNDRY_API_KEY": KEY}, {}, "FOUNDRY_BASE_URL"),
        ("claude", {"ANTHROPIC_BASE_URL": f"https://me:{KEY}@a.test"}, {}, "ANTHROPIC_BASE_URL"),
        ("claude", {"ANTHROPIC_PROFILE": "work"}, {}, "ANTHROPIC_PROFILE"),
        ("claude", {}, {".claude/.credentials.json": {"enterpriseGateway": {"jwt": KEY}}}, "gateway"),
        ("claude", {}, {".claude/settings.json": f'{{"env": {{\n"{USE}VERTEX" "1"}}}}'}, "line 2"),
        ("codex", {}, {CODEX: 'cli_auth_credentials_store = "keyring"'}, "keychain"),
        ("codex", {}, {CODEX: 'cli_auth_credentials_store = "auto"'}, "keychain"),
        ("codex", {}, {CODEX: 'model_provider = "amazon-bedrock"'}, "AWS_BEARER_TOKEN_BEDROCK"),
        ("codex", {}, {CODEX: 'model_provider = "a"\n[model_providers.a]\nbase_url = "a b"'}, "base_url"),
        ("codex", {}, {CODEX: 'model_provider = "a"\n[model_providers.a.gateway_oauth]\nb = 1'}, "sign-in"),
        ("codex", {}, {CODEX: 'model_provider = "a"\nmodel = '}, "line 2"),
        ("codex", {}, {CODEX: 'openai_base_url = "ftp://a.test"'}, "openai_base_url"),
        ("codex", {}, {CODEX_LOGIN: {"personal_access_token": KEY}}, "personal_access_token"),
        ("codex", {}, {CODEX_LOGIN: '{"tokens": '}, "auth.json"),
        ("codex", {"CODEX_ACCESS_TOKEN": KEY}, {}, "CODEX_ACCESS_TOKEN"),
        ("gemini", {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GEMINI_API_KEY": KEY}, {}, "Vertex"),
        ("gemini", {"GEMINI_API_KEY": KEY}, selected("compute-default-credentials"), "metadata"),
        ("gemini", {"GEMINI_FORCE_ENCRYPTED_FILE_STORAGE": "true"}, selected("oauth-personal"), "ENCRYPTED"),
        ("gemini", {}, selected("gemini-api-key") | {".gemini/gemini-credentials.json": "0:1"}, "keychain"),
    ],
)
def test_a_choice_that_cannot_be_brokered_stops_the_start(surveyed, home, agent, env, files, cause):
    assert not stop_of(surveyed(agent, env={"OPENAI_API_KEY": KEY}))
    home(files)
    found = surveyed(agent, env=env)
    assert cause in stop_of(found) and cause in left_out(found) and MARK not in found.visible
    assert not stop_of(surveyed(agent, "--version")) and not stop_of(surveyed(agent, offline=True))


def test_a_clouds_credentials_can_be_handed_in(surveyed):
    env = {f"{USE}BEDROCK": "1", "ANTHROPIC_API_KEY": KEY}
    found = surveyed("claude", env=env, environment={"AWS_SECRET_ACCESS_KEY": KEY})
    assert not stop_of(found) and not found.provisions.credentials
    assert "bedrock-runtime.us-east-1.amazonaws.com:443" in found.allowed


def test_a_clouds_key_can_come_from_a_command(surveyed):
    own = (CredentialSetting("foundry", command=("echo", KEY)),)
    assert not surveyed("claude", credentials=own).provisions.credentials
    found = surveyed("claude", env={f"{USE}FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "r"}, credentials=own)
    assert found.brokered(found.environment["ANTHROPIC_FOUNDRY_API_KEY"]).secret() == KEY


@pytest.mark.parametrize("login", [False, True])
def test_custom_headers_are_sent_and_their_secrets_stay_outside(person, model, surveyed, login):
    env = {"ANTHROPIC_CUSTOM_HEADERS": f"X-Team: blue\r\nX-Jwt: Bearer {MARK}-header\n"}
    if login:
        Account(model, person, "claude")
    person.environment |= env | ({} if login else {"ANTHROPIC_API_KEY": KEY})
    turn(person, model, "claude", "-p", "hi")
    sent = {(call.headers["x-team"], call.headers["x-jwt"]) for call in model.calls}
    assert sent == {("blue", f"Bearer {MARK}-header")}
    found = surveyed("claude", env=env)
    assert MARK not in found.visible and "CUSTOM_HEADERS" not in left_out(found)


def test_beside_a_key_that_is_handed_in_a_secret_header_is_named(surveyed):
    env = {"ANTHROPIC_CUSTOM_HEADERS": f"X-Team: blue\nX-Token: {KEY}"}
    found = surveyed("claude", env=env, environment={"ANTHROPIC_API_KEY": "other"})
    assert found.environment["ANTHROPIC_CUSTOM_HEADERS"] == "X-Team: blue"
    assert "env ANTHROPIC_CUSTOM_HEADERS" in left_out(found)


def test_geminis_custom_headers(surveyed):
    env = {"GEMINI_API_KEY": KEY, "GEMINI_CLI_CUSTOM_HEADERS": f"X-Team: a,b, X-Token: {MARK}-header"}
    found = surveyed("gemini", env=env)
    plain, _, token = found.environment["GEMINI_CLI_CUSTOM_HEADERS"].partition(",X-Token: ")
    assert plain == "X-Team: a,b" and token in {each.placeholder for each in found.provisions.credentials}
    assert MARK not in found.visible


def test_logins_to_mcp_servers_are_named(surveyed, model, person):
    Account(model, person, "claude")
    assert "MCP logins" in left_out(surveyed("claude"))


@pytest.mark.parametrize(("login", "base"), [(True, "/backend-api/codex"), (False, "/v1")])
def test_codexs_search_and_images_get_the_key(person, model, home, login, base):
    access = {"tokens": {"access_token": KEY}} if login else {"OPENAI_API_KEY": KEY}
    home({CODEX_LOGIN: access, "bin/codex": '#!/bin/sh\nexec sh -c "$1"\n'})
    person.environment["PATH"] = f"{person.home}/bin:{person.environment['PATH']}"
    paths = [f"{base}/{rest}" for rest in ("alpha/search", "images/generations", "images/edits")]
    urls = " ".join(f"https://{'chatgpt.com' if login else 'api.openai.com'}{path}" for path in paths)
    script = "key=$(grep -o '[^\"]*[0-9a-f]-containment-placeholder' ~/.codex/auth.json)\n"
    script += f'curl -s -H "Authorization: Bearer $key" --json {{}} {urls}'
    person.containment("run", *model.flags, "--", "codex", script)
    assert [(it.path, key_of(it)) for it in model.requests] == [(path, KEY) for path in paths]


def test_codex_follows_only_the_profile_and_overrides_in_use(surveyed, home):
    home({".codex/work.config.toml": 'openai_base_url = "https://a.test/v1"'})
    assert hosts_of(surveyed("codex", env={"OPENAI_API_KEY": KEY})) == {"api.openai.com"}
    assert hosts_of(surveyed("codex", "exec", "-p", "work")) == {"a.test"}
    assert hosts_of(surveyed("codex", "-pwork", "-c", "openai_base_url=https://b.test")) == {"b.test"}
    table = 'model_providers.c={base_url="https://c.test", env_key="C"}'
    found = surveyed("codex", "-c", table, "--config=model_provider=c", env={"C": KEY})
    assert found.brokered(found.environment["C"]).hosts[0].host == "c.test"
    assert surveyed("codex", "--oss", "--local-provider", "lmstudio").provisions.grants == ["host-port=1234"]


def test_codex_takes_the_account_that_it_takes_outside(surveyed, home):
    home({CODEX_LOGIN: {"OPENAI_API_KEY": KEY, "tokens": {"access_token": f"{MARK}-other"}}})
    assert hosts_of(surveyed("codex")) == {"api.openai.com"}
    home({CODEX: 'cli_auth_credentials_store = "keyring"'})
    found = surveyed("codex", credentials=(CredentialSetting("openai", command=("echo", "own")),))
    assert not stop_of(found) and [each.secret() for each in found.provisions.credentials] == ["own"]


def test_a_chatgpt_login_goes_to_the_gateway_that_codex_names(person, model, home):
    account = Account(model, person, "codex")
    provider = f'name = "A"\nbase_url = "{GATEWAY}/x"\nrequires_openai_auth = true'
    settings = f'chatgpt_base_url = "{GATEWAY}/backend-api/"\nmodel_provider = "a"\n[model_providers.a]\n'
    home({CODEX: settings + provider})
    assert turn(person, model, "codex", "exec", "hi") == {("models.example.test", account.access)}


def test_codexs_token_command_runs_on_the_host(person, model, home):
    provider = f'name = "A"\nbase_url = "{GATEWAY}"\nauth = {{ command = "cat", args = ["k"], cwd = "../v" }}'
    home({CODEX: f'model_provider = "a"\n[model_providers.a]\n{provider}', "v/k": KEY})
    assert turn(person, model, "codex", "exec", "hi") == {("models.example.test", KEY)}


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("provider", "host", "stored"),
    [
        ("amazon-bedrock", "bedrock-mantle.eu-west-1.api.aws", False),
        ("amazon-bedrock", "bedrock-mantle.eu-west-1.api.aws", True),
        ("amazon-bedrock-runtime", "bedrock-runtime.eu-west-1.amazonaws.com", False),
    ],
)
def test_codex_on_bedrock(person, model, home, provider, host, stored):
    login = {"auth_mode": "bedrockApiKey", "bedrock_api_key": {"api_key": KEY, "region": "eu-west-1"}}
    home({CODEX: f'model_provider = "{provider}"'} | ({CODEX_LOGIN: login} if stored else {}))
    person.environment |= {} if stored else {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "eu-west-1"}
    assert turn(person, model, "codex", "exec", "hi", hosts=[host]) == {(host, KEY)}


@pytest.mark.slow
def test_the_key_that_gemini_stored_itself(person, model, home):
    bundle = (AGENTS / "gemini").resolve().parent
    core = next(file for file in bundle.glob("chunk-*.js") if "function saveApiKey" in file.read_text())
    script = f"await (await import({json.dumps(str(core))})).saveApiKey('{KEY}'); process.exit()"
    person.call("node", "--input-type=module", "-e", script, env={"GEMINI_FORCE_FILE_STORAGE": "true"})
    home(selected("gemini-api-key"))
    assert turn(person, model, "gemini", "-p", "hi") == {("generativelanguage.googleapis.com", KEY)}


@pytest.mark.slow
def test_gemini_on_vertex_with_a_key(person, model):
    person.environment |= {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": KEY}
    host = "aiplatform.googleapis.com"
    assert turn(person, model, "gemini", "-p", "hi", hosts=[host]) == {(host, KEY)}


def test_geminis_variables_choose_its_login_over_a_key(surveyed, model, person):
    Account(model, person, "gemini")
    env = {"GOOGLE_GENAI_USE_GCA": "true", "GEMINI_API_KEY": KEY, "CODE_ASSIST_ENDPOINT": GATEWAY}
    found = surveyed("gemini", env=env)
    assert found.json(GEMINI)["security"]["auth"]["selectedType"] == "oauth-personal"
    assert "models.example.test" in hosts_of(found) and "cloudcode-pa.googleapis.com" not in hosts_of(found)


@pytest.mark.parametrize("way", ["wrapper", "pnpm", "npx", "installed here"])
def test_a_google_login_is_refreshed_however_gemini_is_installed(surveyed, model, person, home, way):
    account = Account(model, person, "gemini")
    modules = {
        "npx": person.home / ".npm/_npx/1/node_modules",
        "installed here": install_folder("gemini") / "node_modules",
    }.get(way, person.home / "tools/node_modules")
    code = 'var OAUTH_CLIENT_ID = "id"; var OAUTH_CLIENT_SECRET = "public";'
    person.write({"gemini.js": "", "chunk.js": code}, modules / "@google/gemini-cli/bundle")
    start = {"wrapper": "$HOME", "pnpm": "$basedir/.."}.get(way)
    command = f'node "{start}/tools/node_modules/@google/gemini-cli/bundle/gemini.js"' if start else "npx x"
    if way == "installed here":
        (modules.parent / "bin").mkdir()
    else:
        home({"bin/gemini": f'#!/bin/sh\nexec {command} "$@"\n'})
    pins = tuple(Pin(host, model.address, model.port) for host in HOSTS)
    found = surveyed(
        "gemini", env=model.environment | {"PATH": f"{person.home}/bin:/usr/bin:/bin"}, pins=pins
    )
    assert found.provisions.credentials[0].secret() == account.access
    assert account.refreshes[0]["client_id"] == "id"
