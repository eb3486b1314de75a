"""The one HTTP client of the host's."""

import base64

import pytest

from containment.host import http
from containment.policy.rules import Pin
from tests.support.servers import Authority, HttpServer, Reply


@pytest.fixture
def server(as_person):
    replies = {
        "/moved": Reply(b"", status=302, headers={"Location": "/"}),
        "/large": Reply(bytes(http.MAX_BODY + 9)),
    }
    with HttpServer(lambda request: replies.get(request.path, Reply(b"page"))) as server:
        yield server


def test_no_redirect_is_followed_and_a_body_is_cut_at_the_limit(server):
    assert http.request(f"{server.url}/moved", {}, None) == (302, b"")
    assert len(server.requests) == 1
    assert http.request(f"{server.url}/large", {}, None) == (200, bytes(http.MAX_BODY))


def test_a_pin_outranks_the_proxy_and_keeps_the_name(server, monkeypatch):
    with HttpServer(lambda _: Reply(b"proxy")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        pin = Pin("a.test", server.address, server.port)
        assert http.request("http://a.test:81/", {}, pin) == (200, b"page")
    assert server.requests[0].headers["host"] == "a.test:81"


def test_the_proxy_gets_its_login_and_no_proxy_is_honoured(server, monkeypatch):
    with HttpServer(lambda _: Reply(b"proxy")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("http://", "me:p%40ss@"))
        monkeypatch.setenv("no_proxy", "other.test")
        assert http.request(server.url, {}, None) == (200, b"proxy")
        monkeypatch.setenv("no_proxy", server.address)
        assert http.request(server.url, {}, None) == (200, b"page")
    assert (
        proxy.requests[0].headers["proxy-authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    )


@pytest.mark.parametrize("proxy", ["http://me:hunter2@127.0.0.1:port", "socks5://me:hunter2@127.0.0.1:1"])
def test_a_bad_proxy_is_an_error_that_does_not_quote_its_password(server, monkeypatch, proxy):
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("no_proxy", "other.test")
    with pytest.raises(ConnectionError, match="not a valid HTTP address") as raised:
        http.request(server.url, {}, None)
    assert "hunter2" not in str(raised.value) and not server.requests


@pytest.mark.parametrize("password", ["a/b", "a?b", "a#b", "a@b"])
def test_a_proxy_password_may_hold_a_separator(server, monkeypatch, password):
    monkeypatch.setenv("http_proxy", server.url.replace("http://", f"http://me:{password}@"))
    monkeypatch.setenv("no_proxy", "other.test")
    assert http.request(server.url, {}, None) == (200, b"page")
    login = base64.b64encode(f"me:{password}".encode()).decode()
    assert server.requests[0].headers["proxy-authorization"] == f"Basic {login}"


def test_a_pinned_server_must_have_a_certificate_for_the_name(as_person, monkeypatch):
    authority = Authority(as_person.root)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.path))
    with HttpServer(lambda _: Reply(b"page"), tls=authority.context("a.test")) as server:
        assert http.request("https://a.test/", {}, Pin("a.test", server.address, server.port))[0] == 200
        with pytest.raises(ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
            http.request("https://b.test/", {}, Pin("b.test", server.address, server.port))
