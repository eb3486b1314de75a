"""Formats the values of settings for `config`, `explain` and the trust prompt."""

import shlex
from typing import Any

from containment.policy.ceiling import Ceiling, CeilingView
from containment.policy.plan import Access, Mount
from containment.policy.policy import CredentialSetting
from containment.policy.rules import Pin, Route, Rule
from containment.units import format_duration, format_size

_COMMANDS = ("setup", "hatches.notify", "alerts.command")
_AUTOMATIC = ("backend", "network.ask", "tui.theme", "kubernetes.context", "kubernetes.namespace")
_ACCESS = {Access.READ: "read-only", Access.WRITE: "WRITABLE", Access.COPY_ON_WRITE: "copy-on-write"}


def describe_route(route: Route) -> str:
    tools = "" if route.tools is None else f" calling {' or '.join(route.tools) or 'no tool'}"
    return f"{'/'.join(sorted(route.methods))} {route.path}{'' if route.body else ' without a body'}{tools}"


def describe_item(item: object) -> str:
    if isinstance(item, Rule):
        routes = "" if item.routes is None else ", ".join(map(describe_route, item.routes)) or "nothing"
        limit = f", only {routes}" if routes else ""
        return f"{item.subject}{limit}" + (", private addresses too" if item.vouched else "")
    if isinstance(item, Mount):
        place = item.target if item.source == item.target else f"{item.target} from {item.source}"
        return f"{place}, {_ACCESS[item.access]}"
    if isinstance(item, Pin):
        return f"{item.host} at {item.address} port {item.port}"
    if isinstance(item, CredentialSetting):
        hosts = f", for {', '.join(map(str, item.hosts))}" if item.hosts else ""
        source = f"${item.env}" if item.env else item.command[0] if item.command else "the agent's login"
        return f"from {source}{hosts}" + (f", with the paths {', '.join(item.paths)}" if item.paths else "")
    return str(item).lower() if isinstance(item, bool) else str(item)


def describe(key: str, value: Any, *, reveal: bool = False) -> list[str]:
    """One line for each part of a setting's value. Variables' values are hidden, unless `reveal`."""
    if key == "limits.budget":
        return [str(value or "unlimited")]
    if key.startswith("limits."):
        form = {"limits.memory": format_size, "limits.disk": format_size, "limits.timeout": format_duration}
        return ["unlimited" if value is None else form[key](value) if key in form else f"{value:.10g}"]
    if key in ("min_package_age", "hatches.longest", "remote.reconnect_timeout"):
        return [format_duration(value) if value else "none"]
    if value is None or value == "":
        return ["automatic" if key in _AUTOMATIC else "none"]
    if key == "env":
        lines = [
            f"{name}, with this machine's value" if held is None else f"{name}={held if reveal else '…'}"
            for name, held in value.items()
        ]
    elif key in _COMMANDS:
        lines = [shlex.join(value)] if value else []
    elif isinstance(value, dict):
        lines = [f"{name}: {describe_item(item)}" for name, item in value.items()]
    elif isinstance(value, frozenset):
        lines = [", ".join(sorted(value))] if value else []
    else:
        lines = list(map(describe_item, value if isinstance(value, tuple) else [value]))
    return lines or ["none"]


def ceiling_view(ceiling: Ceiling) -> CeilingView:
    shown = {key: value for key, value in ceiling.written.items() if key != "contact"}
    if "hatches.kinds" in ceiling.limits:  # other keys imply it
        shown["hatches.kinds"] = ceiling.limits["hatches.kinds"]
    settings = {key: describe(key, value) for key, value in shown.items()}
    return CeilingView(file=ceiling.file, contact=ceiling.contact, settings=settings)
