"""The indexes in the person's pip and uv settings."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from containment.host.toolchains import defaults
from containment.host.toolchains.endpoints import Endpoint, basic
from containment.host.toolchains.managers import expand
from containment.host.toolchains.registries import Registries

_CLIENT = "pip/"


def _system_files(name: str) -> list[Path]:
    return [Path(folder, name) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]


def _netrc_login(host: str) -> str:
    path = os.environ.get("NETRC") or os.path.expanduser("~/.netrc")
    if not os.path.isfile(path):
        return ""
    import netrc

    try:
        entry = netrc.netrc(path).hosts.get(host)
    except (OSError, ValueError, netrc.NetrcParseError):
        return ""
    return basic(entry[0], entry[2] or "") if entry else ""


def _admit(registries: Registries, tool: str, url: str, login: str = "") -> str | None:
    """Allow one index. Returns its URL for use inside."""
    if not (endpoint := registries.endpoint(tool, url)):
        return None
    endpoint = replace(endpoint, login=login or endpoint.login or _netrc_login(endpoint.target.host))
    return endpoint.url_with_placeholder if registries.allow(tool, endpoint, client=_CLIENT) else endpoint.url


def _pip_settings(registries: Registries) -> dict[str, str]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    files = [*_system_files("pip/pip.conf"), Path("/etc/pip.conf")]
    if os.path.exists(named):
        files = [] if named == os.devnull else [*files, Path(named)]
    else:
        files += (Path(expand(name)) for name in ("~/.pip/pip.conf", "$CONFIG/pip/pip.conf"))
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for text in filter(None, map(registries.read, files)):
        import configparser

        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(text)
        except configparser.Error:
            continue  # pip says what is wrong with it, and that message may quote a password
        for name in sections.keys() & parser.sections():
            sections[name] |= {key.lstrip("-").replace("_", "-"): value for key, value in parser.items(name)}
    variables = {
        name[4:].lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.startswith("PIP_") and value
    }
    return sections["global"] | sections["install"] | variables


def _add_pip(registries: Registries) -> bool:
    """True if the default index is replaced."""
    settings, lines = _pip_settings(registries), []
    for key in ("index-url", "extra-index-url"):
        if urls := [url for it in settings.get(key, "").split() if (url := _admit(registries, "pip", it))]:
            lines.append(f"{key} = {' '.join(urls)}\n")
    if lines:
        lines.append(f"trusted-host = {' '.join(settings.get('trusted-host', '').split())}\n")
        registries.found.home_files[".config/pip/pip.conf"] = "".join(["[global]\n", *lines]).encode()
    return bool(settings.get("index-url"))


def _uv_documents(registries: Registries) -> list[dict[str, Any]]:
    """The weightiest first."""
    system = [path for path in (*_system_files("uv/uv.toml"), Path("/etc/uv/uv.toml")) if path.exists()]
    named = os.environ.get("UV_CONFIG_FILE")
    files = [Path(named)] if named else [Path(expand("$CONFIG/uv/uv.toml")), *system[:1]]
    documents = []
    for text in filter(None, map(registries.read, files)):
        import tomllib

        try:
            documents.append(tomllib.loads(text))
        except ValueError:
            continue
    return documents


def _uv_indexes(registries: Registries) -> list[dict[str, Any]]:
    def entries(urls: object, default: bool) -> list[dict[str, Any]]:
        words = urls if isinstance(urls, list) else str(urls or "").split()
        pairs = (re.fullmatch(r"(?:([\w.-]+)=)?(.*)", str(word), re.DOTALL) for word in words)
        return [{"name": pair[1], "url": pair[2], "default": default} for pair in pairs if pair]

    indexes = []
    for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        indexes += entries(os.environ.get(name), name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"))
    for document in _uv_documents(registries):
        listed = document.get("index")
        indexes += [it for it in listed if isinstance(it, dict)] if isinstance(listed, list) else []
        for table in (document, document.get("pip")):
            if isinstance(table, dict):
                indexes += entries(table.get("extra-index-url"), False) + entries(
                    table.get("index-url"), True
                )
    return indexes


def _add_uv(registries: Registries) -> bool:
    """True if the default index is replaced."""
    kept: list[dict[str, Any]] = []
    for index in _uv_indexes(registries):
        if any(
            index.get(key) and index[key] == other.get(key) for key in ("default", "name") for other in kept
        ):
            continue  # uv takes the first default, and the first of each name
        prefix = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', str(index.get('name')).upper())}"
        user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
        if url := _admit(
            registries, "uv", str(index.get("url")), (user or password) and basic(user, password)
        ):
            kept.append({key: index[key] for key in ("name", "default", "explicit") if index.get(key)})
            kept[-1]["url"] = url
    if kept:
        import tomli_w

        registries.found.home_files[".config/uv/uv.toml"] = tomli_w.dumps({"index": kept}).encode()
    return any(index.get("default") for index in kept)


def add_python(registries: Registries, folders: Sequence[str]) -> None:
    replaced = {"pip3": _add_pip(registries), "uv": _add_uv(registries)}
    users = [name for name in replaced if not replaced[name] and any(defaults.programs_called(name, folders))]
    if not users or not registries.policy.downloads:
        return
    tool = users[0].removesuffix("3")
    index, *files = defaults.default_registry(defaults.PYTHON, folders) or [""]
    if endpoint := Endpoint.parse(index):
        registries.allow(tool, endpoint, own=False, client=None if files else _CLIENT)
    for url in files:
        registries.allow_files(tool, url)
