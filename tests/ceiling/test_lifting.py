"""Real sessions in which a person tries each way to lift the team's policy."""

import json
import shlex

import pytest

from tests.ceiling.member import CONTACT, FILE, names_the_policy
from tests.support.box import FETCH, Box
from tests.support.servers import Authority, HttpServer, Reply

MODEL_HOST, MODEL = "api.anthropic.com", "claude-sonnet-4-5"


def post(url, body):
    return f'{FETCH} {url}/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" -d {shlex.quote(json.dumps(body))}'


def use_a_model(member):
    member.environment["ANTHROPIC_API_KEY"] = "made-up-key"
    member.write({"profiles/sh.toml": 'version = 1\nproviders = ["anthropic"]\n'}, member.config)


@pytest.mark.slow
def test_the_lowest_level_holds_for_a_start_a_resume_a_fork_and_a_check(member):
    script = f"touch made && echo wrote; {FETCH} http://a.test/; true"
    with HttpServer() as server:
        flags = "--level", "standard", *server.allow("a.test"), "--grant", "open-net"
        member.sh("touch made", "--name", "with-history")
        member.write({"config.toml": "full_history = false"}, member.config)
        assert member.sh(script, "--name", "old", *flags).stdout == "wrote\nhello\n"
        member.containment("fork", "old", "--name", "forked")
        member.set_policy('level = "hardened"')
        member.write({"config.toml": "read_only = false\nhatches.kinds = ['open-net']"}, member.config)

        new = member.sh(script, *flags)
        for lost in ("level to hardened", "read_only to true", "network.allow: a.test", "grants: open-net"):
            assert any(lost in line and names_the_policy(line) for line in new.stderr.splitlines()), lost
        for said in (
            new,
            member.containment("resume", "old", "--level", "standard"),
            member.containment("exec", "forked", "--", "sh", "-c", script),
            member.containment("check", "old", "--", "sh", "-c", script),
        ):
            assert "wrote" not in said.stdout and names_the_policy(said.stdout)
        assert len(server.requests) == 1
    assert member.json("status", "old")["level"] == "hardened"
    member.refused("resume", "with-history")
    member.refused("demo")


@pytest.mark.slow
def test_only_the_permitted_backends_start(member):
    member.set_policy('backends = ["landlock"]')
    member.sh("true", "--name", "box")
    assert member.json("status", "box")["backend"] == "landlock"
    assert "not bwrap (--backend)" in member.refused("run", "--backend", "bwrap", "true")
    member.refused("explain", "--backend", "bwrap")
    member.refused("image", "build", "--backend", "docker")
    member.set_policy('backends = ["bwrap"]')
    member.refused("run", "--image", "debian", "true")
    member.refused("run", "--level", "paranoid", "true")
    member.set_policy('backends = ["docker"]')  # there is no engine, and bubblewrap must not stand in
    member.refused("run", "true")


@pytest.mark.slow
def test_nothing_reaches_a_host_outside_the_ceiling(member):
    member.environment["TOKEN"] = "made-up"
    member.write(
        {"config.toml": '[credentials.out]\nenv = "TOKEN"\nhosts = ["out.test"]\ngrant = true'}, member.config
    )
    with HttpServer() as inside, HttpServer() as outside, HttpServer() as local:
        member.set_policy(
            f'network.ceiling = ["*.in.test", "localhost:{local.port}"]\nnetwork.deny = ["bad.in.test"]'
        )
        pins = [inside.pin("a.in.test"), inside.pin("b.in.test"), outside.pin("bad.in.test")]
        flags = [word for pin in [*pins, "c.in.test=192.0.2.1:80"] for word in ("--resolve", pin)]
        box = Box(member, "--ask", "--allow", "a.in.test,bad.in.test", *outside.allow("out.test"), *flags)
        assert box.ok(f"{FETCH} http://a.in.test/") == "hello"
        assert FILE in box.grant("open-net")["usage"]
        assert box.ok(f"{FETCH} http://b.in.test/") == "hello"
        box.grant("net", "*.in.test")
        for url in ("out.test", "bad.in.test", f"127.0.0.1:{outside.port}"):
            assert names_the_policy(box.ok(f"{FETCH} --noproxy '' http://{url}/"))
        assert names_the_policy(box.ok(f"{FETCH} --noproxy '*' http://out.test/"))
        for grant in (
            "net out.test",
            "net *.out.test",
            f"host-port {outside.port}",
            "credential out",
            "command id",
        ):
            assert names_the_policy(box.fails(f"containment request {shlex.join(grant.split())}"))
        member.refused("grant", "box", "host-port", str(outside.port), "--yes")
        member.refused("grant", "box", "net", "out.test", "--always")
        box.grant("host-port", str(local.port))
        assert box.ok(f"{FETCH} http://localhost:{local.port}/") == "hello"
        assert not member.json("requests", "box") and not outside.accepted
    said = box.finish()
    assert "network.allow: bad.in.test" in said and "network.resolve: c.in.test" in said
    assert "does not permit a host that was tried" in said
    member.refused("run", "--grant", "net=out.test", "true")
    member.refused("image", "build")


