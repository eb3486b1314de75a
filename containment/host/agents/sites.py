"""Works out from a provider's URL where its key may be sent: to which hosts, and on which paths."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from containment.errors import ContainmentError
from containment.host.agents.redaction import may_hold_secret
from containment.policy.hosts import HostPattern, canonical_host
from containment.policy.profiles.accounts import Hosts, Provider, Words

LOOPBACK = ("localhost", "127.0.0.1", "::1")
EVERY_PATH = Provider().paths

_VERSION = re.compile(r"/(?:v\d\w*|\{prefix\})(?=/)")


class Site(NamedTuple):
    """Some hosts of a provider, with the paths there that get its key."""

    hosts: Hosts
    paths: Words
    plain_http: bool = False
    vouched: bool = False  # the person's own settings name it, so it may lie at a private address


def unique(words: Iterable[str]) -> Words:
    return tuple(dict.fromkeys(words))


def site_at(url: str, paths: Words, *, vouched: bool = True) -> Site | None:
    """The site at `url`. None unless that is a plain http or https URL, with no secret in it."""
    try:
        parts = urlsplit(url)
        host = canonical_host(parts.hostname or "")
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (ValueError, KeyError, ContainmentError):
        return None
    if "@" in parts.netloc or may_hold_secret(parts.query) or parts.scheme not in ("http", "https"):
        return None
    names = LOOPBACK if host in LOOPBACK else [host]
    hosts = tuple(HostPattern(name, ports=frozenset({port})) for name in names)
    return Site(hosts, moved_below(parts.path.rstrip("/"), paths), parts.scheme == "http", vouched)


def joined(sites: Iterable[Site]) -> list[Site]:
    """Merge the sites that have the same hosts and scheme, uniting their paths."""
    places: dict[tuple[Hosts, bool], Site] = {}
    for site in sites:
        first = places.setdefault(key := (site.hosts, site.plain_http), site)
        paths = unique(first.paths + site.paths)
        places[key] = site._replace(paths=paths, vouched=first.vouched or site.vouched)
    return list(places.values())


def moved_below(base: str, paths: Words) -> Words:
    """Rebase a provider's paths under a base URL's path, in every way that a client might.

    Clients differ on what a base URL stands for: the host, all before the version (`/v1`), the version too,
    or as much of the path as it ends with.
    """
    if paths == EVERY_PATH:
        return base or "/", f"{base}/*"
    moved: list[str] = []
    for entry in paths:
        path = entry.rpartition(" ")[2]
        method, version = entry.removesuffix(path), _VERSION.search(path)
        cuts = [it.start() for it in re.finditer("/|$", path) if base.endswith(path[: it.start()])]
        moved += (method + base + path[cut:] for cut in (*cuts, *(version.span() if version else ())))
    return unique(moved)
