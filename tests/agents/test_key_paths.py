"""A key is bound to its provider's methods and paths, whatever the base URL."""

import re

import pytest

from containment.errors import ContainmentError
from containment.gateway.broker import _how_to_allow
from containment.host.agents.catalog import known_providers
from containment.host.config import load_policy
from containment.policy.hosts import HostPattern
from containment.policy.policy import CredentialSetting

KEY = "realsecret-key"
OPENCODE, LOGINS = ".config/opencode/opencode.json", ".local/share/opencode/auth.json"
NEVER = [
    f"{method} {path}"
    for method in ("GET", "POST", "DELETE")
    for path in ("/files", "/files/1", "/messages/batches", "/batches", "/responses/r1", "/fine_tuning/jobs")
] + [
    "DELETE /models/ft-1",
    "GET /chat/completions",
    "DELETE /responses",
    "POST /models/m:batchGenerateContent",
]


def goes(credential, action):
    method, path = action.split()
    return credential.allows_path(path, method)


def assert_bound(credential, base):
    for prefix in (base, f"{base}/v1", f"{base}/v1beta"):
        assert not [action for action in NEVER if goes(credential, action.replace(" ", f" {prefix}"))]


def test_every_model_provider_names_a_method_with_each_path():
    for name, provider in known_providers().items():
        assert provider.needs_grant or {path.split()[0] for path in provider.paths} == {"GET", "POST"}, name


@pytest.mark.parametrize(
    ("variable", "base", "action"),
    [
        ("ANTHROPIC_API_KEY", "", "POST /v1/messages"),
        ("CLAUDE_CODE_OAUTH_TOKEN", "", "POST /v1/messages"),
        ("OPENAI_API_KEY", "", "GET /v1/models/ft-1"),
        ("GEMINI_API_KEY", "", "POST /v1beta/models/gemini-2.5-pro:streamGenerateContent"),
        ("OPENROUTER_API_KEY", "/api", "POST /api/v1/chat/completions"),
        ("OPENCODE_API_KEY", "/zen", "POST /zen/v1/messages"),
        (
            "OPENCODE_API_KEY",
            "/inference/go/google",
            "POST /inference/go/google/v1beta/models/m:generateContent",
        ),
        ("DEEPSEEK_API_KEY", "", "POST /chat/completions"),
        ("GROQ_API_KEY", "/openai", "POST /openai/v1/chat/completions"),
        ("MISTRAL_API_KEY", "", "POST /v1/chat/completions"),
        ("XAI_API_KEY", "", "POST /v1/responses"),
    ],
)
def test_a_key_goes_to_the_model_and_not_to_what_is_stored(surveyed, variable, base, action):
    found = surveyed("sh", env={variable: KEY})
    credential = found.brokered(found.environment[variable])
    assert goes(credential, action)
    assert_bound(credential, base)


@pytest.mark.parametrize(
    ("provider", "base", "action"),
    [
        ("ANTHROPIC", "", "POST /v1/messages"),
        ("ANTHROPIC", "/v1", "POST /v1/messages"),
        ("ANTHROPIC", "/v1/messages", "POST /v1/messages"),
        ("ANTHROPIC", "/v1/acme/gw/anthropic", "POST /v1/acme/gw/anthropic/v1/messages"),
        ("OPENAI", "/v1", "POST /v1/responses"),
        ("OPENAI", "/v1/acme/gw/openai", "POST /v1/acme/gw/openai/chat/completions"),
        ("OPENAI", "", "POST /chat/completions"),
        ("OPENAI", "/v1", "POST /v1/alpha/search"),
        ("OPENAI", "/v1", "POST /v1/images/edits"),
        ("OPENAI", "/v1", "POST /v1/completions"),
        ("OPENAI", "", "POST /openai/deployments/d/chat/completions"),
        ("GEMINI", "", "POST /v1beta/models/vertex_ai/gemini-2.5-pro:streamGenerateContent"),
        ("GEMINI", "/google", "POST /google/v1beta/models/m:generateContent"),
        ("GEMINI", "/v1beta/openai", "POST /v1beta/openai/chat/completions"),
    ],
)
def test_a_base_url_moves_the_paths_and_adds_none(surveyed, provider, base, action):
    env = {f"{provider}_API_KEY": KEY, f"{provider}_API_BASE": f"https://gw.test{base}/"}
    (credential,) = surveyed("sh", env=env).provisions.credentials
    assert goes(credential, action)
    assert_bound(credential, base)


