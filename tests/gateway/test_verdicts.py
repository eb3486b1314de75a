"""Who gets through, who is asked, and what shuts a connection."""

import socket

import pytest

from containment.gateway.doors import Refusal
from containment.policy.rules import Reason, Route
from tests.support.gateway import (
    Door,
    allow,
    ask,
    deny,
    echoes,
    read_exactly,
    read_head,
    read_rest,
    receive,
    send,
)
from tests.support.person import eventually
from tests.support.servers import Authority, EchoServer, HttpServer

HOW_TO_ASK = 'containment request net a.test:{} --reason "…"'


@pytest.fixture
def lookups(monkeypatch):
    """Stands for the host's resolver, which finds every name at 127.0.0.1. It lists what was looked up."""
    names = []

    async def getaddrinfo(self, host, *_, **__):
        names.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", 0))]

    monkeypatch.setattr("uvloop.Loop.getaddrinfo", getaddrinfo)
    return names


def test_an_allowed_host_is_tunnelled_and_counted(start, echo):
    rig = start(allow("a.test"), servers={"a.test": echo})
    with rig.tunnel("A.Test.:443") as link:
        assert echoes(link, bytes(5000))
    (closed,) = eventually(lambda: rig.events("traffic", closed=True, cut=False))
    assert rig.events("connection", id=closed["id"], host="a.test", port=443, verdict="allow", reason="rule")
    for direction in ("sent", "received"):
        assert 5000 <= sum(entry[direction] for entry in rig.events("traffic")) < 5100


def test_a_tunnel_shows_the_servers_own_certificate(start, secure_web):
    rig = start(allow("a.test"), servers={"a.test": secure_web})
    for link in (rig.https("a.test"), rig.secure(rig.direct("a.test", 443), "a.test")):
        assert "Test CA" in str(link.getpeercert()["issuer"])
        assert ask(link, "a.test").content == b"hello\n"


@pytest.mark.parametrize("target", ["b.test:443", "a.test:22", "sub.a.test:443", "127.0.0.1:443"])
def test_what_is_not_allowed_is_neither_resolved_nor_dialled(start, echo, lookups, target):
    rig = start(allow("a.test"), servers={"a.test": echo})
    assert receive(rig.connect(target)).refusal == "unlisted"
    assert (echo.accepted, lookups) == (0, [])


def test_a_pin_allows_nothing(start, echo):
    assert receive(start(servers={"a.test": echo}).connect("a.test:443")).status == 403


def test_a_refusal_says_how_to_ask_in_whatever_the_client_speaks(start):
    rig = start()
    assert "containment request net a.test:443" in receive(rig.connect("a.test:443")).reason
    for link, path, port in (
        (rig.proxied(), "http://a.test/", 80),
        (rig.direct("a.test", 80), "/", 80),
        (rig.secure(rig.direct("a.test", 443), "a.test"), "/", 443),
    ):
        response = ask(link, "a.test", path)
        assert response.status == 403
        assert HOW_TO_ASK.format(port) in response.content.decode()
    assert HOW_TO_ASK.format(22) in read_rest(rig.direct("a.test", 22)).decode()


def test_a_refusal_is_readable_after_a_large_upload(start):
    assert ask(start().proxied(), "a.test", "http://a.test/", "PUT", body=bytes(8_000_000)).status == 403


def test_a_deny_beats_an_allow_and_a_grant_and_asks_nobody(start, echo):
    rig = start(
        allow("*.a.test"), deny("x.a.test"), servers={"x.a.test": echo, "y.a.test": echo}, asking=True
    )
    rig.doors.grants["x.a.test"] = Door()
    assert receive(rig.connect("x.a.test:443")).refusal == "deny-rule"
    assert echoes(rig.tunnel("y.a.test:443"))
    assert not rig.doors.asked


def test_offline_allows_nothing_and_asks_nobody(start, echo):
    rig = start(allow("a.test"), servers={"a.test": echo}, offline=True, asking=True)
    assert {receive(rig.connect(f"{host}:443")).refusal for host in ("a.test", "b.test")} == {"offline"}
    assert not rig.doors.asked


