"""Keys stay outside."""

import base64
import gzip
import itertools
import json
import socket
import threading
from urllib.parse import quote

import pytest

from containment.errors import ContainmentError
from containment.policy.hatches import Kind
from containment.policy.rules import Route
from tests.support.gateway import (
    KEY,
    PLACEHOLDER,
    Door,
    allow,
    ask,
    credential,
    deny,
    read_exactly,
    read_head,
    read_rest,
    receive,
    send,
)
from tests.support.person import eventually
from tests.support.servers import Authority, HttpServer, Reply

OURS = {"Authorization": f"Bearer {PLACEHOLDER}"}
WEBSOCKET = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Key": "AAAA"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


@pytest.fixture
def brokered(start, secure_web):
    def brokered(*rules, server=secure_web, **options):
        return start(
            *(rules or [allow("a.test"), allow("b.test")]),
            servers={"a.test": server, "b.test": server},
            credentials=[credential("a.test", **{"headers": ("authorization", "x-api-key")} | options)],
        )

    return brokered


@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("X-Api-Key", str),
        ("Authorization", "Bearer {}".format),
        ("authorization", "token {}".format),
        ("Authorization", "Basic {}".format),
        ("Authorization", lambda token: basic(f"x-access-token:{token}")),
        ("Authorization", lambda token: basic(f"{token}:")),
    ],
)
def test_the_placeholder_becomes_the_key(brokered, secure_web, name, wrap):
    rig = brokered()
    assert rig.fetch("a.test", headers={name: wrap(PLACEHOLDER)}).status == 200
    assert secure_web.requests[0].headers[name] == wrap(KEY)
    assert KEY not in str(rig.journal)


def test_a_client_that_ignores_the_proxy_or_sends_it_a_whole_url_is_brokered_too(brokered, secure_web):
    rig = brokered()
    ask(rig.secure(rig.direct("a.test", 443), "a.test"), "a.test", headers=OURS)
    ask(rig.proxied(), "a.test", "https://a.test/", headers=OURS)
    assert [request.headers["Authorization"] for request in secure_web.requests] == [f"Bearer {KEY}"] * 2


def test_the_key_goes_into_no_url_body_other_header_or_other_host(brokered, secure_web):
    rig = brokered()
    others = {"X-Goog-Api-Key": PLACEHOLDER, "User-Agent": PLACEHOLDER}
    rig.fetch("a.test", f"/{PLACEHOLDER}?key={PLACEHOLDER}", "POST", others, PLACEHOLDER.encode())
    rig.fetch("b.test", headers=OURS)
    assert len(secure_web.requests) == 2
    assert all(KEY not in f"{each.path}{each.headers}{each.body}" for each in secure_web.requests)


def test_a_redirect_is_handed_to_the_client(brokered, secure_web):
    secure_web.handle = lambda _: Reply(status=307, headers={"Location": "https://b.test/"})
    assert brokered().fetch("a.test", headers=OURS).status == 307
    assert len(secure_web.requests) == 1


def test_each_of_a_hosts_credentials_has_its_own_placeholder(start, secure_web):
    login = credential(
        "a.test", name="login", placeholder="other", secret=lambda: "token", headers=("a", "b")
    )
    rig = start(allow("a.test"), servers={"a.test": secure_web}, credentials=[credential("a.test"), login])
    rig.fetch("a.test", headers=OURS | {"A": "other", "B": "Bearer other"})
    headers = secure_web.requests[0].headers
    assert (headers["Authorization"], headers["A"], headers["B"]) == (
        f"Bearer {KEY}",
        "token",
        "Bearer token",
    )


def test_a_renewed_secret_is_used_on_a_connection_that_is_open(start, secure_web):
    rotating = credential("a.test", secret=iter(["first\n", "second"]).__next__, headers=("x-api-key",))
    seconds = itertools.count().__next__
    rig = start(allow("a.test"), servers={"a.test": secure_web}, credentials=[rotating], clock=seconds)
    link = rig.https("a.test")
    for _ in range(2):
        ask(link, "a.test", headers={"X-Api-Key": PLACEHOLDER})
    assert [request.headers["X-Api-Key"] for request in secure_web.requests] == ["first", "second"]
    assert secure_web.accepted == 1


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/admin"),
        ("GET", "/v1/../admin"),
        ("GET", "/v1/%2e%2e/admin"),
        ("GET", "/v1/..%2fadmin"),
        ("TRACE", "/v1/x"),
    ],
)
def test_the_key_goes_only_on_its_paths(brokered, secure_web, method, path):
    rig = brokered(paths=("/v1/*",))
    assert rig.fetch("a.test", path, method, OURS).refusal == "side-path"
    assert not secure_web.requests and not rig.doors.asked
    assert rig.fetch("a.test", "/v1/x", headers=OURS).status == 200