def test_a_provider_that_only_the_agents_own_files_know_gets_the_usual_model_paths(surveyed, home):
    home(
        {
            OPENCODE: {"provider": {"mine": {"options": {"baseURL": "https://a.test/x/v1", "apiKey": KEY}}}},
            LOGINS: {"stranger": {"type": "api", "key": KEY}},
            ".codex/config.toml": '[model_providers.mine]\nbase_url="https://a.test/x/v1"\nenv_key="MINE"',
        }
    )
    named = CredentialSetting("stranger", hosts=(HostPattern("s.test"),))
    credentials = surveyed("opencode", credentials=(named,)).provisions.credentials
    credentials += surveyed("codex", env={"MINE": KEY}).provisions.credentials
    assert len(credentials) == 3
    for credential in credentials:
        assert goes(credential, "POST /x/v1/chat/completions") and goes(credential, "POST /x/v1/responses")
        assert_bound(credential, "/x")


@pytest.mark.parametrize(
    ("base", "rest"),
    [
        (
            "",
            "/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aapplication-inference-profile%2Fa/converse-stream",
        ),
        ("", "/model/anthropic.claude-v1%3A0/invoke"),
        ("/bedrock", "/model/m/invoke-with-response-stream"),
        ("/v1", "/projects/p/locations/l/publishers/anthropic/models/claude@2025:rawPredict"),
        ("/v1/projects/p/locations/l/publishers/anthropic/models", "/claude@2025:streamRawPredict"),
        ("/v1beta", "/models/m:generateContent"),
        ("/v3/ai", "/language-model"),
        ("/v2", "/chat"),
        ("/v1", "/alpha/search"),
    ],
)
def test_the_usual_model_paths_cover_the_clouds_and_gateways(surveyed, home, base, rest):
    home({OPENCODE: {"provider": {"mine": {"options": {"baseURL": f"https://a.test{base}", "apiKey": KEY}}}}})
    (credential,) = surveyed("opencode").provisions.credentials
    assert goes(credential, f"POST {base}{rest}") and not goes(credential, f"DELETE {base}{rest}")
    assert_bound(credential, base)


@pytest.fixture
def with_settings(surveyed, person):
    def credential(settings, command="sh", **env):
        person.write({"config.toml": settings}, person.config)
        policy = vars(load_policy(person.repository, {})[0])
        (found,) = surveyed(command, env=env, **policy).provisions.credentials
        return found

    return credential


def test_other_hosts_keep_a_providers_paths_and_the_persons_own_add_to_them(with_settings):
    def credential(settings):
        return with_settings(f"[credentials.openai]\n{settings}", OPENAI_API_KEY=KEY)

    assert_bound(credential('hosts = ["eu.test"]'), "")
    own = credential('paths = ["post /v1/files", "/v1/batches/*"]')
    assert goes(own, "POST /v1/files") and goes(own, "DELETE /v1/batches/1")
    assert goes(own, "POST /v1/responses") and not goes(own, "GET /v1/files")
    with pytest.raises(ContainmentError, match="a method and a path"):
        credential('paths = ["FETCH /v1"]')


def test_with_no_providers_list_the_persons_own_is_the_only_one(with_settings):
    own = with_settings('[credentials.t]\nenv = "T"\nhosts = ["t.test"]\npaths = ["GET /a"]', T=KEY)
    assert goes(own, "GET /a") and not goes(own, "GET /b")


