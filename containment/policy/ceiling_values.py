"""Reads the keys of the team's policy file into a `Ceiling`. A key that could not tighten is an error."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from containment.errors import ContainmentError
from containment.policy import network_values, values
from containment.policy.backends import BACKENDS
from containment.policy.ceiling import LOOPBACK_NAMES, ONLY_EMPTY, Ceiling
from containment.policy.hatches import Kind
from containment.policy.hosts import HostPattern
from containment.policy.levels import LEVELS, OFFLINE
from containment.policy.settings import SETTINGS, read_settings
from containment.policy.values import ValueSource, list_of
from containment.text import plain

_MAX_CONTACT_LENGTH = 200  # it has to fit the status line of an HTTP refusal
_INSTEAD = {
    "backend": 'To limit the choice, write backends = ["bwrap", "vm"].',
    "network.allow": "To limit what anything may allow, write network.ceiling. People allow hosts within it.",
    "mounts": "To keep paths out, write paths.deny. To forbid every mount, write mounts = [].",
}


def _contact(value: object, source: ValueSource) -> str:
    if len(contact := " ".join(values.text(value, source).split())) > _MAX_CONTACT_LENGTH:
        raise ContainmentError(f"It has more than {_MAX_CONTACT_LENGTH} characters.", "Shorten it.")
    return plain(contact)


def _backends(value: object, source: ValueSource) -> tuple[str, ...]:
    if not (names := list_of(values.one_of(*BACKENDS), commas=True)(value, source)):
        raise ContainmentError("With no backend, no session could start.", "Name one, or remove the key.")
    return names


def _host(value: object, source: ValueSource) -> HostPattern:
    if isinstance(value, str) and value.strip() == "*":
        raise values.invalid(value, "a host", "For every host, remove network.ceiling. For none, write [].")
    return network_values.host(value, source, None)


def _full_path(value: object, source: ValueSource) -> Path:
    if not (written := values.text(value, source)).startswith("/"):
        raise values.invalid(value, "a full path", "Write it from the root, as /var/log/containment.")
    return values.path("/" + written.lstrip("/"), source)


def _denied_path(value: object, source: ValueSource) -> Path:
    """Read a full path, or one in each person's home, which stays unexpanded."""
    written = values.text(value, source)
    start, _, rest = written.partition("/")
    if start not in ("", "~", "$HOME", "${HOME}") or {*rest} & {*"*?$"} or ".." in rest.split("/"):
        fix = "Write /srv/secrets or ~/.aws, with no pattern or variable. It covers all that lies below."
        raise values.invalid(value, "a full path", fix)
    return Path("~", rest.lstrip("/")) if start else _full_path(written, source)


_OWN_KEYS: dict[str, values.Reader[Any]] = {
    "contact": _contact,
    "backends": _backends,
    "network.ceiling": list_of(_host, commas=True),
    "paths.deny": list_of(_denied_path),
    "hatches.longest": values.duration,
    "journals": _full_path,
}


def read_ceiling(document: Mapping[str, Any], file: str, homes: Sequence[Path] = ()) -> Ceiling:
    """The ceiling that a TOML document sets. `~` in a denied path stands for each of `homes`."""
    written = read_settings(document, ValueSource(file), more=_OWN_KEYS)
    settings = {key: value for key, value in written.items() if key in SETTINGS}
    for key, value in settings.items():
        with values.errors_prefixed(f"{file}: {key}"):
            _check_tightens(key, value)
    denied = tuple(rule.pattern for rule in settings.pop("network.deny", ()))
    hosts, paths = written.get("network.ceiling"), written.get("paths.deny", ())
    with values.errors_prefixed(file):
        limits = _limits(settings, has_ceiling=hosts is not None, has_denials=bool(denied or paths))
        backends = _usable_backends(written.get("backends"), limits)
    return Ceiling(
        file=file,
        contact=written.get("contact", ""),
        written=written,
        limits=limits,
        backends=backends,
        hosts=None if hosts is None else _with_aliases(hosts),
        denied_hosts=_with_aliases(denied),
        denied_paths=tuple(dict.fromkeys(each for path in paths for each in _expanded(path, homes))),
        longest=written.get("hatches.longest"),
        journals=written.get("journals"),
    )


def _check_tightens(key: str, value: Any) -> None:
    if key in ONLY_EMPTY:
        if value:
            fix = _INSTEAD.get(key, "Remove it, or write [] to forbid every such entry.")
            raise ContainmentError("A team's policy can only tighten, so it cannot add to this list.", fix)
    elif not SETTINGS[key].can_tighten and key != "network.provider_tools":
        fix = _INSTEAD.get(key, "Remove it. It belongs in a person's config.toml.")
        raise ContainmentError("A team's policy can only tighten, and this setting cannot.", fix)


def _limits(settings: dict[str, Any], *, has_ceiling: bool, has_denials: bool) -> dict[str, Any]:
    """The settings that the file tightens, with all that they imply."""
    level = settings.get("level", "standard")
    presets = {f"level {level}": LEVELS[level]}
    presets |= {"network.offline": OFFLINE} if settings.get("network.offline") else {}
    presets |= {"network.ceiling": {"network.judge_indirect": True}} if has_ceiling else {}
    limits = dict(settings)
    for cause, preset in presets.items():
        for key, value in preset.items():
            limits[key] = SETTINGS[key].tighten(limits[key], value) if key in limits else value
            if key in settings and limits[key] != settings[key]:
                raise ContainmentError(
                    f"{key} is looser than {cause} allows, and would have no effect.",
                    f"Remove {key}, or in place of {cause} write only the settings that you want.",
                )
    if limits.get("network.allow") == ():  # as in any other file
        limits.setdefault("network.downloads", False)
    if limits.get("network.judge_indirect"):  # each such tool can reach any host
        limits.setdefault("network.provider_tools", ())
    if has_ceiling or has_denials:  # a command runs on the host, where neither holds
        limits.setdefault("hatches.kinds", frozenset(Kind) - {Kind.COMMAND})
    return limits


def _usable_backends(named: tuple[str, ...] | None, limits: Mapping[str, Any]) -> tuple[str, ...] | None:
    if not limits.get("own_kernel"):
        return named
    own = tuple(name for name in sorted(BACKENDS, reverse=True) if BACKENDS[name].own_kernel)
    if not (usable := tuple(name for name in named or own if name in own)):
        raise ContainmentError(
            "It asks for a kernel of the sandbox's own, which none of its backends has.",
            f"Add {' or '.join(own)} to backends.",
        )
    return usable


def _with_aliases(patterns: Sequence[HostPattern]) -> tuple[HostPattern, ...]:
    """Each name of this machine's loopback stands for all of them."""
    local = (pattern for pattern in patterns if pattern.host in LOOPBACK_NAMES)
    aliases = [pattern._replace(host=name) for pattern in local for name in LOOPBACK_NAMES]
    return tuple(dict.fromkeys([*patterns, *aliases]))


def _expanded(path: Path, homes: Sequence[Path]) -> list[Path]:
    return [path] if os.path.isabs(path) else [home / path.relative_to("~") for home in homes]