def test_the_key_goes_over_plain_http_only_to_the_persons_own_endpoint(brokered, web):
    assert ask(brokered(server=web).proxied(), "a.test", "http://a.test/", headers=OURS).status == 403
    assert not web.requests
    ask(brokered(server=web, plain_http=True).direct("a.test", 80), "a.test", headers=OURS)
    assert web.requests[0].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.slow
def test_the_key_goes_only_to_a_server_that_proves_its_name(brokered, authority, tmp_path):
    for tls in (Authority(tmp_path), authority.context("b.test")):
        with HttpServer(tls=tls) as impostor:
            response = brokered(server=impostor).fetch("a.test", headers=OURS)
            assert response.status == 502 and b"SSL_CERT_FILE" in response.content
            assert not impostor.requests


@pytest.mark.parametrize(
    ("host", "path"), [("b.test", "/"), ("a.test:8443", "/"), ("a.test", "https://b.test/")]
)
def test_the_key_goes_only_where_every_name_agrees(brokered, secure_web, host, path):
    assert ask(brokered().https("a.test"), host, path, headers=OURS).refusal == "other-name"
    assert not secure_web.requests


@pytest.mark.parametrize(
    "request_",
    [
        {"headers": {"Authorization": "Bearer theirs"}},
        {"headers": {"Authorization": f"Bearer theirs, Bearer {PLACEHOLDER}"}},
        {"headers": {"Authorization": basic("me:theirs")}},
        {"headers": {"Authorization": basic(f"{PLACEHOLDER}:theirs")}},
        {"headers": {"Authorization": basic(f"{'theirs' * 7}:{PLACEHOLDER}")}},
        {"headers": [("X-Api-Key", PLACEHOLDER), ("X-Api-Key", "theirs")]},
        *(
            {"headers": OURS | {name: "theirs"}}
            for name in ("X-Api-Key", "x_api_key", "api-key", "X-Goog-Api-Key", "Private-Token", "Cookie")
        ),
        {"headers": WEBSOCKET | {"Sec-WebSocket-Protocol": "realtime, openai-insecure-api-key.theirs"}},
        *(
            {"headers": OURS, "path": f"/?{query}=theirs"}
            for query in ("key", "a=1&access_token", "%6Bey", "a=1;API_KEY", "$key")
        ),
        {"method": "POST", "headers": OURS | FORM, "body": b"a=1&access_token=theirs"},
    ],
)
def test_a_foreign_credential_is_refused_wherever_it_rides(brokered, secure_web, request_):
    rig = brokered()
    assert rig.fetch("a.test", **request_).refusal == "foreign-credential"
    assert not secure_web.requests and "theirs" not in str(rig.journal)
    assert rig.fetch("b.test", **request_).status == 200


def test_what_only_resembles_a_credential_passes(brokered, secure_web):
    names = ("Idempotency-Key", "X-Session-Id", "session_id", "Npm-Auth-Type", "X-Goog-Api-Client")
    headers = OURS | FORM | dict.fromkeys(names, "1") | {"X-Api-Key": ""}
    path = "/v1/messages/count_tokens?beta=true&pageToken=2&max_tokens=3"
    assert brokered().fetch("a.test", path, "POST", headers, b"a=1&b=2").status == 200
    assert (secure_web.requests[0].path, secure_web.requests[0].body) == (path, b"a=1&b=2")


