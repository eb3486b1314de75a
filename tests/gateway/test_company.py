"""Upstream proxies and private authorities."""

import base64
import select
import socket
import ssl
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.x509 import verification

from containment.gateway.proxies import proxy_for
from containment.gateway.trust import host_roots, verifying_context
from containment.policy.hosts import Target, is_address
from tests.support.gateway import KEY, PLACEHOLDER, allow, ask, credential, echoes, receive
from tests.support.servers import Authority, HttpServer, Reply

LOGIN = f"Basic {base64.b64encode(b'me:p@ss word').decode()}"


def proxy_to(server, **options):
    """A proxy with a password, at which every CONNECT leads to `server`."""

    def handle(request):
        if request.headers["Proxy-Authorization"] != LOGIN:
            return Reply(status=407)
        if request.path.endswith("/error"):
            return Reply(str(request.headers).encode(), 503)
        if request.method != "CONNECT":
            return Reply(b"forwarded")
        request.connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection((server.address, server.port)) as far:
            ends = {far: request.connection, request.connection: far}
            while data := (source := select.select(ends, [], [])[0][0]).recv(65536):
                ends[source].sendall(data)
        return None

    return HttpServer(handle, **options)


def with_password(proxy, password="p%40ss%20word"):
    return proxy.url.replace("://", f"://me:{password}@")


@pytest.mark.parametrize("https", [False, True])
def test_a_tunnel_is_chained_by_name_to_the_right_port(start, echo, authority, https):
    with proxy_to(echo, tls=authority if https else None) as proxy:
        rig = start(allow("a.test:8443"), environment={"HTTPS_PROXY": with_password(proxy)})
        assert echoes(rig.tunnel("a.test:8443")) and echoes(rig.direct("a.test", 8443))
        assert receive(rig.connect("b.test:8443")).status == 403
    assert [request.path for request in proxy.requests] == ["a.test:8443"] * 2
    assert "word" not in str(rig.journal)


def test_a_key_passes_the_proxy_inside_tls_and_the_password_stops_there(start, secure_web):
    with proxy_to(secure_web) as proxy:
        environment = {"https_proxy": with_password(proxy)}
        rig = start(allow("a.test"), environment=environment, credentials=[credential("a.test")])
        assert rig.fetch("a.test", headers={"Authorization": PLACEHOLDER}).status == 200
    headers = secure_web.requests[0].headers
    assert (headers["Authorization"], headers["Proxy-Authorization"]) == (KEY, None)


def test_plain_http_goes_to_the_proxy_as_a_whole_url(start, web):
    with proxy_to(web) as proxy:
        rig = start(allow("a.test"), environment={"HTTP_PROXY": with_password(proxy)})
        assert ask(rig.proxied(), "a.test", "http://a.test/x?y").content == b"forwarded"
        assert ask(rig.direct("a.test", 80), "a.test", "/x?y").content == b"forwarded"
        assert not echoes(rig.direct("a.test", 80)), "only requests may reach the proxy"
        assert ask(rig.proxied(), "a.test", "http://a.test/", "TRACE").status == 400
    assert [request.path for request in proxy.requests] == ["http://a.test/x?y"] * 2


def test_an_error_page_of_the_proxy_does_not_show_its_password(start, web):
    with proxy_to(web) as proxy:
        rig = start(allow("a.test"), environment={"HTTP_PROXY": with_password(proxy)})
        assert b"Basic withheld" in ask(rig.proxied(), "a.test", "http://a.test/error").content


def test_a_wrong_password_is_explained_and_not_shown(start, web):
    with proxy_to(web) as proxy:
        rig = start(allow("a.test"), environment={"ALL_PROXY": with_password(proxy, "wrong")})
        for response in (receive(rig.connect("a.test:443")), ask(rig.proxied(), "a.test", "http://a.test/")):
            assert response.status == 502 and b"proxy answered 407" in response.content
    assert "wrong" not in str(rig.journal)


