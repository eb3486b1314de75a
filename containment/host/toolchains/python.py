"""Provides the settings of pip and uv: their indexes, other options and caches."""

import configparser
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from containment.host.agents.documents import as_table, list_at, overlay, render, text_at
from containment.host.toolchains import default_urls
from containment.host.toolchains.caches import SharedCache, at_home, at_own_path
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.endpoints import HttpEndpoint, basic_login
from containment.host.toolchains.layouts import expand
from containment.host.toolchains.programs import programs_named, read_head
from containment.host.toolchains.settings_filter import filter_settings, has_login, pass_variables
from containment.policy.plan import HOME
from containment.policy.secrets import scan_text

_CLIENT = "pip/"
_PIP_HANDLED = r"\w+\.((extra-)?index-url|find-links|constraint|trusted-host|cache-dir|log|keyring-provider)"
_PIP_HANDLED_VARIABLES = (
    r"PIP_((EXTRA_)?INDEX_URL|FIND_LINKS|CONSTRAINT|TRUSTED_HOST|CONFIG_FILE|CACHE_DIR|KEYRING_\w+)"
)
_UV_HANDLED = r"(pip\.)?(index|(extra-)?index-url|cache-dir|keyring-provider)"
_UV_HANDLED_VARIABLES = (
    r"UV_((EXTRA_|DEFAULT_)?INDEX(_URL)?|INDEX_\w+_(USERNAME|PASSWORD)"
    r"|CONFIG_FILE|\w+_DIR|KEYRING_\w+|RUN_\w+)"
)
_PACKAGES = (".whl", ".tar.gz", ".zip", ".egg", ".html", ".metadata")


def _system_files(name: str) -> list[Path]:
    return [Path(folder, name) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]


def _allow_registry(
    context: ToolContext, tool: str, url: str, login: str = "", *, is_index: bool = True
) -> str | None:
    """Allow one index. Returns its URL for use inside."""
    if url.startswith(("/", "~/", "file:///")):
        folder = Path(expand(url.removeprefix("file://")))
        entries = folder.glob("*") if os.path.isdir(folder) else ()
        is_pure = all(it.name.endswith(_PACKAGES) or (is_index and it.is_dir()) for it in entries)
        context.show_folder(f"{tool}'s packages", folder, holds_more=not is_pure)
        return expand(url)
    if not (endpoint := context.endpoint(tool, url)):
        return None
    endpoint = replace(endpoint, login=login or endpoint.login or context.netrc_login(endpoint.target.host))
    is_brokered = context.allow(tool, endpoint, client=_CLIENT if is_index else None)
    return endpoint.url_with_placeholder if is_brokered else endpoint.url


def _pip_sections(context: ToolContext) -> dict[str, dict[str, str]]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    files = [*_system_files("pip/pip.conf"), Path("/etc/pip.conf")]
    if os.path.exists(named):
        files = [] if named == os.devnull else [*files, Path(named)]
    else:
        files += (Path(expand(name)) for name in ("~/.pip/pip.conf", "$CONFIG/pip/pip.conf"))
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in files:
        if not (text := context.read(file)):
            continue
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(text)
        except configparser.Error as error:  # its message may quote a password
            line = getattr(error, "lineno", None) or getattr(error, "errors", [(1,)])[0][0]
            context.leave_out(str(file), f"It has a syntax error in line {line}.", "Correct it.")
            continue
        for name in parser.sections():
            items = {key.lstrip("-").replace("_", "-"): value for key, value in parser.items(name)}
            sections[name] = sections.get(name, {}) | items
    return sections


def _constraints(context: ToolContext, setting: str) -> str:
    """Copy the files that pip's `constraint` setting names. Returns the setting for use inside."""
    places = []
    for number, name in enumerate(setting.split()):
        path = Path(expand(name))
        is_in_project = not path.is_absolute() or context.is_in_project(path)
        text = "" if is_in_project else context.read(path)
        if scan_text(f"{name}\n{text}") or has_login(f"{name}\n{text}"):
            reason = "One of them holds what looks like a secret."
            context.leave_out("pip's constraints", reason, "Move the secret out of it.")
        elif text:
            context.provisions.home_files[copy := f".config/pip/constraints-{number}.txt"] = text.encode()
            places.append(str(HOME / copy))
        elif is_in_project:
            places.append(name)
    return " ".join(places)


