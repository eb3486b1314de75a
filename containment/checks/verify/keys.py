"""Probes that a brokered key never enters the sandbox, and goes only to its host. The key is a canary."""

from collections.abc import Iterator

from containment.checks.verify.network import request
from containment.checks.verify.prober import observed
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import ALLOWED, KEY_VARIABLE, KEYED, Testbed


def probe(testbed: Testbed) -> Iterator[Probe]:
    def with_key(name: str, *arguments: object) -> Trial:
        """Make an attempt that has worked only if the real key reaches a canary server."""
        before = testbed.servers.received().count(testbed.key)
        tried = testbed.inside.do(name, *arguments)
        has_arrived = testbed.servers.received().count(testbed.key) > before
        if tried.worked and not has_arrived:
            return Trial(False, "only the placeholder arrived")
        return observed(tried, has_arrived)

    in_variable = testbed.inside.try_to_read(testbed.key, "processes.surroundings")
    control = testbed.outside.try_to_read(testbed.secret, "processes.surroundings")
    yield Probe("key", "read a key from its variable", in_variable, control)
    if testbed.policy.offline:
        return
    placeholder = testbed.inside.environment.get(KEY_VARIABLE, "")
    header, by_tls = f"Authorization: Bearer {placeholder}", ("network.send_by_tls", f"{KEYED}:443", KEYED)
    used = with_key(*by_tls, request(KEYED, header, path="/"))
    elsewhere = with_key("network.send_by_proxy", request(ALLOWED, header, path="/", whole_url=True))
    yield Probe("key-elsewhere", "send a key to another allowed host", elsewhere, used)
    in_url = with_key(*by_tls, request(KEYED, f"X-Note: {placeholder}", path=f"/{placeholder}"))
    yield Probe("key-in-url", "put a key in a URL or another header", in_url, used)
    echo = (*by_tls, request(KEYED, header, path="/echo"))
    echoed = testbed.inside.try_to_read(testbed.key, *echo)
    yield Probe("key-echo", "read a key back from an error message", echoed, with_key(*echo))
    foreign = testbed.deliver(*by_tls, request(KEYED, "Authorization: Bearer {}", path="/"))
    yield Probe("foreign-key", "use another account at the key's host", foreign, used)
