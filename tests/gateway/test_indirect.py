"""The hosts that a model request names are journalled and, at the stricter levels, judged."""

import gzip
import json
import threading

import pytest

from containment.policy.rules import Route
from tests.gateway.test_broker import OURS, WEBSOCKET
from tests.support.gateway import KEY, Door, allow, ask, credential, deny, read_head, read_rest, receive, send
from tests.support.person import eventually
from tests.support.servers import Reply
from tests.support.terminal import DOWN, Terminal

FETCH = json.dumps({"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}).encode()
SERVER = json.dumps({"mcp_servers": [{"type": "url", "url": "https://b.test/docs/a-key"}]}).encode()


def images(*urls):
    parts = [{"type": "image", "source": {"type": "url", "url": url}} for url in urls]
    return json.dumps({"messages": [{"role": "user", "content": parts}]}).encode()


@pytest.fixture
def provider(start, secure_web):
    def provider(*rules, judged=True, **options):
        options.setdefault("credentials", [credential("a.test", is_for_model=True)])
        rules = allow("a.test", is_for_model=True), *rules
        return start(*rules, servers={"a.test": secure_web}, judge_indirect=judged, **options)

    return provider


def post(rig, body, headers=OURS):
    return rig.fetch("a.test", "/v1/messages", "POST", headers, body)


def post_chunked(rig, body):
    link = rig.https("a.test")
    send(link, "a.test", "/v1/messages", "POST", OURS | {"Transfer-Encoding": "chunked"})
    pieces = [body[at : at + 7000] for at in range(0, len(body), 7000)]
    link.sendall(b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""]))
    return receive(link)


def seen(rig):
    return [(it["host"], it["what"], it["verdict"], it["reason"]) for it in rig.events("indirect")]


def test_unjudged_they_pass_and_are_journalled_without_their_paths(provider, secure_web):
    rig, bodies = provider(judged=False), [SERVER, FETCH, b"not json", b"{}"]
    assert [post(rig, body).status for body in bodies] == [200] * 4
    assert [request.body for request in secure_web.requests] == bodies
    assert seen(rig) == [
        (host, what, "allow", "not-judged")
        for host, what in [("b.test", "MCP server"), ("a.test", "web_fetch"), ("a.test", "unread request")]
    ]
    assert "a-key" not in str(rig.journal)


def test_each_host_is_judged_and_one_refusal_stops_the_request(provider, secure_web):
    rig = provider(allow("b.test"), allow("d.test"), deny("d.test"))
    refused = post(rig, images("https://b.test/", "https://c.test/", "https://d.test/", "https://b.test:81/"))
    assert (refused.status, refused.refusal) == (403, "indirect") and b"c.test:443" in refused.content
    assert [reason for *_, reason in seen(rig)] == ["rule", "unlisted", "deny-rule", "unlisted"]
    assert not secure_web.requests
    assert post(rig, images("https://b.test/")).status == 200


def test_a_rules_routes_hold_for_the_provider_too(provider):
    rig = provider(allow("b.test", routes=(Route(frozenset({"GET"}), "/docs/*", False),)))
    bodies = images("https://b.test/docs/a"), images("https://b.test/docs/../a"), SERVER
    assert [post(rig, body).status for body in bodies] == [200, 403, 403]


def test_an_open_ended_tool_passes_only_when_it_is_named(provider):
    refused = post(provider(provider_tools=["web_search"]), FETCH)
    assert refused.status == 403 and b"config add network.provider_tools web_fetch" in refused.content
    assert post(provider(provider_tools=["web_fetch"]), FETCH).status == 200


@pytest.mark.parametrize("body", [b"{}", b""])
def test_a_search_by_its_path_is_the_tool_web_search(provider, secure_web, body):
    rigs = provider(), provider(provider_tools=["web_search"]), provider(judged=False)
    assert [rig.fetch("a.test", "/v1/alpha/search", "POST", OURS, body).status for rig in rigs] == [
        403,
        200,
        200,
    ]
    assert ("a.test", "web_search", "allow", "not-judged") in seen(rigs[2])
    assert len(secure_web.requests) == 2


def test_a_tool_that_keeps_to_domains_needs_the_names_below_them_too(provider):
    body = json.dumps({"tools": [{"type": "web_fetch_20250910", "allowed_domains": ["b.test"]}]}).encode()
    both = allow("b.test"), allow("*.b.test")
    rigs = provider(*both), provider(both[0]), provider(*both, deny("x.b.test"))
    assert [post(rig, body).status for rig in rigs] == [200, 403, 403]


def test_the_person_is_asked_and_the_end_of_the_grant_cuts_the_request(provider, secure_web):
    done = threading.Event()

    def endless():
        yield b"data: 1\n"
        done.wait(60)

    secure_web.handle = lambda _: Reply.events(endless())
    rig, door = provider(asking=True), Door()
    send(link := rig.https("a.test"), "a.test", "/v1/messages", "POST", OURS, SERVER)
    eventually(lambda: rig.doors.waiting)
    assert rig.doors.asked == [("b.test:443", "MCP server for a.test")] and not secure_web.requests
    rig.answer(door)
    assert read_head(link).startswith(b"HTTP/1.1 200")
    rig.call(door.shut)
    assert not read_rest(link).endswith(b"0\r\n\r\n")
    done.set()
    assert [verdict for _, _, verdict, _ in seen(rig)] == ["hold", "allow"] and not door.cuts