def _add_pip(context: ToolContext) -> bool:
    """Add pip's settings. True if they replace the default index."""
    pass_variables(context, r"PIP_\w+", _PIP_HANDLED_VARIABLES)
    sections = _pip_sections(context)
    exported = {name[4:]: value for name, value in os.environ.items() if name.startswith("PIP_") and value}
    variables = {name.lower().replace("_", "-"): value for name, value in exported.items()}
    settings = sections["global"] | sections["install"] | variables
    inside = filter_settings(context, "pip's settings", sections, _PIP_HANDLED)
    for key in ("index-url", "extra-index-url", "find-links"):
        places = settings.get(key, "").split()
        admitted = (_allow_registry(context, "pip", place, is_index=key != "find-links") for place in places)
        if urls := " ".join(filter(None, admitted)):
            trusted = settings.get("trusted-host", "")
            inside.setdefault("global", {}).update({key: urls, "trusted-host": trusted})
    if constraints := _constraints(context, settings.get("constraint", "")):
        inside.setdefault("global", {})["constraint"] = constraints
    if inside:
        lines = []
        for name, items in inside.items():
            lines.append(f"[{name}]\n")
            lines += (f"{key} = {' '.join(value.split())}\n" for key, value in items.items())
        context.provisions.home_files[".config/pip/pip.conf"] = "".join(lines).encode(errors="replace")
    if context.projects.uses("requirements.txt", "pyproject.toml", "setup.py"):
        # Not its `http` folder, which keeps the headers of requests.
        built = f"{settings.get('cache-dir') or '$CACHE/pip'}/wheels"
        context.caches.append(at_home("pip's built wheels", built, ".cache/pip/wheels"))
    return bool(settings.get("index-url"))


def _uv_documents(context: ToolContext) -> list[dict[str, Any]]:
    """uv's settings files, in falling precedence."""
    system = [path for path in (*_system_files("uv/uv.toml"), Path("/etc/uv/uv.toml")) if path.exists()]
    named = os.environ.get("UV_CONFIG_FILE")
    files = [Path(named)] if named else [Path(expand("$CONFIG/uv/uv.toml")), *system[:1]]
    return [context.document(file, ".toml") for file in files]


def uv_caches(context: ToolContext, folders: Sequence[Path]) -> list[SharedCache]:
    """uv's caches, if the project has a uv.lock or uv made one of its dependency `folders`."""
    made_one = any(b"\nuv = " in read_head(folder / "pyvenv.cfg") for folder in folders)
    if not made_one and not context.projects.uses("uv.lock"):
        return []
    named = (text_at(document, "cache-dir") for document in _uv_documents(context))
    cache = os.environ.get("UV_CACHE_DIR") or next(filter(None, named), "$CACHE/uv")
    pythons = os.environ.get("UV_PYTHON_INSTALL_DIR") or "$DATA/uv/python"
    return [
        at_own_path("uv's cache", "UV_CACHE_DIR", expand(cache)),
        at_own_path("uv's Pythons", "UV_PYTHON_INSTALL_DIR", expand(pythons), must_write=False),
    ]


def _uv_indexes(documents: list[dict[str, Any]]) -> list[dict[str, Any]]:
    def entries(urls: object, default: bool) -> list[dict[str, Any]]:
        words = urls if isinstance(urls, list) else str(urls or "").split()
        pairs = (re.fullmatch(r"(?:([\w.-]+)=)?(.*)", str(word), re.DOTALL) for word in words)
        return [{"name": pair[1], "url": pair[2], "default": default} for pair in pairs if pair]

    indexes = []
    for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        indexes += entries(os.environ.get(name), name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"))
    for document in documents:
        indexes += (index for index in list_at(document, "index") if isinstance(index, dict))
        for table in (document, as_table(document.get("pip"))):
            indexes += entries(table.get("extra-index-url"), False) + entries(table.get("index-url"), True)
    return indexes


def _add_uv(context: ToolContext) -> bool:
    """Add uv's settings. True if they replace the default index."""
    kept: list[dict[str, Any]] = []
    pass_variables(context, r"UV_\w+", _UV_HANDLED_VARIABLES)
    documents = _uv_documents(context)
    inside: dict[str, Any] = {}
    for document in reversed(documents):
        overlay(inside, filter_settings(context, "uv's settings", document, _UV_HANDLED))
    for index in _uv_indexes(documents):
        if any(index.get(key) and index[key] == it.get(key) for key in ("default", "name") for it in kept):
            continue  # uv takes the first default, and the first of each name
        prefix = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', str(index.get('name')).upper())}"
        user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
        login = (user or password) and basic_login(user, password)
        if url := _allow_registry(context, "uv", str(index.get("url")), login):
            options = {key: index[key] for key in ("name", "default", "explicit", "format") if index.get(key)}
            kept.append(options | {"url": url})
    if inside := inside | ({"index": kept} if kept else {}):
        context.provisions.home_files[".config/uv/uv.toml"] = render(".toml", inside)
    return any(index.get("default") for index in kept)


def add_python(context: ToolContext, folders: Sequence[str]) -> None:
    replaced = {"pip3": _add_pip(context), "uv": _add_uv(context)}
    replaced["poetry"] = not context.projects.uses("poetry.lock")  # it has no setting for a mirror
    users = [name for name in replaced if not replaced[name] and any(programs_named(name, folders))]
    if not users or not context.policy.downloads:
        return
    tool = users[0].removesuffix("3")
    index, *files = default_urls.lookup(default_urls.PYTHON, folders) or [""]
    if endpoint := HttpEndpoint.parse(index):
        context.allow(tool, endpoint, own=False, client=None if files else _CLIENT)
    for url in files:
        context.allow_files(tool, url)
