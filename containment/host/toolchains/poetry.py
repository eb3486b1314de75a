"""Provides Poetry's settings, logins and cache, and the environments that it keeps outside the project."""

import base64
import hashlib
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from containment.host.agents.documents import Document, as_table, put, render, table_at, text_at
from containment.host.toolchains.caches import at_home
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.endpoints import basic_login
from containment.host.toolchains.layouts import expand
from containment.host.toolchains.manifests import has_link_in
from containment.host.toolchains.settings_filter import filter_settings, pass_variables

_HANDLED = r"repositories|http-basic|certificates|(cache|data)-dir|virtualenvs\.path|python\.installation-dir"
_HANDLED_VARIABLES = r"POETRY_(HOME|ACTIVE|\w+_DIR|VIRTUALENVS_PATH|HTTP_BASIC_\w+|REPOSITORIES_\w+)"
_LIBRARY = {"$CONFIG": "~/Library/Application Support", "$CACHE": "~/Library/Caches"}


def _usual(kind: str) -> str:
    return expand(f"{_LIBRARY[kind] if sys.platform == 'darwin' else kind}/pypoetry")


def _sources(settings: Document) -> dict[str, Document]:
    """Each source's url, username and password, by its name."""
    sources: dict[str, Document] = {}
    for section in ("repositories", "http-basic"):
        for name, entry in table_at(settings, section).items():
            sources.setdefault(name, {}).update(as_table(entry))
    spelling = {re.sub(r"\W", "_", name).upper(): name for name in sources}
    for variable in os.environ:
        pattern = r"POETRY_(?:REPOSITORIES|HTTP_BASIC)_(\w+)_(URL|USERNAME|PASSWORD)"
        if found := re.fullmatch(pattern, variable):
            name = spelling.get(found[1], found[1].lower())
            sources.setdefault(name, {})[found[2].lower()] = os.environ[variable]
    return sources


def _allow_registry(context: ToolContext, name: str, source: Document) -> None:
    """Allow a source and broker its login, at the URL that the person's settings give, not the project's."""
    url, user, password = (str(source.get(key, "")) for key in ("url", "username", "password"))
    variable = f"POETRY_HTTP_BASIC_{re.sub('[^A-Z0-9]', '_', name.upper())}"
    if (user or password) and not url:
        reason = "Your own settings do not say where that source is."
        advice = f"Say so with: poetry config repositories.{name} URL"
        context.leave_out(f"Poetry's login for {name}", reason, advice)
    if not (endpoint := context.endpoint("Poetry", re.sub(r"/legacy/?$", "/", url))):
        return
    if user and "password" not in source:
        advice = f"Export it as {variable}_PASSWORD."
        context.leave_out(f"Poetry's password for {name}", "It is in a keyring.", advice)
    login = basic_login(user, password) if "password" in source else context.netrc_login(endpoint.target.host)
    endpoint = replace(endpoint, login=login or endpoint.login, label=f"poetry {name}")
    if context.allow("Poetry", endpoint):
        names = (f"{variable}_USERNAME", f"{variable}_PASSWORD")
        context.provisions.environment |= zip(names, endpoint.stand_in, strict=True)


def _environments(context: ToolContext, store_folder: Path) -> list[Path]:
    """This project's environments, which Poetry names after a hash of the project's path."""
    found: list[Path] = []
    for lock in context.projects.files("poetry.lock"):
        mark = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(lock.parent)).digest()).decode()[:8]
        found += (file.parent for file in sorted(store_folder.glob(f"*-{mark}-py*/pyvenv.cfg")))
    return found


def add_poetry(context: ToolContext) -> None:
    if not context.projects.uses("pyproject.toml"):
        return
    pass_variables(context, r"POETRY_\w+", _HANDLED_VARIABLES)
    folder = Path(os.environ.get("POETRY_CONFIG_DIR") or _usual("$CONFIG"))
    settings = context.document(folder / "config.toml") | context.document(folder / "auth.toml")
    inside = filter_settings(context, "Poetry's settings", settings, _HANDLED)
    for name, source in _sources(settings).items():
        _allow_registry(context, name, source)
    if context.projects.uses("poetry.lock"):
        named = os.environ.get("POETRY_CACHE_DIR") or text_at(settings, "cache-dir")
        cache = expand(named or _usual("$CACHE"))
        context.caches.append(at_home("Poetry's packages", f"{cache}/artifacts", ".cache/pypoetry/artifacts"))
        named = os.environ.get("POETRY_VIRTUALENVS_PATH") or text_at(settings, "virtualenvs.path")
        store_folder = Path(expand((named or "{cache-dir}/virtualenvs").replace("{cache-dir}", cache)))
        is_persons = store_folder.is_absolute() and not has_link_in(context.checkout, store_folder)
        if is_persons and (environments := _environments(context, store_folder.resolve())):
            context.environments += environments
            put(inside, ("virtualenvs", "path"), str(store_folder.resolve()))
    if inside:
        context.provisions.home_files[".config/pypoetry/config.toml"] = render(".toml", inside)