@pytest.mark.parametrize(
    "path",
    [
        "/v1/oauth/token",
        "/token",
        "//OAuth/./%74oken/;a",
        "/login/oauth/access_token",
        "/api/oauth/claude_cli/create_api_key",
        "/Mint/x",
    ],
)
def test_token_endpoints_are_not_forwarded(brokered, secure_web, path):
    assert brokered(token_paths=("/mint/*",)).fetch("a.test", path, "POST", OURS).refusal == "token-endpoint"
    assert not secure_web.requests


def test_a_package_may_be_called_token(brokered):
    assert brokered().fetch("a.test", "/token", headers=OURS).status == 200


@pytest.mark.parametrize("shape", ["whole", "split", "gzip"])
def test_the_key_is_stripped_from_headers_and_error_bodies(brokered, secure_web, shape):
    def complain(request):
        text = json.dumps([KEY, quote(KEY, safe=""), request.headers["Authorization"]]).encode()
        body = {"whole": text, "split": [text[:9], text[9:]], "gzip": gzip.compress(text)}[shape]
        encoding = {"Content-Encoding": "gzip"} if shape == "gzip" else {}
        return Reply(body, 401, {"X-Echo": f"was {KEY}", "Set-Cookie": "session=1"} | encoding)

    secure_web.handle = complain
    login = basic(f"me:{PLACEHOLDER}")
    response = brokered().fetch("a.test", headers={"Authorization": login, "Accept-Encoding": "br, gzip"})
    assert json.loads(response.content) == [PLACEHOLDER, PLACEHOLDER, login]
    assert (response.status, response.headers["X-Echo"]) == (401, f"was {PLACEHOLDER}")
    assert "Set-Cookie" not in response.headers
    assert secure_web.requests[0].headers["Accept-Encoding"] == "gzip"


@pytest.mark.parametrize(
    "reply", [Reply(KEY.encode(), 500, {"Content-Encoding": "br"}), Reply(bytes(2**20) + KEY.encode(), 500)]
)
def test_an_error_body_that_cannot_be_checked_is_withheld(brokered, secure_web, reply):
    secure_web.handle = lambda _: reply
    response = brokered().fetch("a.test", headers=OURS)
    assert response.status == 500 and b"withheld" in response.content


def test_a_broken_response_is_not_quoted(brokered, secure_web):
    secure_web.handle = lambda request: request.connection.sendall(f"{KEY}\r\n\r\n".encode())
    rig = brokered()
    response = rig.fetch("a.test", headers=OURS)
    assert response.status == 502 and KEY not in f"{response.content}{response.reason}{rig.journal}"


@pytest.mark.parametrize(
    "outcome", [ContainmentError("The vault is locked."), ValueError(KEY), f"{KEY}\nX: 1", ""]
)
def test_a_missing_secret_is_explained_to_the_person_and_leaks_nothing(brokered, secure_web, outcome):
    def secret():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    rig = brokered(secret=secret)
    response = rig.fetch("a.test", headers=OURS)
    assert response.refusal == "no-secret" and not secure_web.requests
    assert KEY not in f"{response.content}{rig.journal}" and b"vault" not in response.content
    assert ("vault" in str(rig.journal)) == isinstance(outcome, ContainmentError)


def test_each_event_of_a_stream_arrives_before_the_next_is_made(brokered, secure_web):
    arrived = threading.Semaphore(0)

    def events():
        for number in range(3):
            yield b"data: %d\n\n" % number
            assert arrived.acquire(timeout=60)

    secure_web.handle = lambda _: Reply.events(events())
    link = brokered().https("a.test")
    send(link, "a.test", "/v1/messages", "POST", OURS, b"{}")
    response = receive(link, whole=False)
    for number in range(3):
        assert response.read(9) == b"data: %d\n\n" % number
        arrived.release()
    assert response.read() == b""


@pytest.mark.parametrize("body", [b"", b"{}"])
def test_a_client_that_gives_up_hangs_up_on_the_model(brokered, secure_web, body):
    secure_web.handle = lambda request: request.connection.recv(1) or None
    rig = brokered()
    with rig.https("a.test") as link:
        send(link, "a.test", headers=OURS, body=body)
        eventually(lambda: secure_web.requests)
    eventually(lambda: not secure_web.open and rig.events("http", status=None))