def test_a_side_host_gets_its_403_inside_tls_until_it_is_granted(start, secure_web):
    rig = start(deny("a.test", quiet=True), servers={"a.test": secure_web}, asking=True)
    assert rig.fetch("a.test").refusal == "side-host"
    assert not rig.doors.asked and not secure_web.accepted
    rig.doors.grants["a.test"] = Door()
    assert rig.fetch("a.test").status == 200


def test_a_held_connection_goes_on_when_approved_and_is_cut_when_the_door_shuts(start, echo):
    rig = start(servers={"a.test": echo}, asking=True)
    link = rig.direct("a.test", 5432)
    link.sendall(b"\0early")
    eventually(lambda: rig.events("connection", verdict="hold", request="r1"))
    assert not echo.accepted
    rig.answer(door := Door())
    assert read_exactly(link, 6) == b"\0early"
    rig.call(door.shut)
    with pytest.raises(ConnectionResetError):
        link.recv(1)
    eventually(lambda: not echo.open)
    assert [(entry["id"], entry["verdict"]) for entry in rig.events("connection")] == [
        (1, "hold"),
        (1, "allow"),
    ]
    assert rig.events("connection", grant="g1") and rig.events("traffic", cut=True)
    assert not door.cuts


def test_a_door_that_has_shut_admits_nothing(start, echo):
    rig = start(servers={"a.test": echo}, asking=True)
    link = rig.direct("a.test", 5432)
    link.sendall(b"\0early")
    rig.answer(Door(is_shut=True))
    assert read_rest(link) == b""


def test_the_persons_note_reaches_the_agent_as_text(start):
    rig = start(asking=True)
    link = rig.connect("a.test:443")
    rig.answer(Refusal(Reason.DENIED, "r1", "use the mirror\r\nX-Injected: 1"))
    response = receive(link)
    assert b"use the mirror" in response.content and "X-Injected" not in response.headers
    assert rig.events("connection", verdict="deny", reason="denied", request="r1")


def test_no_answer_means_no(start):
    rig = start(asking=True, hold=0.05)
    assert receive(rig.connect("a.test:443")).refusal == "no-answer"
    assert not rig.doors.waiting


def test_a_hold_ends_when_its_client_leaves(start):
    rig = start(asking=True, hold=3600)
    with rig.connect("a.test:443"):
        eventually(lambda: rig.doors.waiting)
    eventually(lambda: rig.events("connection", verdict="deny", request="r1"))
    assert not rig.doors.waiting


def test_a_deny_that_comes_during_a_hold_beats_the_approval(start, echo):
    rig = start(servers={"a.test": echo}, asking=True)
    link = rig.connect("a.test:443")
    eventually(lambda: rig.doors.waiting)
    rig.call(rig.gateway.add_rule, deny("a.test"))
    rig.answer(Door())
    assert receive(link).refusal == "deny-rule"


def test_a_new_allow_opens_and_a_new_deny_cuts_that_host_only(start, echo):
    rig = start(allow("b.test"), servers={"a.test": echo, "b.test": echo})
    rig.call(rig.gateway.add_rule, allow("a.test"))
    a, b = rig.tunnel("a.test:443"), rig.tunnel("b.test:443")
    assert echoes(a)
    rig.call(rig.gateway.add_rule, deny("a.test"))
    assert read_rest(a) == b""
    assert echoes(b)


def test_a_kept_alive_proxy_connection_is_judged_anew_for_each_host(start, web):
    rig = start(allow("a.test"), servers={"a.test": web, "b.test": web})
    link = rig.proxied()
    assert ask(link, "a.test", "http://a.test/").status == 200
    assert ask(link, "b.test", "http://b.test/").refusal == "unlisted"
    assert len(web.requests) == 1


def test_a_kept_alive_connection_does_not_outlive_its_grant(start, web):
    rig = start(servers={"a.test": web})
    door = rig.doors.grants["a.test"] = Door()
    link = rig.proxied()
    assert ask(link, "a.test", "http://a.test/").status == 200
    rig.call(door.shut)
    assert read_rest(link) == b""


