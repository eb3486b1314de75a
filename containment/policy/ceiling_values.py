"""Reads the keys of the team's policy file into a `Ceiling`. A key that could not tighten is an error."""

import os
import re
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
from containment.policy.settings import SETTINGS, flattened, read_settings
from containment.policy.values import ValueSource, list_of
from containment.text import plain

_MAX_CONTACT_LENGTH = 200  # it has to fit the status line of an HTTP refusal
_INSTEAD = {
    "network.allow": "To limit what anything may allow, write network.ceiling. People allow hosts within it.",
    "mounts": "To keep paths out, write paths.deny. To forbid every mount, write mounts = [].",
}
# The keys that an administrator may mean by a name of their own. The first match counts.
_MEANT = {
    "level": "level",
    "backend": "backends",
    "journal|audit|(^|[._])logs?($|[._])": "journals",
    "contact|mail|owner|admin": "contact",
    "budget|usd|token|spend|cost": "limits.budget",
    "(hatch|grant).*(max|time|duration)|(max|longest).*(hatch|grant)": "hatches.longest",
    "(^|[._])(path|file|folder|dir|mount)": "paths.deny",
    "(?=.*(host|domain|network))(?=.*(den[yi]|block))": "network.deny",
    "hosts|domains|(allow|white)_?list|network.allowed": "network.ceiling",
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


_CAN_TIGHTEN = [
    key for key, it in SETTINGS.items() if it.can_tighten or key in (*ONLY_EMPTY, "network.provider_tools")
]


def read_ceiling(document: Mapping[str, Any], file: str, homes: Sequence[Path] = ()) -> Ceiling:
    """The ceiling that a TOML document sets. `~` in a denied path stands for each of `homes`."""
    for key, value in flattened(document, [*SETTINGS, *_OWN_KEYS]):
        _check_key(key, value, file)
    # As in config.toml, `backend` names one, and here that is the only one.
    written = read_settings(document, ValueSource(file), more=_OWN_KEYS | {"backend": _backends})
    if only := written.pop("backend", None):
        if "backends" in written:
            raise ContainmentError(f"{file}: It has both backend and backends.", "Remove backend.")
        written["backends"] = only
    settings = {key: value for key, value in written.items() if key in SETTINGS}
    denied = tuple(rule.pattern for rule in settings.pop("network.deny", ()))
    hosts, paths = written.get("network.ceiling"), written.get("paths.deny", ())
    limits = _limits(settings, has_ceiling=hosts is not None, has_denials=bool(denied or paths))
    with values.errors_prefixed(file):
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


def _check_key(key: str, value: object, file: str) -> None:
    known, cause = [*_OWN_KEYS, *_CAN_TIGHTEN], f"{file}: {key}: A team's policy can only tighten"
    if key in SETTINGS and key not in (*known, "backend"):
        raise ContainmentError(f"{cause}, and this setting cannot.", "It belongs in a person's config.toml.")
    if key in ONLY_EMPTY and value != []:
        fix = _INSTEAD.get(key, "Remove it, or write [] to forbid every such entry.")
        raise ContainmentError(f"{cause}, so it cannot add to this list.", fix)
    if isinstance(value, dict) and value and key not in SETTINGS:
        key += f".{values.normalise_key(next(iter(value)))}"
    if key not in (*known, "backend"):
        meant = next((it for words, it in _MEANT.items() if re.search(words, key[:80])), "")
        fix = f"Did you mean {meant}?" if meant else values.suggest(key, known)
        if key.rpartition(".")[2] in known:
            fix = f"Write {key.rpartition('.')[2]} above the first [section]."
        raise ContainmentError(f"{file}: There is no setting {key[:80]!r}.", fix)


def _limits(settings: dict[str, Any], *, has_ceiling: bool, has_denials: bool) -> dict[str, Any]:
    """The settings that the file tightens. As in any other file, a key beside a level overrides it."""
    limits = dict(LEVELS[settings.get("level", "standard")])
    if has_ceiling:  # which says what people may allow, also at a level that has no rules
        limits.pop("network.allow", None)
        limits["network.judge_indirect"] = True
    limits |= settings | (OFFLINE if settings.get("network.offline") else {})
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
