"""Provides npm's settings and caches, which pnpm, Yarn 1 and Bun read too, and pnpm's own settings."""

import base64
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from containment.host.agents.documents import as_table, render
from containment.host.toolchains import default_urls
from containment.host.toolchains.caches import at_home
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.endpoints import HttpEndpoint, basic_login, parse_endpoints
from containment.host.toolchains.layouts import expand
from containment.host.toolchains.programs import programs_named
from containment.host.toolchains.settings_filter import FROM_VARIABLE, filter_settings, pass_variables
from containment.policy.rules import Route

_AUDITS = ("advisories/bulk", "audits/quick", "audits")
_LOGIN_KEY = re.compile(r"(//.*?)/?:(?:_authToken|_auth|_password)")
_REGISTRY_KEY = r"(@[^\s:]+:)?registry"
# Logins, and the places that are the session's own inside.
_HANDLED = (
    rf"(?i){_REGISTRY_KEY}|//.*|_.*|username|email|otp|prefix|cache|tmp|(user|global)config|init[-_]module"
    r"|(store|cache|state|logs|global|global[-_]?bin)[-_]?dir"
)


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    for line in text.splitlines():
        key, equals, value = map(str.strip, line.partition("="))
        if key.startswith("["):
            break
        if equals and not key.startswith((";", "#")):
            quoted = re.fullmatch(r"""(["'])(.*)\1""", value)
            value = quoted[2] if quoted else re.sub(r"\\([;#\\])|[;#].*", r"\1", value).strip()
            yield key.strip("\"'"), value


def parse_npmrc(text: str) -> dict[str, str]:
    return {_expanded(key): _expanded(value) for key, value in _pairs(text)}


def _expanded(text: str) -> str:
    return re.sub(r"\$\{([^${}?]+)\??\}", lambda match: os.environ.get(match[1], ""), text)


def _variables(prefix: str) -> dict[str, str]:
    found = ((name[len(prefix) :], it) for name, it in os.environ.items() if name.lower().startswith(prefix))
    return {key if key.startswith("//") else key.lower(): value for key, value in found if value}


def _settings(context: ToolContext, folders: Sequence[str]) -> tuple[dict[str, str], str]:
    """npm's built-in, global, user and environment settings merged, and the text of the middle two."""

    def read(path: str | Path) -> str:
        return context.read(Path(os.path.expanduser(path)))

    variables = _variables("npm_config_")
    npm, node = (next(programs_named(name, folders), None) for name in ("npm", "node"))
    built_in = parse_npmrc(read(npm.resolve().parent.parent / "npmrc")) if npm else {}
    persons = read(variables.get("userconfig", "~/.npmrc"))
    own = parse_npmrc(persons) | variables
    places = built_in | own
    prefix = places.get("prefix") or (node.resolve().parent.parent if node else "/")
    machines = read(places.get("globalconfig") or Path(prefix, "etc/npmrc"))
    return built_in | parse_npmrc(machines) | own, f"{machines}\n{persons}"


def _with_login(endpoint: HttpEndpoint, settings: dict[str, str]) -> HttpEndpoint:
    """Add the login that npm would use: the one that is set for the longest prefix of the URL."""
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
                password = os.fsdecode(base64.b64decode(f"{password}=="))
            except ValueError:
                break
            return replace(endpoint, login=basic_login(user, password))
        place = place.rpartition("/")[0]
    return endpoint


def allow_npm(
    context: ToolContext, tool: str, endpoint: HttpEndpoint, *, own: bool = True, is_main: bool = False
) -> bool:
    """Allow downloads and audits; True if a login is brokered for them."""
    base = endpoint.path.rstrip("/")
    audits = tuple(Route(frozenset({"POST"}), f"{base}/-/npm/v1/security/{name}") for name in _AUDITS)
    return context.allow(tool, endpoint, own=own, client="npm" if is_main else None, extra=audits)