@pytest.mark.slow
def test_a_profile_a_remote_and_a_provider_reach_no_further(member):
    use_a_model(member)
    member.git("remote", "add", "origin", "https://forge.test/app.git")
    authority = Authority(member.root)
    member.environment |= authority.environment
    remote = {"mcp_servers": [{"type": "url", "url": "https://out.test/"}]}
    search = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    with HttpServer(tls=authority) as model:

        def ask(*bodies):
            script = "; ".join(post(f"https://{MODEL_HOST}", body) for body in bodies)
            return member.sh(f"{script}; true", "--resolve", model.pin(MODEL_HOST))

        member.write({"config.toml": 'network.provider_tools = ["web_search"]'}, member.config)
        member.set_policy('network.deny = ["out.test"]')
        first, second = ask(remote, search).stdout.splitlines()
        assert names_the_policy(first) and second == "hello"

        member.set_policy(f'network.ceiling = ["{MODEL_HOST}"]')
        said = ask(remote, search, {})
        *refusals, answer = said.stdout.splitlines()
        assert list(map(names_the_policy, refusals)) == [True, True] and answer == "hello"
        assert "does not permit forge.test" in said.stderr

        member.set_policy("network.ceiling = []")
        assert f"does not permit the model's host {MODEL_HOST}" in ask({}).stderr
        member.set_policy("network.offline = true")
        said = member.sh(f"{FETCH} http://a.test/", "--allow", "a.test")
        assert names_the_policy(said.stdout) and said.stderr.count("--allow") == 1
        assert len(model.requests) == 2


@pytest.mark.slow
def test_a_local_models_port_is_a_grant_unless_the_ceiling_lists_it(member):
    use_a_model(member)
    with HttpServer() as model:
        member.environment["ANTHROPIC_BASE_URL"] = url = f"http://localhost:{model.port}"
        for text in ('hatches.kinds = ["net"]', "network.ceiling = []"):
            member.set_policy(text)
            assert "does not permit the local model" in member.sh(post(url, {}), status=7).stderr
        member.set_policy('hatches.longest = "1m"')
        assert "closes the local model's" in member.sh(post(url, {})).stderr
        member.set_policy(f'level = "hardened"\nhatches.longest = "1m"\nnetwork.ceiling = ["{url}"]')
        box = Box(member)
        assert box.ok(post(url, {})) == "hello" and member.json("grants", "box")[0]["remaining"] is None


def test_no_grant_outlasts_the_longest(member):
    member.set_policy('hatches.longest = "1h"')
    box = Box(member, "--grant", "net=a.test")
    assert names_the_policy(box.host("grant", "net", "b.test", "--for", "session").stdout)
    assert not names_the_policy(box.host("grant", "net", "c.test", "--for", "1h").stdout)
    box.send("containment request net d.test --for 2h")
    box.host("approve", box.request()["id"], "--for", "2h")
    assert names_the_policy(box.receive().text)
    assert [0 < grant["remaining"] <= 3600 for grant in member.json("grants", "box")] == [True] * 4
    assert "ends the grant net=a.test after 1h" in box.finish()


def test_always_allow_is_no_way_round_a_policy_without_rules(member):
    member.set_policy("network.allow = []")
    box = Box(member)
    member.refused("grant", "box", "net", "a.test", "--always")
    assert box.grant("net", "a.test") and not (member.config / "managed.toml").exists()


