"""Finds the host's own upstream proxy for a target, from HTTPS_PROXY, NO_PROXY and the like."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from containment.errors import ContainmentError
from containment.gateway.dns import is_localhost
from containment.policy.hosts import Target, canonical_host, is_address, split_port


@dataclass(frozen=True)
class Proxy:
    target: Target
    https: bool
    headers: tuple[tuple[bytes, bytes], ...] = field(repr=False)  # its password


def proxy_for(target: Target, environment: Mapping[str, str], *, plain_http: bool) -> Proxy | None:
    """The proxy to go through, or None if the target is dialled directly."""

    def setting(name: str) -> str:
        return (environment.get(name) or environment.get(name.upper(), "")).strip()

    name = next(filter(setting, ("http_proxy" if plain_http else "https_proxy", "all_proxy")), None)
    if not name or is_localhost(target.host):
        return None
    if is_address(target.host) and ip_address(target.host).is_loopback:
        return None
    if any(_exempts(entry, target) for entry in setting("no_proxy").replace(",", " ").split()):
        return None
    try:
        return _parse(setting(name))
    except (ValueError, KeyError, ContainmentError):  # their messages may quote the password
        raise ContainmentError(
            f"The host's {name.upper()} is not an HTTP proxy.",
            "Write it as http://USER:PASSWORD@HOST:PORT, with the password percent-encoded.",
        ) from None


def _parse(text: str) -> Proxy:
    url = urlsplit(text if "://" in text else f"http://{text}")
    usual_port = {"http": 80, "https": 443}[url.scheme]
    if "@" in url.path + url.query + url.fragment:
        raise ValueError("a password with a separator in it")
    login = base64.b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}"))
    headers = ((b"Proxy-Authorization", b"Basic " + login),) if url.username else ()
    target = Target(canonical_host(url.hostname or ""), url.port or usual_port)
    return Proxy(target, url.scheme == "https", headers)


def _exempts(entry: str, target: Target) -> bool:
    """Whether a NO_PROXY entry matches: `*`, a network, or an address or domain with an optional port."""
    if entry == "*":
        return True
    try:
        if "/" in entry:
            return ip_address(target.host) in ip_network(entry, strict=False)
        host, port = split_port(entry)
        host = canonical_host(host.lstrip("*."))
    except (ValueError, ContainmentError):
        return False
    return port in (None, target.port) and (target.host == host or target.host.endswith(f".{host}"))
