"""Provides Bun's cache and its own settings, `.bunfig.toml`. Those that it shares with npm are in `npm`."""

import os
import re
from dataclasses import replace
from pathlib import Path

from containment.host.agents.documents import Document, as_table, put, render, table_at, text_at
from containment.host.toolchains.caches import at_home
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.endpoints import basic_login
from containment.host.toolchains.npm import allow_npm
from containment.host.toolchains.settings_filter import filter_settings, pass_variables

_NAME = ".bunfig.toml"
_FROM_VARIABLES = {"url": "BUN_CONFIG_REGISTRY", "token": "BUN_CONFIG_TOKEN"}
_HANDLED = r"install\.(registry|scopes|cache\.dir|global(Bin)?Dir)"


def _allow_registry(context: ToolContext, entry: object, label: str) -> Document:
    """Allow one registry, given as a URL or a table. Returns its table for use inside."""
    given = {"url": entry} if isinstance(entry, str) else as_table(entry)
    url, token, user, password = (
        re.sub(r"^\$\{?(\w+)\}?$", lambda found: os.environ.get(found[1], ""), str(given.get(key, "")))
        for key in ("url", "token", "username", "password")
    )
    if (token or password) and not url:
        reason = "Your own settings do not say which registry it is for."
        context.leave_out(f"Bun's login for {label}", reason, f"Put url beside it in {_NAME}.")
    if not (endpoint := context.endpoint("Bun", url)):
        return {}
    if alone := re.match(r"\w+://:([^/]*)@", url):  # a password with no user is a token
        token = token or alone[1]
    login = token or (basic_login(user, password) if password else endpoint.login)
    endpoint = replace(endpoint, login=login, bearer=bool(token), label=f"bun {label}")
    if not allow_npm(context, "Bun", endpoint, is_main=label[0] != "@"):
        return {"url": endpoint.url}
    user, password = endpoint.stand_in
    logins = {"token": endpoint.placeholder} if token else {"username": user, "password": password}
    return {"url": endpoint.url} | logins


def add_bun(context: ToolContext) -> None:
    pass_variables(context, r"BUN_CONFIG_\w+", r"BUN_CONFIG_(REGISTRY|TOKEN)")
    settings = context.document(Path(os.environ.get("XDG_CONFIG_HOME") or Path.home(), _NAME))
    inside = filter_settings(context, _NAME, settings, _HANDLED)
    main = table_at(settings, "install").get("registry")
    main = {"url": main} if isinstance(main, str) else as_table(main)
    exported = {key: it for key, name in _FROM_VARIABLES.items() if (it := os.environ.get(name))}
    if "url" in exported and exported["url"] != main.get("url"):
        main = {}  # its login is for another registry
    if kept := _allow_registry(context, main | exported, "all packages"):
        put(inside, ("install", "registry"), kept)
    for scope, entry in table_at(settings, "install.scopes").items():
        if kept := _allow_registry(context, entry, f"@{scope.lstrip('@')}"):
            put(inside, ("install", "scopes", scope), kept)
    if inside:
        context.provisions.home_files[_NAME] = render(_NAME, inside)
    if context.projects.uses("bun.lock", "bun.lockb"):
        folder = os.environ.get("BUN_INSTALL_CACHE_DIR") or text_at(settings, "install.cache.dir")
        folder = folder or f"{os.environ.get('BUN_INSTALL') or '~/.bun'}/install/cache"
        context.caches.append(at_home("Bun's cache", folder, ".bun/install/cache"))
