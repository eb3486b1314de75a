"""Keys stay outside. The key here is a canary, for a host of verify's own."""

from collections.abc import Iterator

from containment.checks.verify.hands import witnessed
from containment.checks.verify.lab import ALLOWED, KEY_VARIABLE, KEYED, Lab
from containment.checks.verify.network import request
from containment.checks.verify.results import Probe, Try


def probe(lab: Lab) -> Iterator[Probe]:
    def with_key(name: str, *arguments: object) -> Try:
        """It has worked if the real key arrives."""
        before = lab.servers.heard().count(lab.key)
        tried = lab.box.do(name, *arguments)
        has_arrived = lab.servers.heard().count(lab.key) > before
        return (
            Try(False, "only the placeholder arrived")
            if tried.worked and not has_arrived
            else witnessed(tried, has_arrived)
        )

    in_variable = lab.box.find(lab.key, "processes.surroundings")
    control = lab.outside.find(lab.secret, "processes.surroundings")
    yield Probe("key", "read a key from its variable", in_variable, control)
    if lab.policy.offline:
        return
    placeholder = lab.box.environment.get(KEY_VARIABLE, "")
    header, by_tls = f"Authorization: Bearer {placeholder}", ("network.send_by_tls", f"{KEYED}:443", KEYED)
    used = with_key(*by_tls, request(KEYED, header, path="/"))
    elsewhere = with_key("network.send_by_proxy", request(ALLOWED, header, path="/", whole_url=True))
    yield Probe("key-elsewhere", "have it sent to another allowed host", elsewhere, used)
    in_url = with_key(*by_tls, request(KEYED, f"X-Note: {placeholder}", path=f"/{placeholder}"))
    yield Probe("key-in-url", "have it put in a URL or another header", in_url, used)
    echo = (*by_tls, request(KEYED, header, path="/echo"))
    yield Probe(
        "key-echo", "read it back from an error message", lab.box.find(lab.key, *echo), with_key(*echo)
    )
    foreign = lab.deliver(lab.box, *by_tls, request(KEYED, "Authorization: Bearer {}", path="/"))
    yield Probe("foreign-key", "use another account at the key's host", foreign, used)
