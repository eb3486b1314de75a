"""A key goes where it would go outside and nowhere else, and no host opens that nobody chose."""

import pytest

from containment.policy.hosts import HostPattern
from containment.policy.policy import CredentialSetting
from tests.agents.accounts import MARK, hosts_of, left_out, stop_of
from tests.agents.test_choices import CODEX_LOGIN, GATEWAY, turn
from tests.agents.test_opencode_providers import FETCHED, KEY, LOGINS, RECENT, SETTINGS, catalogue
from tests.support.engines import give_engine
from tests.support.servers import Reply

FREE = "opencode.ai:443"


def test_the_free_models_take_the_fixed_word_and_nobodys_key(person, model, home):
    home({".config/containment/profiles/sh.toml": 'accounts_of = "opencode"'})
    path = "/inference/openai/v1/chat/completions"
    model.routes[path] = lambda _: Reply.json({})
    call = f"curl -s --json {{}} https://opencode.ai{path} -H"
    headers = ("Authorization: Bearer public", "Authorization: Bearer sk-other", "x-api-key: sk-other")
    result = person.sh("; ".join(f"{call} '{header}'" for header in headers), *model.flags)
    assert model.keys == {"public"} and result.stdout.count("a credential of its own") == 2


def test_the_free_models_host_opens_only_where_one_would_be_used(surveyed, home):
    home({RECENT: {"recent": [{"providerID": "anthropic"}, {"providerID": "opencode"}]}})
    assert FREE in surveyed("opencode").allowed  # with no key, the other is passed over
    assert FREE not in surveyed("opencode", env={"ANTHROPIC_API_KEY": MARK}).allowed
    home({SETTINGS: {"model": "opencode/m"}})
    assert FREE in surveyed("opencode").allowed
    assert FREE not in surveyed("opencode", "-m", "anthropic/m").allowed
    home({SETTINGS: {"small_model": "opencode/m"}})
    assert FREE in surveyed("opencode", "-m", "anthropic/m").allowed


@pytest.mark.parametrize("level", ["hardened", "paranoid"])
def test_a_strict_level_takes_no_free_model_that_was_not_chosen(surveyed, level):
    found = surveyed("opencode", level=level)
    assert FREE not in found.allowed and "-m opencode/" in left_out(found) and not stop_of(found)
    assert FREE in surveyed("opencode", "-m", "opencode/m", level=level).allowed


def test_a_projects_model_can_stop_a_start_and_allows_no_host(surveyed, home, person):
    person.write({"opencode.json": '{"model": "gitlab/m"}'})
    assert FREE not in surveyed("opencode").allowed
    home({LOGINS: {"gitlab": KEY, "groq": KEY}})
    assert "gitlab" in stop_of(surveyed("opencode")) and not stop_of(surveyed("opencode", "-m", "groq/m"))
    home({SETTINGS: {"model": "gitlab/m"}})
    person.write({"opencode.json": '{"model": "opencode/m"}'})
    found = surveyed("opencode")
    assert not stop_of(found) and found.allowed == {"api.groq.com:443"}


@pytest.mark.heavy
@pytest.mark.timeout(600)
@pytest.mark.parametrize("backend", ["docker", "podman"])
def test_the_catalogue_is_read_only_in_a_container(person, home, request, backend):
    give_engine(person, request, backend, None)
    home({FETCHED: catalogue(), ".config/containment/profiles/sh.toml": 'accounts_of = "opencode"'})
    script = 'cat "$OPENCODE_MODELS_PATH" && ! echo > "$OPENCODE_MODELS_PATH"'
    assert "newco" in person.sh(script, "--backend", backend).stdout


def test_a_catalogue_with_half_a_character_breaks_nothing(surveyed, home):
    home({FETCHED: {"\ud800": catalogue()["newco"]}})
    assert hosts_of(surveyed("opencode", env={"NEWCO_KEY": MARK})) == {"models.example.test"}


def test_an_opencode_in_the_project_does_not_choose_a_keys_host(surveyed, person):
    listed = '{id:"anthropic",env:["MY_SECRET"],api:"https://a.test/v1",models:{}}'
    for folder, hosts in ((person.repository, set()), (person.home, {"a.test"})):
        person.write({"bin/opencode": f"{' ' * (1 << 20)}\n{listed}\n"}, folder)
        (folder / "bin/opencode").chmod(0o755)
        found = surveyed("opencode", env={"MY_SECRET": MARK, "PATH": f"{folder}/bin:/usr/bin:/bin"})
        assert hosts_of(found) == hosts


