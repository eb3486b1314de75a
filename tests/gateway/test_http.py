"""Requests and responses keep their meaning on the way."""

import random
import re
import socket
import threading

import pytest

from tests.support.gateway import allow, ask, credential, read_head, read_rest, receive, send
from tests.support.person import eventually
from tests.support.servers import Reply, TcpServer


@pytest.fixture
def link(start, web):
    web.handle = lambda request: Reply(request.body or b"hello")
    return start(allow("a.test"), servers={"a.test": web}).direct("a.test", 80)


def test_large_bodies_pass_unchanged_where_tls_is_ended(start, secure_web):
    secure_web.handle = lambda request: Reply([request.body] if request.path == "/chunked" else request.body)
    link = start(allow("a.test"), servers={"a.test": secure_web}, credentials=[credential("a.test")]).https(
        "a.test"
    )
    body = random.Random(1).randbytes(12_000_000)
    for path in ("/", "/chunked"):
        assert ask(link, "a.test", path, "PUT", body=body).content == body
    assert secure_web.accepted == 1


def test_a_large_plain_body_passes_unchanged_and_the_connection_goes_on(link, web):
    body = random.Random(1).randbytes(12_000_000)
    assert ask(link, "a.test", "/", "PUT", body=body).content == body
    assert ask(link, "a.test").content == b"hello"
    assert web.accepted == 1


def test_a_chunked_upload_and_what_is_pipelined_behind_it(link, web):
    link.sendall(
        b"POST /1 HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"2;x\r\nab\r\n1\r\nc\r\n0\r\n\r\n"
        b"POST /2 HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1\r\n\r\nd"
        b"GET /3 HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n"
    )
    assert read_rest(link).count(b"HTTP/1.1 200 ") == 3
    assert [(each.path, each.body) for each in web.requests] == [("/1", b"abc"), ("/2", b"d"), ("/3", b"")]


def test_a_request_that_comes_while_the_last_one_waits_is_kept_for_its_turn(link, web):
    may_answer = threading.Event()
    web.handle = lambda request: may_answer.wait(60) and Reply(request.path.encode())
    send(link, "a.test", "/1")
    eventually(lambda: web.requests)
    send(link, "a.test", "/2")
    send(link, "a.test", "/3", headers={"Connection": "close"})
    may_answer.set()
    assert re.findall(rb"\r\n\r\n(/\d)", read_rest(link)) == [b"/1", b"/2", b"/3"]


def test_what_a_server_sends_past_a_short_body_reaches_nobody(start):
    def answer(connection):
        read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 500 Extra\r\n\r\n")
        read_rest(connection)

    with TcpServer(answer) as server:
        link = start(allow("a.test"), servers={"a.test": server}).direct("a.test", 80)
        send(link, "a.test")
        send(link, "a.test", headers={"Connection": "close"})
        answers = read_rest(link)
    assert answers.count(b"\r\n\r\nok") == 2 and b"Extra" not in answers


def test_a_request_may_come_byte_by_byte(start, web):
    link = start(allow("a.test"), servers={"a.test": web}).proxied()
    for byte in b"GET http://a.test?q HTTP/1.1\r\nHost: a.test\r\n\r\n":
        link.sendall(bytes([byte]))
    assert receive(link).status == 200
    assert web.requests[0].path == "/?q"


def test_responses_without_a_body_keep_the_connection(link, web):
    assert ask(link, "a.test", method="HEAD").headers["Content-Length"] == "5"
    web.handle = lambda _: Reply(status=304, headers={"Content-Length": "5"})
    assert [ask(link, "a.test").status for _ in range(2)] == [304, 304]
    assert web.accepted == 1


def test_100_continue_comes_before_the_body(link):
    send(link, "a.test", "/", "PUT", {"Expect": "100-continue", "Content-Length": 2})
    assert read_head(link).startswith(b"HTTP/1.1 100 ")
    link.sendall(b"up")
    assert receive(link).content == b"up"


def test_an_old_client_that_half_closes_gets_no_chunks(link, web):
    web.handle = lambda _: Reply([b"a", b"b"])
    link.sendall(b"GET / HTTP/1.0\r\n\r\n")
    link.shutdown(socket.SHUT_WR)
    assert read_rest(link).endswith(b"\r\n\r\nab")


def test_a_body_that_ends_with_the_connection_and_then_a_new_one(link, web):
    web.handle = lambda request: request.connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nto the end")
    assert [ask(link, "a.test").content for _ in range(2)] == [b"to the end"] * 2


def test_a_server_that_closed_while_idle_is_dialled_again(link, web):
    web.handle = lambda request: request.connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
    for _ in range(2):
        assert ask(link, "a.test").status == 204
        eventually(lambda: not web.open)


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 9\r\n\r\nhalf",
        b"Content-Length: 999999\r\n\r\nhalf",
        b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
    ],
)
def test_a_body_that_is_cut_short_does_not_look_whole(link, web, rest):
    web.handle = lambda request: request.connection.sendall(b"HTTP/1.1 200 OK\r\n" + rest)
    with pytest.raises(ConnectionResetError):
        ask(link, "a.test")


def test_an_early_answer_arrives_while_the_upload_is_unfinished(start):
    def refuse(connection):
        read_head(connection)
        connection.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        read_rest(connection)

    with TcpServer(refuse) as server:
        link = start(allow("a.test"), servers={"a.test": server}).direct("a.test", 80)
        response = ask(link, "a.test", "/", "PUT", {"Content-Length": 10**9})
    assert (response.status, response.headers["Connection"]) == (413, "close")


def test_hop_by_hop_headers_and_other_upgrades_stay_behind(link, web):
    ask(
        link,
        "a.test",
        headers={"Proxy-Authorization": "x", "Connection": "Upgrade", "Upgrade": "h2c", "X-Kept": "1"},
    )
    assert web.requests[0].headers.keys() == ["Host", "X-Kept"]


def test_the_journal_has_no_query_and_no_parameters(start, web):
    rig = start(allow("a.test"), servers={"a.test": web})
    for host in ("a.test", "b.test"):
        ask(rig.proxied(), host, f"http://{host}/path;hidden?hidden=1#hidden")
    assert rig.events("http", method="GET", path="/path", status=200, verdict="allow", reason="rule")
    assert "hidden" not in str(rig.journal)
