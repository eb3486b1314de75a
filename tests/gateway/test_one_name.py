"""One canonical name is matched and dialled, or the connection is refused."""

import pytest

from containment.gateway.sniffing import SniffResult, WireProtocol, sniff
from tests.support.gateway import (
    allow,
    ask,
    client_hello,
    credential,
    echoes,
    read_exactly,
    read_rest,
    receive,
)


def in_records(hello, size):
    pieces = [hello[start : start + size] for start in range(5, len(hello), size)]
    return b"".join(hello[:3] + len(piece).to_bytes(2) + piece for piece in pieces)


@pytest.fixture
def rig(start, echo):
    return start(allow("a.test"), servers={"a.test": echo})


@pytest.mark.parametrize(
    "target",
    [
        *(
            "a.test\0.b.test:443",
            "me:hunter2@a.test:443",
            "b.test@a.test:443",
            "a.test..:443",
            "a%2etest:443",
        ),
        *("2130706433:443", "0x7f.1:443", "127.1:443", "a.test", "a.test:0", "a.test:443/x", "[a.test]:443"),
    ],
)
def test_a_target_with_two_readings_is_refused(rig, echo, target):
    response = receive(rig.connect(target))
    assert response.status == 400 and b"hunter2" not in response.content
    assert not echo.accepted and not rig.doors.asked


def test_a_mapped_address_is_judged_as_the_address_in_it(rig):
    assert receive(rig.connect("[::ffff:127.0.0.1]:443")).status == 403
    assert rig.doors.asked == [("127.0.0.1:443", "")]


@pytest.mark.parametrize(
    "dress",
    [
        bytes,
        lambda hello: in_records(hello, 40),
        lambda hello: b"\x16\x02" + hello[2:],
    ],
)
def test_a_hello_passes_only_with_the_name_that_was_allowed(rig, dress):
    for link in (rig.tunnel("a.test:443"), rig.direct("a.test", 443)):
        link.sendall(dress(client_hello("b.test")))
        assert receive(link).refusal == "other-name"
    assert len(rig.events("connection", verdict="deny", reason="other-name")) == 2
    assert echoes(rig.tunnel("a.test:443"), dress(client_hello("A.test")))


def test_a_hello_sent_along_with_the_connect_is_checked_too(rig):
    link = rig.proxied(b"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n" + client_hello("b.test"))
    assert b"other-name" in read_rest(link)


@pytest.mark.parametrize(
    "prefix", [b"\x15\x03\x01\0\x02\x01\x5a", b"\x15\0\0\0\x02\x01\x5a", b"\x16\x03\x01\0\0"]
)
def test_no_record_may_come_before_the_hello(rig, prefix):
    link = rig.tunnel("a.test:443")
    link.sendall(prefix + client_hello("b.test"))
    assert receive(link).refusal == "malformed"


def test_a_hello_is_unclear_until_its_last_byte():
    for hello in (client_hello("a.test"), in_records(client_hello("a.test"), 50)):
        assert {sniff(hello[:end]).protocol for end in range(len(hello))} == {WireProtocol.INCOMPLETE}
        assert sniff(hello) == sniff(hello + b"tail") == SniffResult(WireProtocol.TLS, "a.test")
    assert sniff(client_hello(None)) == SniffResult(WireProtocol.TLS)


@pytest.mark.parametrize(
    "head",
    [
        "GET / HTTP/1.1\r\nHost: b.test",
        "\r\n\r\nGET / HTTP/1.1\r\nHost: b.test",
        " get\t/ http/1.1\nHost: b.test",
        "GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test",
        "GET / HTTP/1.1\r\nHost: a.test\r\n b.test",
        "GET / HTTP/1.1\r\nHost: a.test@b.test",
        "GET http://b.test/ HTTP/1.1\r\nHost: a.test",
        "GET http://b.test/",
        "CONNECT b.test:80 HTTP/1.1\r\nHost: a.test",
        "PRI * HTTP/2.0\r\n\r\nSM",
        "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 4\r\nTransfer-Encoding: chunked",
    ],
)
def test_a_plain_request_for_another_host_does_not_pass_a_tunnel(start, web, head):
    rig = start(allow("a.test"), servers={"a.test": web})
    for link in (rig.tunnel("a.test:80"), rig.direct("a.test", 443)):
        link.sendall(f"{head}\r\n\r\n".encode())
        assert receive(link).refusal in ("other-name", "malformed")
    assert not web.requests


def test_every_request_of_a_connection_has_its_host_checked(start, web):
    rig = start(allow("a.test"), servers={"a.test": web})
    for link, path in ((rig.tunnel("a.test:80"), "/"), (rig.proxied(), "http://a.test/")):
        assert ask(link, "A.test.:80", path, headers={"X-Forwarded-Host": "b.test"}).status == 200
        assert ask(link, "b.test", path).refusal == "other-name"
    assert [(each.headers["Host"], each.headers["X-Forwarded-Host"]) for each in web.requests] == [
        ("a.test", None)
    ] * 2


def test_a_request_cannot_pass_by_pausing_in_its_first_line(rig):
    link = rig.tunnel("a.test:80")
    assert echoes(link, b"GET / HT")
    link.sendall(b"TP/1.1\r\nHost: b.test\r\n\r\n")
    assert receive(link).refusal == "malformed"


@pytest.mark.parametrize(
    "first", [b"PING\r\n", b"GET key\r\n", b"ping", b"\x16\x01\0\0\x07\0\0\0", b"x" * 100_000], ids=len
)
def test_other_protocols_pass(rig, first):
    link = rig.tunnel("a.test:443")
    link.sendall(first)
    assert read_exactly(link, len(first)) == first
    assert echoes(link)


def test_a_brokered_host_is_never_tunnelled(start, echo):
    rig = start(allow("a.test"), servers={"a.test": echo}, credentials=[credential("a.test")])
    for first, refusal in ((b"\x80\x2e\x01\x03\x03", "malformed"), (client_hello("b.test"), "other-name")):
        link = rig.tunnel("a.test:443")
        link.sendall(first)
        assert receive(link).refusal == refusal