def test_a_server_may_speak_first_and_a_client_may_half_close(start):
    with EchoServer(b"SSH-2.0-test\r\n") as server:
        link = start(allow("a.test:22"), servers={"a.test": server}).direct("a.test", 22)
        assert read_exactly(link, 14) == b"SSH-2.0-test\r\n"
        link.sendall(b"SSH-2.0-client\r\n")
        link.shutdown(socket.SHUT_WR)
        assert read_rest(link) == b"SSH-2.0-client\r\n"


@pytest.mark.parametrize("host", ["a.test", "localhost", "127.0.0.1"])
def test_a_private_address_needs_the_persons_word(start, echo, lookups, host):
    target = f"{host}:{echo.port}"
    rig = start(allow(target))
    assert receive(rig.connect(target)).refusal == "private-address"
    assert [entry["verdict"] for entry in rig.events("connection")] == ["deny"]
    granted = start()
    granted.doors.grants[host] = door = Door()
    assert receive(granted.connect(target)).refusal == "private-address"
    assert not echo.accepted
    door.vouched = True
    assert echoes(granted.tunnel(target))
    assert echoes(start(allow(target, vouched=True)).tunnel(target))


def test_a_name_is_resolved_once_in_its_canonical_form(start, echo, lookups):
    assert echoes(start(allow(f"a.test:{echo.port}", vouched=True)).tunnel(f"A.TEST.:{echo.port}"))
    assert lookups == ["a.test"]


def test_a_mirror_at_a_private_address_is_reached_only_over_verified_tls(
    start, secure_web, lookups, tmp_path
):
    def get(server, *others, **options):
        target = f"a.test:{server.port}"
        rules = (
            allow(target, routes=(Route(frozenset({"GET"})),), **options),
            *(allow(target) for _ in others),
        )
        return ask(start(*rules).proxied(), target, f"http://{target}/")

    assert get(secure_web, mirrored=True).content == b"hello\n"
    assert get(secure_web).refusal == "private-address"
    assert get(secure_web, "a rule without routes", mirrored=True).refusal == "private-address"
    with HttpServer(tls=Authority(tmp_path)) as stranger:
        assert b"not trusted" in get(stranger, mirrored=True).content
    assert not stranger.requests


def test_the_next_address_is_tried_when_one_fails(start, echo, monkeypatch):
    async def resolve(host):
        return ["127.0.0.2", "127.0.0.3", "127.0.0.1"]

    monkeypatch.setattr("containment.gateway.dialer.resolve", resolve)
    rig = start(allow(f"a.test:{echo.port}", vouched=True))
    assert echoes(rig.tunnel(f"a.test:{echo.port}"))


def test_a_host_that_is_down_gives_a_502_with_the_cause(start):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{closed.getsockname()[1]}"
        rig = start(allow(target, vouched=True))
        response = receive(rig.connect(target))
    assert response.status == 502 and b"refused" in response.content
    assert "refused" in rig.events("connection", verdict="allow")[0]["error"]


def test_one_end_of_a_socketpair_will_do(start, web):
    rig = start(allow("a.test"), servers={"a.test": web})
    inside, outside = socket.socketpair()
    with inside:
        rig.call(rig.gateway.accept_proxied, outside, None)
        send(inside, "a.test", "a.test:80", "CONNECT")
        assert b" 200 " in read_head(inside)
        assert ask(inside, "a.test").content == b"hello\n"


def test_an_address_that_was_never_handed_out_leads_nowhere(start):
    rig = start(asking=True)
    inside, outside = socket.socketpair()
    with inside:
        rig.call(rig.gateway.accept_direct, outside, "127.0.0.1", 80, None)
        assert read_rest(inside) == b""
    assert not rig.doors.asked


def test_closing_ends_everything(start, echo):
    rig = start(allow("a.test"), servers={"a.test": echo}, asking=True)
    links = [rig.tunnel("a.test:443"), rig.connect("b.test:443"), rig.proxied()]
    eventually(lambda: rig.doors.waiting)
    rig.call(rig.gateway.close)
    assert [read_rest(link) for link in [*links, rig.proxied()]] == [b""] * 4
    eventually(lambda: not echo.open)
