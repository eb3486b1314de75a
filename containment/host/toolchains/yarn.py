"""Provides Yarn's cache and its own settings: `.yarnrc` for Yarn 1, and `.yarnrc.yml` for later versions."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from containment.host.agents.documents import Document, as_table, put, render
from containment.host.toolchains import default_urls
from containment.host.toolchains.caches import at_home
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.endpoints import basic_login, parse_endpoints
from containment.host.toolchains.npm import allow_npm
from containment.host.toolchains.settings_filter import FROM_VARIABLE, filter_settings, pass_variables

_FROM_VARIABLES = {
    "YARN_NPM_REGISTRY_SERVER": "npmRegistryServer",
    "YARN_NPM_AUTH_TOKEN": "npmAuthToken",
    "YARN_NPM_AUTH_IDENT": "npmAuthIdent",
}
_HANDLED_VARIABLES = "|".join([*_FROM_VARIABLES, r"YARN_(REGISTRY|\w+_FOLDER|WRAP_OUTPUT|IGNORE_\w+)"])
_LOGIN = r"npm(RegistryServer|AuthToken|AuthIdent)"


def _expanded(value: object) -> str:
    variable = r"\$\{(\w+)(?::?-([^}]*))?\}"
    return re.sub(variable, lambda found: os.environ.get(found[1]) or found[2] or "", str(value or ""))


def _add_classic(context: ToolContext) -> Document:
    """Add Yarn 1's settings, and return them. Its logins are in `.npmrc`."""
    settings = {}
    for line in context.read(Path.home() / ".yarnrc").splitlines():
        try:
            key, value = shlex.split(line, comments=True)
        except ValueError:
            continue
        settings[key] = value
    if os.environ.get("YARN_REGISTRY"):
        settings["registry"] = os.environ["YARN_REGISTRY"]
    handled = r"(@.*:)?registry|lastUpdateCheck|prefix|(cache|global)-folder|email|username"
    inside = filter_settings(context, "~/.yarnrc", settings, handled)
    for key, url in settings.items():
        if re.fullmatch(r"(@.*:)?registry", key) and (endpoint := context.endpoint("Yarn", url)):
            is_brokered = allow_npm(context, "Yarn", endpoint, is_main=key == "registry")
            inside[key] = endpoint.url_with_placeholder if is_brokered else endpoint.url
    if inside:
        quoted = {key: it if it in ("true", "false") else f'"{it}"' for key, it in inside.items()}
        text = "".join(f'"{key}" {value}\n' for key, value in quoted.items())
        context.provisions.home_files[".yarnrc"] = text.encode(errors="replace")
    return settings


def _allow_registry(context: ToolContext, entry: Document, url: str, label: str) -> Document:
    """Allow the registry of one table of settings. Returns its login for use inside."""
    token, ident = (_expanded(entry.get(key)) for key in ("npmAuthToken", "npmAuthIdent"))
    if (token or ident) and not url:
        reason = "Your own settings do not say which registry it is for."
        advice = "Put npmRegistryServer beside it in ~/.yarnrc.yml."
        context.leave_out(f"Yarn's login for {label}", reason, advice)
    if not (endpoint := context.endpoint("Yarn", url)):
        return {}
    login = token or (basic_login(*ident.split(":", 1)) if ":" in ident else ident) or endpoint.login
    endpoint = replace(endpoint, login=login, bearer=bool(token), label=label)
    inside = {"npmRegistryServer": endpoint.url} if "npmRegistryServer" in entry else {}
    if allow_npm(context, "Yarn", endpoint, is_main=label == "all packages"):
        inside["npmAuthToken" if token else "npmAuthIdent"] = endpoint.placeholder
    return inside


def _add_modern(context: ToolContext) -> Document:
    """Add the settings of Yarn 2 and later, and return them."""
    settings = context.document(Path.home() / ".yarnrc.yml")
    settings |= {key: os.environ[name] for name, key in _FROM_VARIABLES.items() if os.environ.get(name)}
    handled = rf"(.*\.)?{_LOGIN}|npmRegistries|(cache|global)Folder|yarnPath|plugins"
    inside = filter_settings(context, "~/.yarnrc.yml", settings, handled)
    for key in [key for key, value in inside.items() if re.search(r"\$\{\w+\}", str(value))]:
        del inside[key]  # Yarn stops at a variable that is not set
        context.leave_out(f"{key} in ~/.yarnrc.yml", *FROM_VARIABLE)
    for key in filter(settings.__contains__, ("yarnPath", "plugins")):
        context.leave_out(f"{key} in ~/.yarnrc.yml", "Its files are not inside.", "Set it in the project.")
    inside |= _allow_registry(context, settings, _expanded(settings.get("npmRegistryServer")), "all packages")
    for scope, entry in as_table(settings.get("npmScopes")).items():
        url = _expanded(as_table(entry).get("npmRegistryServer"))
        for key, value in _allow_registry(context, as_table(entry), url, f"@{scope}").items():
            put(inside, ("npmScopes", scope, key), value)
    for place, entry in as_table(settings.get("npmRegistries")).items():
        url = f"https:{place}" if place.startswith("//") else place
        if (login := _allow_registry(context, as_table(entry), url, "its URL")) and "@" not in place:
            always = {"npmAlwaysAuth": as_table(entry).get("npmAlwaysAuth") in (True, "true")}
            put(inside, ("npmRegistries", place), login | always)
    if inside:
        context.provisions.home_files[".yarnrc.yml"] = render(".yml", inside)
    return settings


def add_yarn(context: ToolContext, folders: Sequence[str]) -> None:
    pass_variables(context, r"YARN_\w+", _HANDLED_VARIABLES)
    classic, modern = _add_classic(context), _add_modern(context)
    if not context.projects.uses("yarn.lock"):
        return
    if context.policy.downloads and "registry" not in classic and "npmRegistryServer" not in modern:
        for endpoint in parse_endpoints(default_urls.lookup(default_urls.YARN, folders)):
            allow_npm(context, "Yarn", endpoint, own=False)
    if context.projects.uses(".yarnrc.yml"):
        folder = os.environ.get("YARN_GLOBAL_FOLDER") or _expanded(modern.get("globalFolder"))
        folder = folder or ("$DATA/yarn/berry" if os.environ.get("XDG_DATA_HOME") else "~/.yarn/berry")
        context.caches.append(at_home("Yarn's cache", folder, ".yarn/berry"))
    else:
        usual = "$CACHE/yarn" if os.getuid() else "/usr/local/share/.cache/yarn"
        folder = os.environ.get("YARN_CACHE_FOLDER") or classic.get("cache-folder") or usual
        cache = at_home("Yarn's cache", folder, ".cache/yarn")
        context.caches.append(cache._replace(variables={"YARN_CACHE_FOLDER": str(cache.target)}))