def test_the_line_in_a_refusal_allows_that_request_and_takes_nothing_away(with_settings, home):
    home({OPENCODE: {"provider": {"My.gw": {"options": {"baseURL": "https://a.test/x", "apiKey": KEY}}}}})
    credential = with_settings("", "opencode")
    for path in ("/x/one", "/x/a%2Fb:two"):
        assert not goes(credential, f"POST {path}")
        section, line = re.search(r"(\[\S+\]).*: (paths.*)", _how_to_allow(credential, "POST", path)).groups()
        credential = with_settings(f"{section}\n{line}", "opencode")
    assert all(goes(credential, f"POST /x/{rest}") for rest in ("one", "a%2Fb:two", "chat/completions"))
    assert not any(_how_to_allow(credential, "POST", path) for path in ("/*", "/{name}", '/"', "/a/..%2fb"))


def test_an_own_profile_that_names_no_paths_keeps_all_below_its_url(surveyed, home):
    profile = 'version = 1\n[[settings]]\nfile = "a.json"\n'
    profile += 'endpoints = [{ at = "*", model = true, url = ["url"], key = "key" }]'
    home(
        {
            ".config/containment/profiles/sh.toml": profile,
            "a.json": {"m": {"url": "https://a.test/x", "key": KEY}},
        }
    )
    (credential,) = surveyed("sh").provisions.credentials
    assert goes(credential, "PUT /x/infer") and not goes(credential, "PUT /y")
    home({".config/containment/profiles/sh.toml": profile.replace("model =", 'paths_of = "nobody", model =')})
    with pytest.raises(ContainmentError, match="'nobody', which is not a known provider"):
        surveyed("sh")


@pytest.mark.parametrize(
    "name", ["m:predict%3F", "m;x", "..%2f..%2ffiles%2f1%23", "a%2F..%2F..%2Fb", "a/../b", "a/..", "a//b", ""]
)
def test_a_models_name_cannot_lead_elsewhere(surveyed, name):
    (credential,) = surveyed("gemini", env={"GEMINI_API_KEY": KEY}).provisions.credentials
    assert not goes(credential, f"POST /v1beta/models/{name}:generateContent")


def test_a_name_has_slashes_only_before_a_fixed_ending(surveyed):
    (credential,) = surveyed("gemini", env={"GEMINI_API_KEY": KEY}).provisions.credentials
    assert goes(credential, "POST /v1beta/models/a/b%2Fc:countTokens") and goes(
        credential, "GET /v1/models/a"
    )
    assert not goes(credential, "GET /v1/models/a/operations") and not goes(
        credential, "GET /v1/models/a%2Fb"
    )


@pytest.mark.both_users
def test_from_inside_only_model_calls_get_the_key(person, model):
    script = """
        try() { curl -s -o /dev/null -w '%{http_code} ' -H "Authorization: Bearer $key" "$@"; }
        key=$ANTHROPIC_API_KEY
        try -d {} $ANTHROPIC_BASE_URL/v1/messages/count_tokens
        try $ANTHROPIC_BASE_URL/v1/files
        try -d {} -H 'X-HTTP-Method-Override: DELETE' $ANTHROPIC_BASE_URL/v1/messages/count_tokens
        key=$OPENAI_API_KEY
        try https://api.openai.com/v1/models/ft-1
        try -X DELETE https://api.openai.com/v1/models/ft-1
        key=$XAI_API_KEY
        try -X DELETE https://api.x.ai/v1/files/1
        curl -s -H "Authorization: Bearer $key" https://api.x.ai/v1/files >&2
    """
    env = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "XAI_API_KEY"), KEY)
    env["ANTHROPIC_BASE_URL"] = "https://api.anthropic.com"
    result = person.sh(script, *model.flags, "--resolve", model.pin("api.x.ai"), env=env)
    assert result.stdout.split() == ["200", "403", "403", "404", "403", "403"]
    assert '[credentials.xai] in their settings: paths = ["GET /v1/files"]' in result.stderr
    assert [request.method for request in model.requests] == ["POST", "GET"]
