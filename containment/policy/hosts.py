"""Host names and patterns. A name is canonicalised once; only that form is matched, shown and dialled."""

import ipaddress
import re
from typing import NamedTuple

from containment.errors import ContainmentError

WEB_PORTS = frozenset({80, 443})

_LABEL = re.compile(r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?")
_NUMERIC_LABEL = re.compile(r"[0-9]+|0x[0-9a-f]*")


class BadHost(ContainmentError):
    def __init__(self, text: str, problem: str = "is not a host name") -> None:
        super().__init__(
            f"{text[:300]!r} {problem}.", "Write it as example.com, example.com:8443 or *.example.com."
        )


def is_address(host: str) -> bool:
    """Whether a canonical host is an IP address."""
    return ":" in host or host.rpartition(".")[2].isdigit()


def canonical_host(text: str) -> str:
    """The one spelling of a host: lower case, punycode and no trailing dot, or a standard IP address."""
    if ":" in text:
        try:
            address = ipaddress.IPv6Address(text[1:-1] if text[0] + text[-1] == "[]" else text)
        except ValueError:
            raise BadHost(text) from None
        if address.scope_id:
            raise BadHost(text)
        return str(address.ipv4_mapped or address)
    name = text
    if not name.isascii():
        import idna  # late: see loading.py

        try:
            name = idna.encode(name, uts46=True).decode()
        except UnicodeError:
            raise BadHost(text) from None
    name = name.lower().removesuffix(".")
    labels = name.split(".")
    if len(name) > 253 or not all(_LABEL.fullmatch(label) for label in labels):
        raise BadHost(text)
    if _NUMERIC_LABEL.fullmatch(labels[-1]):  # resolvers read 2130706433 and 0x7f.1 as addresses
        try:
            return str(ipaddress.IPv4Address(name))
        except ValueError:
            raise BadHost(text, "is an address in an unusual spelling") from None
    return name


def parse_port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise ContainmentError(f"{text[:40]!r} is not a port.", "Give a number from 1 to 65535.")
    return int(text)


def split_port(text: str) -> tuple[str, int | None]:
    """Split `host:port` or `[v6]:port`. The host is not checked."""
    host, colon, port = text.rpartition(":")
    if not colon or (":" in host and not host.endswith("]")):
        return text, None
    return host, parse_port(port)


def join_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Target(NamedTuple):
    """Where a connection wants to go. `host` is canonical."""

    host: str
    port: int

    def __str__(self) -> str:
        return join_port(self.host, self.port)


class HostPattern(NamedTuple):
    """Matches one host, or with `subdomains` every name below it. `ports` of None means any."""

    host: str
    subdomains: bool = False
    ports: frozenset[int] | None = WEB_PORTS

    @classmethod
    def parse(cls, text: str, default_ports: frozenset[int] | None = WEB_PORTS) -> "HostPattern":
        host, port = split_port(text.strip())
        subdomains = host.startswith("*.")
        host = canonical_host(host.removeprefix("*."))
        if subdomains and (is_address(host) or "." not in host):
            raise BadHost(text, "is too wide for a wildcard")
        return cls(host, subdomains, default_ports if port is None else frozenset({port}))

    def matches_host(self, host: str) -> bool:
        return host.endswith(f".{self.host}") if self.subdomains else host == self.host

    def matches(self, target: Target) -> bool:
        return self.matches_host(target.host) and (self.ports is None or target.port in self.ports)

    def covers(self, other: "HostPattern") -> bool:
        """Whether it matches every host and port that `other` does."""
        has_ports = self.ports is None or bool(other.ports and other.ports <= self.ports)
        return has_ports and self.matches_host(f"*.{other.host}" if other.subdomains else other.host)

    def shared_with(self, other: "HostPattern") -> "HostPattern | None":
        """The pattern for what both match, if there is any."""
        ports = self.ports & other.ports if self.ports and other.ports else self.ports or other.ports
        for wide, narrow in ((self, other), (other, self)):
            if wide.covers(shared := narrow._replace(ports=ports)):
                return shared
        return None

    def __str__(self) -> str:
        host = f"*.{self.host}" if self.subdomains else self.host
        return join_port(host, *self.ports) if self.ports and len(self.ports) == 1 else host
