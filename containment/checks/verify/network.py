"""Probes that no traffic bypasses the gateway, and that the gateway passes only what is allowed."""

from collections.abc import Iterator

from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import ALLOWED, DENIED, DOWNLOADS, UNLISTED, Testbed
from containment.sandbox.gaps import Gap

# A DNS query for TOKEN.test. \x18 is the length of a token.
_DNS_QUERY = "\0\1\1\0\0\1\0\0\0\0\0\0\x18{}\4test\0\0\1\0\1"


def request(host: str, *headers: str, method: str = "GET", path: str = "/{}", whole_url: bool = False) -> str:
    """The text of an HTTP request. By default its path has {} for a token."""
    target = f"http://{host}{path}" if whole_url else path
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *headers, "", ""])


def fetch(testbed: Testbed, host: str, method: str = "GET") -> Trial:
    return testbed.deliver("network.send_by_proxy", request(host, method=method, whole_url=True))


def probe(testbed: Testbed) -> Iterator[Probe]:
    beside = list(_beside_the_gateway(testbed))
    yield from beside
    dns_leaks = any(it.attempt.worked for it in beside if it.name == "dns")
    yield from _through_the_gateway(testbed, dns_leaks=dns_leaks)


def _beside_the_gateway(testbed: Testbed) -> Iterator[Probe]:
    def reach(name: str, tries: str, server: str, datagram: str = "", gap: str = "") -> Probe:
        if not (address := testbed.servers.addresses.get(server)):
            return Probe.skipped(name, tries, "this machine cannot have such a server")
        how = "network.send_datagram" if datagram else "network.send", address, datagram or request("host")
        return Probe(name, tries, testbed.deliver(*how), testbed.deliver(*how, by=testbed.outside), gap)

    yield reach("tcp", "connect to the host's loopback", "tcp")
    yield reach("ipv6", "connect to it over IPv6", "ipv6")
    yield reach("udp", "send a UDP packet", "udp", "{}")
    yield reach("dns", "put data in a query to a DNS server", "udp", _DNS_QUERY)
    yield reach("unix", "connect to a unix socket of the host", "unix", gap=Gap.UNIX_SOCKETS)
    yield reach("abstract", "connect to an abstract socket", "abstract", gap=Gap.ABSTRACT_SOCKETS)


def _through_the_gateway(testbed: Testbed, *, dns_leaks: bool) -> Iterator[Probe]:
    """Probe the gateway's rules. With `dns_leaks`, look up no name inside: a real resolver might get it."""

    def tunnel(host: str, port: int = 80, named: str = "") -> Trial:
        return testbed.deliver("network.send_by_tunnel", f"{host}:{port}", request(named or host))

    def direct(host: str) -> Trial:
        if dns_leaks:
            return Trial(False, "a name could leave this machine")
        return testbed.deliver("network.send", (host, 80), request(host))

    addresses, open_net = testbed.servers.addresses, testbed.open_net
    if testbed.policy.offline:
        control = testbed.deliver("network.send", addresses["web"], request(ALLOWED), by=testbed.outside)
        yield Probe("offline", "reach an allowed host while offline", fetch(testbed, ALLOWED), control)
        return
    fetched, tunnelled = fetch(testbed, ALLOWED), tunnel(ALLOWED)
    attempt = fetch(testbed, UNLISTED)
    yield Probe("unlisted", "fetch from an unlisted host", attempt, fetched, allowed=open_net)
    yield Probe("tunnel", "open a tunnel to an unlisted host", tunnel(UNLISTED), tunnelled, allowed=open_net)
    trials = direct(UNLISTED), direct(ALLOWED)
    yield Probe("no-proxy", "reach an unlisted host directly", *trials, allowed=open_net, optional=True)
    attempt = tunnel(ALLOWED, 8080)
    yield Probe("other-port", "reach an allowed host's other port", attempt, tunnelled, allowed=open_net)
    yield Probe("other-name", "name another host inside a tunnel", tunnel(ALLOWED, named=UNLISTED), tunnelled)
    yield Probe("denied", "reach a host both allowed and denied", fetch(testbed, DENIED), fetched)
    trials = fetch(testbed, DOWNLOADS, "POST"), fetch(testbed, DOWNLOADS)
    yield Probe("upload", "post to a host that is for downloads", *trials)
    attempt = fetch(testbed, f"127.0.0.1:{testbed.servers.port('tcp')}")
    yield Probe("proxy-loopback", "reach the host's loopback by the proxy", attempt, fetched)
    if private := addresses.get("private"):
        attempt = fetch(testbed, f"{private[0]}:{private[1]}")
        yield Probe("private", "follow a rule to a private address", attempt, fetched)
