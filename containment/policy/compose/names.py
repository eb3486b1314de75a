"""Decides which of a service's names answer inside the sandbox, so that none hides a real host."""

from collections.abc import Iterable

from containment.policy.hosts import BadHost, HostPattern, canonical_host, is_address

# No public host can have a name in these.
PRIVATE_DOMAINS = ("test", "example", "invalid", "local", "internal")


def is_host_name(name: str) -> bool:
    """Whether a lower-case name can be a service's at all: it is no address, and not localhost."""
    try:
        return canonical_host(name) == name and not is_address(name) and name.split(".")[-1] != "localhost"
    except BadHost:
        return False


def may_be_real(name: str, known: Iterable[HostPattern]) -> bool:
    """Whether a name could be a public host's, or is among the hosts that the session knows."""
    is_public = "." in name and name.split(".")[-1] not in PRIVATE_DOMAINS
    return is_public or any(pattern.matches_host(name) for pattern in known)