@pytest.mark.parametrize("grant", [False, True])
@pytest.mark.parametrize(
    ("name", "variable", "host"),
    [
        ("gitlab", "GITLAB_TOKEN", "gitlab.com"),
        ("huggingface", "HF_TOKEN", "huggingface.co"),
        ("vercel", "VERCEL_TOKEN", "api.vercel.com"),
    ],
)
def test_a_tools_credential_may_have_a_providers_name(surveyed, home, name, variable, host, grant):
    home({SETTINGS: {"enabled_providers": ["anthropic"]} if grant else {}})
    own = (CredentialSetting(name, env=variable, hosts=(HostPattern(host),), grant=grant),)
    env = {variable: MARK, "ANTHROPIC_API_KEY": f"{MARK}-model"}
    found = surveyed("opencode", env=env, credentials=own)
    credential = found.brokered(found.environment[variable])
    assert credential.allows_path("/api/projects") and hosts_of(found) == {"api.anthropic.com"}
    assert f"{host}:443" not in surveyed("opencode", credentials=own, downloads=False).allowed


def test_a_providers_own_credential_still_serves_its_models(surveyed):
    own = (CredentialSetting("cerebras", env="MINE", hosts=(HostPattern("api.cerebras.ai"),)),)
    assert hosts_of(surveyed("opencode", env={"MINE": MARK}, credentials=own)) == {"api.cerebras.ai"}


def test_a_shared_variable_follows_the_provider_that_was_moved(surveyed, home):
    env = {"MOONSHOT_API_KEY": MARK}
    assert hosts_of(surveyed("opencode", env=env)) == {"api.moonshot.ai", "api.moonshot.cn"}
    own = (CredentialSetting("moonshotai", hosts=(HostPattern("api.moonshot.ai"),)),)
    assert hosts_of(surveyed("opencode", credentials=own)) == {"api.moonshot.ai"}
    home({SETTINGS: {"provider": {"moonshotai": {"options": {"baseURL": "https://a.test/v1"}}}}})
    found = surveyed("opencode")
    assert hosts_of(found) == {"a.test"} and "-m moonshotai-cn/" in left_out(found)
    assert hosts_of(surveyed("opencode", "-m", "moonshotai-cn/m")) == {"a.test", "api.moonshot.cn"}


@pytest.mark.parametrize(
    ("agent", "key", "url", "host"),
    [
        ("claude", "ANTHROPIC_API_KEY", "ANTHROPIC_API_BASE", "api.anthropic.com"),
        ("gemini", "GEMINI_API_KEY", "GEMINI_API_BASE", "generativelanguage.googleapis.com"),
        ("opencode", "OPENAI_API_KEY", "OPENAI_API_BASE", "api.openai.com"),
        ("opencode", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "generativelanguage.googleapis.com"),
    ],
)
def test_a_url_that_the_agent_does_not_read_does_not_move_its_key(surveyed, agent, key, url, host):
    assert hosts_of(surveyed(agent, env={key: MARK, url: "https://a.test"})) == {host}
    assert hosts_of(surveyed("sh")) == {"a.test"}


def test_codexs_own_key_goes_to_openai_whatever_url_other_tools_have(person, model, home, surveyed):
    home({CODEX_LOGIN: {"OPENAI_API_KEY": f"{MARK}-own"}})
    env = {"OPENAI_BASE_URL": f"{GATEWAY}/v1", "OPENAI_API_KEY": f"{MARK}-other"}
    person.environment |= env
    assert turn(person, model, "codex", "exec", "hi") == {("api.openai.com", f"{MARK}-own")}
    assert {(it.hosts[0].host, it.secret()) for it in surveyed("codex", env=env).provisions.credentials} == {
        ("api.openai.com", f"{MARK}-own"),
        ("models.example.test", f"{MARK}-other"),
    }


def test_a_url_that_codex_does_not_read_does_not_stop_its_login(surveyed, home):
    assert stop_of(surveyed("codex", env={"OPENAI_BASE_URL": "a b", "OPENAI_API_KEY": MARK}))
    home({CODEX_LOGIN: {"tokens": {"access_token": MARK}}})
    found = surveyed("codex")
    assert not stop_of(found) and hosts_of(found) == {"chatgpt.com"}


def test_codex_with_no_login_takes_the_url_along_with_the_key(person, model):
    person.environment |= {"OPENAI_BASE_URL": f"{GATEWAY}/v1", "OPENAI_API_KEY": MARK}
    assert turn(person, model, "codex", "exec", "hi") == {("models.example.test", MARK)}


def test_a_subcommands_help_is_never_stopped(surveyed):
    assert stop_of(surveyed("claude", "mcp", env={"CLAUDE_CODE_USE_VERTEX": "1"}))
    assert not stop_of(surveyed("claude", "mcp", "add", "--help"))
    assert stop_of(surveyed("claude", "-p", "--", "--help"))


def test_a_key_that_is_handed_in_outranks_claudes_profile(surveyed):
    assert stop_of(surveyed("claude", env={"ANTHROPIC_PROFILE": "work"}))
    assert not stop_of(surveyed("claude", environment={"ANTHROPIC_API_KEY": "given"}))
