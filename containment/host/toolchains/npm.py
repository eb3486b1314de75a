"""The registries in the person's npm settings, which pnpm, Yarn 1 and Bun read too."""

import base64
import binascii
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from containment.host.toolchains import defaults
from containment.host.toolchains.endpoints import Endpoint, basic
from containment.host.toolchains.registries import Registries
from containment.policy.rules import Route

_AUDITS = ("advisories/bulk", "audits/quick", "audits")
_LOGIN_KEY = re.compile(r"(//.*?)/?:(?:_authToken|_auth|_password)")


def parse_npmrc(text: str) -> dict[str, str]:
    settings = {}
    for line in text.splitlines():
        key, equals, value = map(str.strip, line.partition("="))
        if key.startswith("["):
            break
        if equals and not key.startswith((";", "#")):
            quoted = re.fullmatch(r"""(["'])(.*)\1""", value)
            value = quoted[2] if quoted else re.sub(r"\\([;#\\])|[;#].*", r"\1", value).strip()
            settings[_expanded(key.strip("\"'"))] = _expanded(value)
    return settings


def _expanded(text: str) -> str:
    return re.sub(r"\$\{([^${}?]+)\??\}", lambda match: os.environ.get(match[1], ""), text)


def _settings(registries: Registries, folders: Sequence[str]) -> dict[str, str]:
    """npm's own file, the machine's, the person's, then the variables."""

    def read(path: str | Path) -> dict[str, str]:
        return parse_npmrc(registries.read(Path(os.path.expanduser(path))))

    variables = {
        name[11:] if name[11:].startswith("//") else name[11:].lower(): value
        for name, value in os.environ.items()
        if name.lower().startswith("npm_config_") and value
    }
    npm, node = (next(defaults.programs_called(name, folders), None) for name in ("npm", "node"))
    built_in = read(npm.resolve().parent.parent / "npmrc") if npm else {}
    own = read(variables.get("userconfig", "~/.npmrc")) | variables
    places = built_in | own
    prefix = places.get("prefix") or (node.resolve().parent.parent if node else "/")
    return built_in | read(places.get("globalconfig") or Path(prefix, "etc/npmrc")) | own


def _with_login(endpoint: Endpoint, settings: dict[str, str]) -> Endpoint:
    """npm takes the login that is set for the longest start of the URL."""
    place = f"//{endpoint.netloc}{endpoint.path}".rstrip("/")
    while place.startswith("//"):
        token, auth, user, password = (
            settings.get(f"{place}/:{name}") or settings.get(f"{place}:{name}", "")
            for name in ("_authToken", "_auth", "username", "_password")
        )
        if token or auth:
            return replace(endpoint, login=token or auth, bearer=bool(token))
        if user and password:
            try:
                return replace(endpoint, login=basic(user, os.fsdecode(base64.b64decode(f"{password}=="))))
            except (binascii.Error, ValueError):
                break
        place = place.rpartition("/")[0]
    return endpoint


def add_npm(registries: Registries, folders: Sequence[str]) -> None:
    settings = _settings(registries, folders)
    named = {key: url for key, url in settings.items() if re.fullmatch(r"(@[^\s:]+:)?registry", key) and url}
    lines: dict[str, str] = {}

    def add(url: str, key: str = "", own: bool = True) -> None:
        if not (endpoint := registries.endpoint("npm", url)):
            return
        endpoint = _with_login(endpoint, settings)
        base = endpoint.path.rstrip("/")
        audits = tuple(Route(frozenset({"POST"}), f"{base}/-/npm/v1/security/{name}") for name in _AUDITS)
        client = "npm" if key == "registry" else None
        if registries.allow("npm", endpoint, own=own, client=client, extra=audits):
            kind = "_authToken" if endpoint.bearer else "_auth"
            lines[f"//{endpoint.netloc}{base}/:{kind}"] = endpoint.placeholder
        if key:
            lines[key] = endpoint.url

    for key, url in named.items():
        add(url, key)
    if "registry" not in named and registries.policy.downloads:
        for url in defaults.default_registry(defaults.NPM, folders):
            add(url, own=False)
    # A login with no registry beside it is for one that a project names.
    hosts = {endpoint.netloc: endpoint.scheme for endpoint in map(Endpoint.parse, named.values()) if endpoint}
    for place in dict.fromkeys(match[1] for match in map(_LOGIN_KEY.fullmatch, settings) if match):
        if not any(key.startswith(f"{place}/:") for key in lines):
            add(f"{hosts.get(place.split('/')[2], 'https')}:{place}/")
    if lines:
        text = "".join(f"{key}={value}\n" for key, value in lines.items())
        registries.found.home_files[".npmrc"] = text.encode(errors="replace")