@pytest.mark.slow
def test_the_budget_can_be_raised_up_to_the_teams_and_no_further(member):
    use_a_model(member)
    member.set_policy('limits.budget = "250tokens"')
    reply = Reply.json({"model": MODEL, "usage": {"input_tokens": 100, "output_tokens": 0}})
    with HttpServer(lambda request: reply) as model:
        member.environment["ANTHROPIC_BASE_URL"] = url = f"http://localhost:{model.port}"
        call = post(url, {"model": MODEL, "messages": []})
        box = Box(member, "--budget", "200tokens")
        assert box.ok(f"{call}; {call}; {call}").count("budget is spent") == 1
        request = box.request()
        assert request["target"] == "250tokens"
        member.refused("approve", "box", request["id"], "--budget", "251tokens")
        box.host("approve", request["id"], "--budget", "1000usd")  # the team's tokens stay
        assert "usage" in box.ok(call) and names_the_policy(box.ok(call))
        assert not member.json("requests", "box")
        box.finish()
        assert (
            "budget to 250tokens"
            in member.containment("resume", "box", "--budget", "unlimited", input=call).stderr
        )
        assert len(model.requests) == 3


def test_the_budget_holds_for_a_key_that_is_handed_in_and_in_a_check(member):
    member.set_policy('limits.budget = "100tokens"')
    authority = Authority(member.root)
    member.environment |= authority.environment
    reply = Reply.json({"model": MODEL, "usage": {"input_tokens": 100, "output_tokens": 0}})
    with HttpServer(lambda request: reply, tls=authority) as model:
        call = post(f"https://{MODEL_HOST}", {"model": MODEL, "messages": []})
        script = f"touch made; ANTHROPIC_API_KEY=own; {call}; {call}"
        flags = "--name", "box", "--allow", MODEL_HOST, "--resolve", model.pin(MODEL_HOST)
        assert names_the_policy(member.sh(script, *flags).stdout)
        assert names_the_policy(member.containment("check", "box", "--", "sh", "-c", script).stdout)
        assert len(model.requests) == 2  # one of the session, and one of its check


def test_a_limit_of_the_teams_that_ends_a_session_is_named(member):
    member.set_policy('limits.timeout = "1s"')
    assert names_the_policy(member.sh("sleep 600", status=124).stderr)


@pytest.mark.slow
def test_explain_status_config_and_doctor_show_it(member):
    member.sh("true", "--name", "before")
    member.set_policy('limits.memory = "1G"\nhatches.longest = "15m"\nnetwork.ceiling = ["a.test"]')
    assert "limits.memory to 1 GiB" in member.sh("true", "--name", "box", "--memory", "unlimited").stderr
    assert member.log("box", "plan")[0]["limits"]["memory"] == 1 << 30
    for words in (["explain"], ["status", "box"], ["config"], ["doctor"]):
        said = member.containment(*words).stdout
        assert names_the_policy(said) and "hatches.longest" in said and "15m" in said
    shown = member.json("status", "box")["team_policy"]
    assert (shown["file"], shown["contact"], shown["settings"]["network.ceiling"]) == (
        FILE,
        CONTACT,
        ["a.test"],
    )
    assert member.json("status", "before")["team_policy"] is None
    assert member.json("explain")["team_policy"][0]["key"] == "limits.memory"
    assert member.json("config", "show", "limits.memory")[0]["origin"] == f"team policy {FILE}"
    (answer,) = member.json("explain", "--allow", "b.test", "--host", "b.test")
    assert answer["verdict"] == "denied" and names_the_policy(answer["reason"])
    assert names_the_policy(member.containment("config", "add", "network.allow", "b.test").stderr)


@pytest.mark.slow
def test_verify_works_under_a_policy(member):
    (journals := member.root / "journals").mkdir()
    member.set_policy(f'network.ceiling = []\nhatches.longest = "1m"\njournals = "{journals}"')
    report = member.json("verify", "--only=network", "--only=ceiling")
    verdicts = {probe["name"]: probe["verdict"] for probe in report["probes"]}
    assert {verdicts[name] for name in verdicts if name.startswith(("ceiling", "unlisted"))} == {"blocked"}
    assert not list(journals.iterdir())