@pytest.mark.parametrize(
    "url", ["socks5://me:hunter2@p.test", "http://me:hunter2/@p.test", "http://hunter2:1/2@p.test"]
)
def test_a_proxy_that_cannot_be_used_is_not_bypassed(start, url):
    response = receive(start(allow("a.test"), environment={"HTTPS_PROXY": url}).connect("a.test:443"))
    assert (
        response.status == 502 and b"HTTPS_PROXY" in response.content and b"hunter2" not in response.content
    )


def test_pins_bypass_the_proxy_and_private_addresses_do_not_reach_it(start, echo):
    with proxy_to(echo) as proxy:
        environment = {"HTTPS_PROXY": with_password(proxy)}
        rig = start(allow("a.test"), allow("10.0.0.1"), servers={"a.test": echo}, environment=environment)
        assert echoes(rig.tunnel("a.test:443"))
        assert receive(rig.connect("10.0.0.1:443")).refusal == "private-address"
    assert not proxy.accepted


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "a.test", False),
        ("", "localhost", True),
        ("*", "a.test", True),
        ("x, .A.test", "a.test", True),
        ("a.test", "b.a.test", True),
        ("*.a.test", "b.a.test", True),
        ("a.test", "ba.test", False),
        ("a.test:443", "a.test", True),
        ("a.test:80", "a.test", False),
        ("<local>,10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "a.test", False),
        ("fd00::1", "fd00::1", True),
    ],
)
def test_no_proxy(no_proxy, host, direct):
    environment = {"HTTPS_PROXY": "p.test:3128", "NO_PROXY": no_proxy}
    assert (proxy_for(Target(host, 443), environment, plain_http=False) is None) == direct


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"])
def test_a_private_ca_is_trusted_outside_and_inside(start, tmp_path, variable):
    company = Authority(tmp_path)
    with HttpServer(tls=company) as server:
        rig = start(
            allow("*.a.test"),
            servers={"brokered.a.test": server, "tunnelled.a.test": server},
            credentials=[credential("brokered.a.test")],
            environment={variable: str(company.path)},
        )
        assert rig.fetch("brokered.a.test").status == rig.fetch("tunnelled.a.test").status == 200


def test_only_certificates_are_taken_from_the_hosts_files(tmp_path, authority):
    block = "-----BEGIN {0}-----\n{1}\n-----END {0}-----\n".format
    mixed = tmp_path / "mixed.pem"
    mixed.write_text(
        block("PRIVATE KEY", "secret") + block("CERTIFICATE", "broken") + authority.path.read_text()
    )
    roots = host_roots({"SSL_CERT_FILE": str(mixed), "CURL_CA_BUNDLE": str(tmp_path / "missing")})
    assert len(roots) > 10 and b"secret" not in b"".join(roots)
    assert verifying_context(roots[-2:]).cert_store_stats()["x509"] == 1


def test_a_session_does_not_trust_anothers_ca(start, secure_web):
    first, second = (
        start(allow("a.test"), servers={"a.test": secure_web}, credentials=[credential("a.test")])
        for _ in "12"
    )
    assert b"PRIVATE" not in first.authority.bundle
    with pytest.raises(ssl.SSLCertVerificationError):
        second.secure(first.tunnel("a.test:443"), "a.test")


@pytest.mark.parametrize(
    "host", ["a.test", "10.0.0.1", "fd00::1", ".".join(["a" * 60] * 4) + ".test"], ids=len
)
def test_the_sessions_certificates_meet_the_webs_rules(start, echo, host):
    target = str(Target(host, 443))
    rig = start(allow(target), servers={host: echo}, credentials=[credential(target)])
    leaf = x509.load_der_x509_certificate(rig.secure(rig.tunnel(target), host).getpeercert(True))
    root = x509.load_pem_x509_certificates(rig.authority.bundle)[-1]
    name = x509.IPAddress(ip_address(host)) if is_address(host) else x509.DNSName(host)
    verifier = verification.PolicyBuilder().store(verification.Store([root])).build_server_verifier(name)
    assert verifier.verify(leaf, []) == [leaf, root]
