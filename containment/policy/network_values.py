"""Readers for the settings that name hosts: rules, pins and credentials."""

import re
from typing import Any

from containment.errors import ContainmentError
from containment.policy import values
from containment.policy.hosts import WEB_PORTS, HostPattern, canonical_host, is_address, split_port
from containment.policy.policy import CredentialSetting
from containment.policy.rules import Pin, Route, Rule
from containment.policy.values import ValueSource

READ_METHODS = frozenset({"GET", "HEAD"})
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_URL = re.compile(r"(?:([A-Za-z][A-Za-z0-9+]*)://(?:[^/?#@\\]*@)?)?([^/?#]*)([/?#].*)?", re.DOTALL)


def host(value: object, source: ValueSource, ports: frozenset[int] | None = WEB_PORTS) -> HostPattern:
    """Read a host pattern, or the host of a URL."""
    written = values.text(value, source)
    if written == "*":
        raise values.invalid(
            value, "a host", "For every host use --grant open-net@10m; for none, use --offline."
        )
    if written.startswith(".") and written.strip("."):
        raise values.invalid(value, "a host", f"Did you mean *{written[:120]}?")
    if re.fullmatch(r"[0-9.]+/[0-9]{1,2}|[0-9a-fA-F:]*::[0-9a-fA-F:]*/[0-9]{1,3}", written):
        raise values.invalid(value, "a host", "Ranges of addresses cannot be used. Name each host.")
    scheme, authority, _ = _URL.fullmatch(written).groups()  # type: ignore[union-attr]
    if ports and scheme and scheme.lower() not in ("http", "https", "ws", "wss"):
        if split_port(authority)[1] is None and "ssh" not in scheme.lower():
            raise values.invalid(
                authority, "a host and port, which that scheme needs", "Add its port, as example.com:5432."
            )
        ports = frozenset({22})
    return HostPattern.parse(authority, ports)


def _route_path(value: object, source: ValueSource) -> str:
    path = values.text(value, source)
    if not re.fullmatch(r"/[^*?#\s]*\*?", path) or {".", ".."} & set(path.split("/")) or "//" in path:
        raise values.invalid(value, "a path", "Write /exactly/this, or /all/below/* with the * at the end.")
    return path


def allow_rule(value: object, source: ValueSource) -> Rule:
    """Read a host, or a table that limits what may be sent to it."""
    readers: dict[str, values.Reader[Any]] = {
        "host": host,
        "methods": values.list_of(values.one_of(*_METHODS), commas=True),
        "paths": values.list_of(_route_path),
        "tools": values.list_of(values.text, commas=True),
        "downloads_only": values.boolean,
        "private": values.boolean,
    }
    entry = values.table(value if isinstance(value, dict) else {"host": value}, readers, source)
    if "host" not in entry:
        raise ContainmentError("A rule has no host.", 'Write { host = "example.com", methods = ["GET"] }.')
    downloads_only = entry.get("downloads_only", False)
    if downloads_only and "methods" in entry:
        raise ContainmentError("A rule has both downloads_only and methods.", "Remove one.")
    routes = None
    if downloads_only or entry.keys() & {"methods", "paths", "tools"}:
        methods = READ_METHODS if downloads_only else frozenset(entry.get("methods", _METHODS))
        paths = entry.get("paths", ["/*"])
        routes = tuple(Route(methods, path, not downloads_only, entry.get("tools")) for path in paths)
    if entry.get("private") and entry["host"].subdomains:
        raise ContainmentError("A wildcard cannot lead to private addresses.", "Name each such host.")
    vouched = entry.get("private", source.own and not entry["host"].subdomains)
    return Rule(entry["host"], True, source.origin, routes, vouched)


def deny_rule(value: object, source: ValueSource) -> Rule:
    return Rule(host(value, source, None), False, source.origin)


def pin(value: object, source: ValueSource) -> Pin:
    name, _, place = values.text(value, source).partition("=")
    address, port = split_port(place.strip())
    if port is None or not is_address(address := canonical_host(address)):
        raise values.invalid(value, "HOST=ADDRESS:PORT", "Write it as example.com=127.0.0.1:8443.")
    return Pin(canonical_host(name.strip()), address, port)


def provider_tool(value: object, source: ValueSource) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name := values.text(value, source).lower()):
        raise values.invalid(value, "a tool's name", "Write it as the refusal does, such as web_search.")
    return name


def _key_path(value: object, source: ValueSource) -> str:
    method, _, path = values.text(value, source).rpartition(" ")
    if not re.fullmatch(r"/[^?#]*", path) or method.upper() not in ("", *_METHODS):
        raise values.invalid(value, "a method and a path", 'Write "POST /v1/chat" or "GET /v1/models/*".')
    return f"{method.upper()} {path}".strip()


def _header(value: object, source: ValueSource) -> str:
    if not re.fullmatch(r"[a-z0-9_-]+", name := values.text(value, source).lower()):
        raise ContainmentError("That is not a header's name.", "Write only the name, as x-api-key.")
    return name


def credentials(value: object, source: ValueSource) -> dict[str, CredentialSetting]:
    readers: dict[str, values.Reader[Any]] = {
        "env": values.variable_name,
        "command": values.command,
        "hosts": values.list_of(host, commas=True),
        "header": _header,
        "variables": values.list_of(values.variable_name, commas=True),
        "grant": values.boolean,
        "paths": values.list_of(_key_path),
    }
    if not isinstance(value, dict):
        raise ContainmentError("This must be a table.", "Give each one a section: [credentials.NAME].")
    found = {}
    for written, section in value.items():
        with values.errors_prefixed(written[:80]):
            if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", name := written.lower()):
                raise ContainmentError(
                    "That is not a valid credential name.", "Use letters, digits, '-' and '_'."
                )
            entry = values.table(section, readers, source)
            if entry.get("env") and entry.get("command"):
                raise ContainmentError("It has two sources.", "Give either env or command.")
            if not any(map(entry.get, ("env", "command", "hosts", "paths"))):
                raise ContainmentError(
                    "It names neither a source nor a host.", "Give env or command, or hosts."
                )
        found[name] = CredentialSetting(name, origin=source.origin, **entry)
    return found