def test_a_websocket_is_brokered_and_then_passes_both_ways(brokered, secure_web):
    def talk(request):
        request.connection.sendall(
            b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nfirst"
        )
        request.connection.sendall(request.connection.recv(99).upper())

    secure_web.handle = talk
    link = brokered().https("a.test")
    send(link, "a.test", headers=OURS | WEBSOCKET)
    assert b"Upgrade: websocket" in read_head(link)
    assert read_exactly(link, 5) == b"first"
    link.sendall(b"frame")
    assert read_rest(link) == b"FRAME"
    assert secure_web.requests[0].headers["Authorization"] == f"Bearer {KEY}"


def test_a_rule_can_turn_websockets_away_with_426(brokered):
    rig = brokered(allow("a.test", websockets=False))
    assert rig.fetch("a.test", headers=OURS | WEBSOCKET).status == 426
    assert rig.fetch("a.test", headers=OURS).status == 200


def test_having_a_credential_allows_no_host(brokered):
    assert receive(brokered(allow("b.test")).connect("a.test:443")).refusal == "unlisted"


@pytest.mark.parametrize("rule", [allow("b.test"), allow("a.test", routes=(Route(frozenset({"GET"})),))])
def test_a_credential_grant_opens_its_hosts_until_it_ends(brokered, secure_web, rule):
    rig = brokered(rule, needs_grant=True)
    door = rig.doors.grants["model"] = Door(kind=Kind.CREDENTIAL)
    link = rig.https("a.test")
    assert ask(link, "a.test", method="POST", body=b"first, without a login").status == 200
    assert ask(link, "a.test", method="POST", headers=OURS, body=b"push").status == 200
    assert secure_web.requests[1].headers["Authorization"] == f"Bearer {KEY}"
    rig.call(door.shut)
    assert read_rest(link) == b""


def test_a_placeholder_without_its_grant_says_how_to_ask(brokered, secure_web):
    response = brokered(needs_grant=True).fetch("a.test", headers=OURS)
    assert b"containment request credential model" in response.content
    assert not secure_web.requests


def test_a_host_with_a_credential_to_grant_is_refused_with_its_name(brokered):
    unlisted = brokered(allow("b.test"), needs_grant=True)
    assert "containment request credential model" in receive(unlisted.connect("a.test:443")).reason
    assert "credential" not in receive(unlisted.connect("c.test:443")).reason
    reads = brokered(allow("a.test", routes=(Route(frozenset({"GET"})),)), needs_grant=True)
    assert b"containment request credential model" in reads.fetch("a.test", method="POST").content


def test_only_so_many_large_bodies_are_held_at_once(brokered, monkeypatch):
    monkeypatch.setattr("containment.gateway.exchange.LARGE_BODIES", 1)
    rig, large = brokered(), b"a" * 100_000
    slow = rig.https("a.test")
    send(
        slow, "a.test", method="POST", headers=FORM | {"Content-Length": len(large), "Expect": "100-continue"}
    )
    assert b" 100 " in read_head(slow)
    assert rig.fetch("a.test", method="POST", headers=FORM, body=large).status == 503
    assert rig.fetch("a.test", method="POST", headers=FORM, body=b"a=small").status == 200
    slow.sendall(large)
    assert receive(slow).status == 200
    eventually(lambda: rig.fetch("a.test", method="POST", headers=FORM, body=large).status == 200)


def test_a_deny_beats_a_credential_grant(brokered):
    rig = brokered(deny("a.test"), needs_grant=True)
    rig.doors.grants["model"] = Door(kind=Kind.CREDENTIAL)
    assert receive(rig.connect("a.test:443")).refusal == "deny-rule"


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1"])
def test_a_local_model_is_brokered_for_as_long_as_its_port_is_granted(start, web, name):
    rig = start(credentials=[credential(f"localhost:{web.port}", plain_http=True)])
    assert rig.gateway.brokers_host_port(web.port) and not rig.gateway.brokers_host_port(1)
    inside, outside = socket.socketpair()
    with inside:
        rig.call(rig.gateway.accept_host_port, outside, web.port, door := Door(kind=Kind.HOST_PORT))
        assert ask(inside, f"{name}:{web.port}", headers=OURS).status == 200
        assert web.requests[0].headers["Authorization"] == f"Bearer {KEY}"
        rig.call(door.shut)
        assert read_rest(inside) == b""