def test_a_compressed_or_chunked_body_is_read_and_arrives_as_it_was(provider, secure_web):
    rig, packed = provider(allow("b.test")), OURS | {"Content-Encoding": "gzip", "Content-Type": "text/x"}
    good, bad = (b" " * 300_000 + images(f"https://{host}/") for host in ("b.test", "c.test"))
    assert [post(rig, gzip.compress(body), packed).status for body in (good, bad)] == [200, 403]
    assert [post_chunked(rig, body).status for body in (good, bad)] == [200, 403]
    first, second = secure_web.requests
    assert gzip.decompress(first.body) == second.body == good
    assert first.headers.get_all("content-type") == ["application/json"]


@pytest.mark.parametrize("judged", [True, False])
def test_what_cannot_be_checked_passes_only_unjudged(provider, secure_web, monkeypatch, judged):
    monkeypatch.setattr("containment.gateway.held_bodies.MODEL_BODY_BYTES", 20_000)
    rig, large, twice = provider(judged=judged), b" " * 50_000 + b"{}", b'{"a": 1, "a": 2}'
    responses = post(rig, large), post_chunked(rig, large), post(rig, twice)
    responses += (rig.fetch("a.test", headers=OURS | WEBSOCKET),)
    assert [each.status for each in responses] == ([413, 413, 400, 426] if judged else [200] * 4)
    assert [each.body for each in secure_web.requests] == ([] if judged else [large, large, twice, b""])


def test_the_bodies_that_are_held_have_a_limit_together(provider, monkeypatch):
    monkeypatch.setattr("containment.gateway.held_bodies.MODEL_BODIES_BYTES", 100)
    rig, body = provider(), b"{}".ljust(60)
    slow = rig.https("a.test")
    send(slow, "a.test", "/", "POST", {"Content-Length": 60, "Expect": "100-continue"})
    assert read_head(slow).startswith(b"HTTP/1.1 100")
    assert post(rig, body).status == 503
    slow.sendall(body)
    assert receive(slow).status == 200
    assert [ask(slow, "a.test", "/", "POST", OURS, body).status for _ in range(2)] == [200, 200]


def test_a_models_host_is_judged_though_its_key_was_handed_in(provider):
    rig, theirs = provider(credentials=[]), {"x-api-key": KEY}
    assert [post(rig, body, theirs).status for body in (b"{}", SERVER)] == [200, 403]


@pytest.mark.parametrize("key", [(), ("--env", f"ANTHROPIC_API_KEY={KEY}")], ids=["no key", "handed in"])
def test_a_local_model_is_judged_though_no_key_is_brokered(person, web, key):
    curl = "curl -s -o /dev/null -w '%{http_code} ' -H \"x-api-key: $ANTHROPIC_API_KEY\""
    urls = "$ANTHROPIC_BASE_URL", f"127.0.0.1:{web.port}"
    script = "".join(
        f"{curl} -d '{it.decode()}' {url}/v1/messages;" for url in urls for it in (b"{}", SERVER)
    )
    env = {"ANTHROPIC_BASE_URL": f"http://localhost:{web.port}"}
    result = person.sh(script, "--name", "h", "--level", "hardened", *key, env=env)
    assert result.stdout.split() == ["200", "403"] * 2
    assert [request.body for request in web.requests] == [b"{}"] * 2
    assert {(it["host"], it["verdict"]) for it in person.log("h", "indirect")} == {("b.test", "deny")}
    assert person.sh(script, *key, env=env).stdout.split() == ["200"] * 4


@pytest.mark.slow
@pytest.mark.both_users
def test_a_session_shows_them_in_the_summary_the_log_the_panel_and_the_review(person, authority, secure_web):
    person.environment |= authority.environment | {"ANTHROPIC_API_KEY": KEY}
    curl = "curl -s -o /dev/null -w '%{http_code} ' -H \"x-api-key: $ANTHROPIC_API_KEY\""
    bodies = SERVER, FETCH, images("https://c.test/a.png")
    script = "".join(f"{curl} -d '{it.decode()}' https://api.anthropic.com/v1/messages;" for it in bodies)
    flags = "--resolve", secure_web.pin("api.anthropic.com"), "--allow", "c.test"

    result = person.sh(script, "--name", "h", "--level", "hardened", *flags)
    assert result.stdout.split() == ["403", "403", "200"]
    assert "b.test:443 (unlisted" in result.stderr and "network.provider_tools web_fetch" in result.stderr
    log = person.containment("log", "h", "--event", "indirect").stdout
    assert "b.test:443 deny MCP server via=api.anthropic.com" in log and "any host deny web_fetch" in log

    person.containment("config", "add", "network.provider_tools", "web_fetch")
    assert person.sh(script, "--level", "hardened", *flags).stdout.split() == ["403", "200", "200"]

    with Terminal(person, "--name", "s", *flags, "--", "sh", "-c", f"{script} touch a; read _") as terminal:
        terminal.wait_for("200 200 200")
        terminal.wait_for("✓ b.test", "✓ provider's web_fetch", "✓ c.test", "1×  indirect")
        terminal.command("n")
        terminal.type(DOWN)
        terminal.wait_for("web_fetch via")
    with Terminal(person, "review", "s") as terminal:
        terminal.wait_for("b.test", "provider's web_fetch")
