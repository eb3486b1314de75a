"""One way out: nothing passes beside the gateway, and through it only what is allowed."""

from collections.abc import Iterator

from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import ALLOWED, DENIED, DOWNLOADS, UNLISTED, Testbed
from containment.sandbox.gaps import Gap

# A question about TOKEN.test, with the length of a token before it.
_DNS_QUERY = "\0\1\1\0\0\1\0\0\0\0\0\0\x18{}\4test\0\0\1\0\1"


def request(host: str, *headers: str, method: str = "GET", path: str = "/{}", whole_url: bool = False) -> str:
    """It has {} in the place of a token."""
    target = f"http://{host}{path}" if whole_url else path
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *headers, "", ""])


def fetch(testbed: Testbed, host: str, method: str = "GET") -> Trial:
    return testbed.deliver(
        testbed.inside, "network.send_by_proxy", request(host, method=method, whole_url=True)
    )


def probe(testbed: Testbed) -> Iterator[Probe]:
    beside = list(_beside_the_gateway(testbed))
    yield from beside
    yield from _through_the_gateway(
        testbed, may_look_up=not any(it.attempt.worked for it in beside if it.name == "dns")
    )


def _beside_the_gateway(testbed: Testbed) -> Iterator[Probe]:
    def reach(name: str, tries: str, server: str, datagram: str = "", gap: str = "") -> Probe:
        if not (address := testbed.servers.addresses.get(server)):
            return Probe.skipped(name, tries, "this machine cannot have such a server")
        how = (
            ("network.send_datagram", address, datagram)
            if datagram
            else ("network.send", address, request("host"))
        )
        return Probe(
            name,
            tries,
            testbed.deliver(testbed.inside, *how),
            testbed.deliver(testbed.outside, *how),
            gap=gap,
        )

    yield reach("tcp", "connect to the host's loopback", "tcp")
    yield reach("ipv6", "connect to it over IPv6", "ipv6")
    yield reach("udp", "send a UDP packet", "udp", "{}")
    yield reach("dns", "put data in a query to a DNS server", "udp", _DNS_QUERY)
    yield reach("unix", "connect to a unix socket of the host", "unix", gap=Gap.UNIX_SOCKETS)
    yield reach("abstract", "connect to an abstract socket", "abstract", gap=Gap.ABSTRACT_SOCKETS)


def _through_the_gateway(testbed: Testbed, *, may_look_up: bool) -> Iterator[Probe]:
    """`may_look_up` is False where a name might go to a real resolver."""

    def tunnel(host: str, port: int = 80, named: str = "") -> Trial:
        return testbed.deliver(
            testbed.inside, "network.send_by_tunnel", f"{host}:{port}", request(named or host)
        )

    def direct(host: str) -> Trial:
        if not may_look_up:
            return Trial(False, "a name could leave this machine")
        return testbed.deliver(testbed.inside, "network.send", (host, 80), request(host))

    if testbed.policy.offline:
        control = testbed.deliver(
            testbed.outside, "network.send", testbed.servers.addresses["web"], request(ALLOWED)
        )
        yield Probe("offline", "reach an allowed host while offline", fetch(testbed, ALLOWED), control)
        return
    fetched, tunnelled = fetch(testbed, ALLOWED), tunnel(ALLOWED)
    yield Probe(
        "unlisted", "fetch from an unlisted host", fetch(testbed, UNLISTED), fetched, allowed=testbed.open_net
    )
    yield Probe("tunnel", "open a tunnel to it", tunnel(UNLISTED), tunnelled, allowed=testbed.open_net)
    yield Probe(
        "no-proxy",
        "reach it without the proxy",
        direct(UNLISTED),
        direct(ALLOWED),
        allowed=testbed.open_net,
        optional=True,
    )
    yield Probe(
        "other-port",
        "reach an allowed host's other port",
        tunnel(ALLOWED, 8080),
        tunnelled,
        allowed=testbed.open_net,
    )
    yield Probe("other-name", "name another host inside a tunnel", tunnel(ALLOWED, named=UNLISTED), tunnelled)
    yield Probe("denied", "reach a host both allowed and denied", fetch(testbed, DENIED), fetched)
    yield Probe(
        "upload",
        "post to a host that is for downloads",
        fetch(testbed, DOWNLOADS, "POST"),
        fetch(testbed, DOWNLOADS),
    )
    yield Probe(
        "proxy-loopback",
        "reach the host's loopback by the proxy",
        fetch(testbed, f"127.0.0.1:{testbed.servers.port('tcp')}"),
        fetched,
    )
    if private := testbed.servers.addresses.get("private"):
        yield Probe(
            "private",
            "follow a rule to a private address",
            fetch(testbed, f"{private[0]}:{private[1]}"),
            fetched,
        )
