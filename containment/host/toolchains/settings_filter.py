"""Filters a tool's settings and variables: all come in, except secrets and paths that are not inside."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from containment.host.agents.redaction import is_secret_name, may_hold_secret
from containment.host.system_folders import is_system
from containment.host.toolchains.context import ToolContext
from containment.policy.left_out import LeftOut

FROM_VARIABLE = "It is made of a variable, which may hold a secret.", "Write the value itself."
_SECRET = "It looks like a secret.", "Only the login of a registry that your settings name is brokered."
_PATH = "It names a path that is not inside.", "Bring the path with --mount, and set this in the project."
_AUTHORITY = "The gateway checks the registry's certificate, not the tool.", "Put your CA in SSL_CERT_FILE."
_AUTHORITY_KEYS = r"(?i)(.*_)?(ca|cafile|cainfo|cert|(https_?)?ca_?file_?path)"
# Dropped, since the only proxy inside is the gateway.
_PROXY_KEYS = r"(?i)(.*_)?((https?|no)[-_]?)?proxy(-cainfo)?"


def has_login(text: str) -> bool:
    """Whether a URL in `text` has a login. A user name alone counts, since it may be a token."""
    return re.search(r"://(?!git@)[^\s/]*@", text) is not None


def looks_secret(name: str, value: object) -> bool:
    if isinstance(value, list):
        return any(looks_secret(name, item) for item in value)
    if isinstance(value, dict):
        return any(looks_secret(key, item) for key, item in value.items())
    text = str(value)
    if text.lower() in ("", "true", "false") or (name == "rev" and re.fullmatch("[0-9a-f]{40}", text)):
        return False
    # As in //host/:_authToken, and in POETRY_PYPI_TOKEN_CORP.
    is_named = is_secret_name(name.rpartition(":")[2]) or "PYPI_TOKEN_" in name
    return is_named or has_login(text) or may_hold_secret(text) or may_hold_secret(name)


def _why_left_out(context: ToolContext, name: str, value: object) -> tuple[str, str] | None:
    if re.fullmatch(_AUTHORITY_KEYS, name):
        return _AUTHORITY
    if looks_secret(name, value):
        return _SECRET
    if isinstance(value, str) and value.startswith(("/", "~/")):
        path = Path(os.path.expanduser(value))
        if not is_system(path) and not context.is_in_project(path):
            return _PATH
    return None


def _is_handled_by_gateway(name: str, value: object) -> bool:
    """Whether a setting can be dropped silently: a proxy, or certificates that the gateway trusts too."""
    trusted = ("/etc/ssl/", "/etc/pki/", os.environ.get("SSL_CERT_FILE") or "/etc/ssl/")
    is_trusted = re.fullmatch(_AUTHORITY_KEYS, name) and (not value or str(value).startswith(trusted))
    return bool(is_trusted or re.fullmatch(_PROXY_KEYS, name))


def filter_settings(
    context: ToolContext, origin: str, settings: Mapping[str, Any], handled: str = "", above: str = ""
) -> dict[str, Any]:
    """The settings that may come in. `handled` is a regex for the dotted keys that the caller deals with."""
    kept: dict[str, Any] = {}
    for key, value in settings.items():
        if re.fullmatch(handled, f"{above}{key}") or _is_handled_by_gateway(key, value):
            continue
        if may_hold_secret(key):
            context.leave_out(f"a key in {origin}", *_SECRET)
        elif isinstance(value, dict) and not is_secret_name(key):
            if inner := filter_settings(context, origin, value, handled, f"{above}{key}."):
                kept[key] = inner
        elif objection := _SECRET if isinstance(value, dict) else _why_left_out(context, key, value):
            context.leave_out(f"{above}{key} in {origin}", *objection)
        else:
            kept[key] = value
    return kept


def pass_variables(context: ToolContext, names: str, handled: str = "") -> None:
    """Pass in the harmless variables that match the regex `names`, less those that match `handled`."""
    for name in filter(re.compile(names).fullmatch, os.environ):
        context.variables.add(name)
        value = os.environ[name]
        if name in context.policy.environment or re.fullmatch(handled, name):
            continue
        if _is_handled_by_gateway(name, value):
            continue
        if not (objection := _why_left_out(context, name, value)):
            context.provisions.environment[name] = value
        elif objection is _PATH:
            advice = "Bring the path too, with --mount."
            context.provisions.left_out.append(LeftOut(name, _PATH[0], "env", (name,), advice))
        else:
            context.leave_out(name, *objection)
