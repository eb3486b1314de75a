"""Download, but not publish."""

import json

import pytest

from containment.policy.hatches import Kind
from containment.policy.rules import Route
from tests.support.gateway import Door, allow, ask, deny, echoes, read_rest, receive, send
from tests.support.person import eventually

DOWNLOAD = Route(frozenset({"GET", "HEAD"}), "/simple/*", body=False)
AUDIT = Route(frozenset({"POST"}), "/audit")
MCP = Route(frozenset({"GET", "POST"}), "/mcp", tools=("get_*",))


@pytest.fixture
def rig(start, secure_web):
    rules = (allow("a.test", routes=(route,)) for route in (DOWNLOAD, AUDIT, MCP))
    return start(*rules, servers={"a.test": secure_web})


def call(name):
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}}


def test_the_routes_of_all_rules_pass_and_the_server_gets_the_path_that_was_judged(rig, secure_web):
    link = rig.https("a.test")
    assert ask(link, "a.test", "/x/../%73imple/@scope%2fname?a=%2e").status == 200
    assert ask(link, "a.test", "/audit", "POST", body=b"{}").status == 200
    assert secure_web.requests[0].path == "/simple/@scope%2fname?a=%2e"
    assert not rig.doors.asked


@pytest.mark.parametrize(
    "request_",
    [
        {"path": "/simple/x", "method": "PUT"},
        {"path": "/simple/x", "method": "get"},
        {"path": "/simple/x", "body": b"data"},
        {"path": "/simple/x", "headers": {"Transfer-Encoding": "chunked"}},
        {"path": "/simple/x", "headers": {"Upgrade": "websocket"}},
        {"path": "/simple/x", "headers": {"X-HTTP-Method-Override": "PUT"}},
        {"path": "/simple/x?%5Fmethod=PUT"},
        {"path": "/simple/info/refs?service=git-receive-pack"},
        {"path": "/simple/../upload"},
        {"path": "/simple/..%2Fupload"},
        {"path": "/audit/../upload", "method": "POST"},
        {"path": "/mcp", "headers": {"Upgrade": "websocket"}},
    ],
)
def test_anything_else_becomes_a_request(rig, secure_web, request_):
    response = rig.fetch("a.test", **request_)
    assert response.status == 403 and b"containment request net a.test:443" in response.content
    assert len(rig.doors.asked) == 1 and not secure_web.requests


def test_an_upload_is_held_then_sent_then_cut(rig, secure_web):
    rig.doors.asking = True
    link = rig.https("a.test")
    send(link, "a.test", "/upload?hidden", "PUT", body=bytes(100_000))
    rig.answer(door := Door())
    assert receive(link).status == 200
    assert rig.doors.asked == [("a.test:443", "PUT /upload")]
    assert secure_web.requests[0].body == bytes(100_000)
    assert [(each["verdict"], each["reason"]) for each in rig.events("http")] == [
        ("hold", "unlisted"),
        ("allow", "grant"),
    ]
    rig.call(door.shut)
    assert read_rest(link) == b""


@pytest.mark.parametrize(("kind", "status"), [(Kind.NET, 200), (Kind.OPEN_NET, 403)])
def test_only_a_grant_for_the_host_lifts_its_routes(rig, kind, status):
    rig.doors.grants["a.test"] = Door(kind=kind)
    assert rig.fetch("a.test", "/upload", "PUT").status == status


def test_open_net_does_not_release_an_upload_that_is_held(rig):
    rig.doors.asking = True
    send(link := rig.https("a.test"), "a.test", "/upload", "PUT")
    rig.answer(Door(kind=Kind.OPEN_NET))
    assert receive(link).status == 403


@pytest.mark.parametrize(("routes", "status"), [(None, 200), ((DOWNLOAD,), 403)])
@pytest.mark.parametrize("before", [(), (allow("a.test", routes=(AUDIT,)),)])
def test_always_allow_releases_what_the_new_rule_covers(start, web, before, routes, status):
    rig = start(*before, servers={"a.test": web}, asking=True)
    send(link := rig.direct("a.test", 80), "a.test", "/upload", "PUT")
    eventually(lambda: rig.doors.waiting)
    rig.doors.asking = False
    rig.call(rig.gateway.add_rule, rule := allow("a.test", routes=routes))
    rig.answer(rule)
    assert receive(link).status == status


def test_a_download_does_not_depend_on_a_grant_but_a_deny_cuts_it(rig):
    door = rig.doors.grants["a.test"] = Door()
    link = rig.https("a.test")
    assert ask(link, "a.test", "/simple/x").status == 200
    assert not door.cuts
    rig.call(rig.gateway.add_rule, deny("a.test"))
    assert read_rest(link) == b""


def test_routes_hold_for_plain_http_too(start, web):
    link = start(allow("a.test", routes=(DOWNLOAD,)), servers={"a.test": web}).proxied()
    assert ask(link, "a.test", "http://a.test/simple/x").status == 200
    assert ask(link, "a.test", "http://a.test/simple/x", "PUT").status == 403


def test_what_is_not_http_needs_a_grant(start, echo):
    rig = start(allow("a.test", routes=(DOWNLOAD,)), servers={"a.test": echo})
    assert not echoes(rig.tunnel("a.test:443"))
    rig.doors.grants["a.test"] = Door()
    assert echoes(rig.tunnel("a.test:443"))


def test_a_connection_that_says_nothing_asks_nobody(rig):
    rig.tunnel("a.test:443").close()
    eventually(lambda: rig.events("traffic", closed=True))
    assert not rig.doors.asked


@pytest.mark.parametrize("message", [{"method": "tools/list"}, {"id": 1, "result": {}}, [call("get_issue")]])
def test_mcp_passes_but_for_unlisted_tools(rig, secure_web, message):
    assert rig.fetch("a.test", "/mcp", "POST", body=json.dumps(message).encode()).status == 200
    assert secure_web.requests[0].json() == message


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        (json.dumps(call("delete")), "the MCP tool delete"),
        (json.dumps([call("get_issue"), call("delete")]), "the MCP tool delete"),
        ('{"Method": "tools\\/call", "params": {"name": "delete"}}', "the MCP tool delete"),
        ('{"method": "tools/call", "method": "ping"}', "an MCP message that cannot be read"),
        ("[" * 5000, "an MCP message that cannot be read"),
    ],
    ids=range(5),
)
def test_an_unlisted_mcp_tool_asks_first(rig, secure_web, body, detail):
    assert rig.fetch("a.test", "/mcp", "POST", body=body.encode()).status == 403
    assert rig.doors.asked == [("a.test:443", detail)] and not secure_web.requests