def _registry_lines(
    context: ToolContext, settings: dict[str, str], logins: dict[str, str], usual: Sequence[str] = ()
) -> dict[str, str]:
    """Allow what `settings` name, and the `usual` registries. Returns the settings for use inside."""
    named = {key: url for key, url in settings.items() if re.fullmatch(_REGISTRY_KEY, key) and url}
    lines: dict[str, str] = {}

    def add(url: str, key: str = "", own: bool = True) -> None:
        if not (endpoint := context.endpoint("npm", url)):
            return
        endpoint = _with_login(endpoint, logins)
        endpoint = endpoint if logins is settings else replace(endpoint, label="pnpm")
        if allow_npm(context, "npm", endpoint, own=own, is_main=key == "registry"):
            kind = "_authToken" if endpoint.bearer else "_auth"
            lines[f"//{endpoint.netloc}{endpoint.path.rstrip('/')}/:{kind}"] = endpoint.placeholder
        if key:
            lines[key] = endpoint.url

    for key, url in named.items():
        add(url, key)
    for url in usual:
        add(url, own=False)
    # A login with no registry beside it is for one that a project names.
    hosts = {endpoint.netloc: endpoint.scheme for endpoint in parse_endpoints(named.values())}
    for place in dict.fromkeys(match[1] for match in map(_LOGIN_KEY.fullmatch, settings) if match):
        if not any(key.startswith(f"{place}/:") for key in lines):
            add(f"{hosts.get(place.split('/')[2], 'https')}:{place}/")
    return lines


def _write(context: ToolContext, name: str, text: str, lines: dict[str, str]) -> None:
    """Write the file `name` in HOME: the harmless settings of `text`, then `lines`."""
    pairs = []
    for key, value in _pairs(text):  # one by one, since a list repeats its key
        if "${" not in key + value:
            if filter_settings(context, f"~/{name}", {key.removesuffix("[]"): value}, _HANDLED):
                pairs.append((key, value))
        elif not re.fullmatch(_HANDLED, key):
            context.leave_out(f"{key} in ~/{name}", *FROM_VARIABLE)
    quoted = [(key, f"'{value}'" if re.search("[;#]", value) else value) for key, value in pairs]
    if content := "".join(f"{key}={value}\n" for key, value in (*quoted, *lines.items())):
        context.provisions.home_files[name] = content.encode(errors="replace")


def _add_pnpm(context: ToolContext, npms: dict[str, str]) -> None:
    """Add pnpm's settings: `rc` for pnpm 10; `auth.ini`, `config.yaml` and its variables for pnpm 11."""
    is_library = sys.platform == "darwin" and not os.environ.get("XDG_CONFIG_HOME")
    folder = Path(expand("~/Library/Preferences/pnpm" if is_library else "$CONFIG/pnpm"))
    for name in ("rc", "auth.ini"):
        text = context.read(folder / name)
        settings = parse_npmrc(text) | (_variables("pnpm_config_") if name == "auth.ini" else {})
        _write(context, f".config/pnpm/{name}", text, _registry_lines(context, settings, npms | settings))
    handled = _HANDLED.replace(f"{_REGISTRY_KEY}|", "")
    document = context.document(folder / "config.yaml")
    if inside := filter_settings(context, "pnpm's settings", document, handled):
        urls = [inside.get("registry"), *as_table(inside.get("registries")).values()]
        for endpoint in parse_endpoints(map(str, urls)):
            allow_npm(context, "pnpm", endpoint)
        context.provisions.home_files[".config/pnpm/config.yaml"] = render(".yaml", inside)


def add_npm(context: ToolContext, folders: Sequence[str]) -> None:
    settings, text = _settings(context, folders)
    uses_default = not settings.get("registry") and context.policy.downloads
    usual = default_urls.lookup(default_urls.NPM, folders) if uses_default else []
    _write(context, ".npmrc", text, _registry_lines(context, settings, settings, usual))
    _add_pnpm(context, settings)
    if "npm_execpath" not in os.environ:  # or else they are what `npm run` tells its script
        pass_variables(context, r"(?i)p?npm_config_.*", f"(?i)p?npm_config_({_HANDLED.removeprefix('(?i)')})")
    if context.projects.uses("package-lock.json", "npm-shrinkwrap.json"):
        # Not its index, which keeps URLs with any login in them. A lockfile finds a package by its hash.
        packages = f"{settings.get('cache') or '~/.npm'}/_cacache/content-v2"
        context.caches.append(at_home("npm's packages", packages, ".npm/_cacache/content-v2"))
    if context.projects.uses("package.json"):
        managers = os.environ.get("COREPACK_HOME") or "$CACHE/node/corepack"
        context.caches.append(at_home("Corepack's package managers", managers, ".cache/node/corepack"))
