"""The table of all settings: how each is read, merged with an earlier value, and tightened."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from containment.errors import ContainmentError
from containment.policy import hatches, network_values, values
from containment.policy.backends import BACKENDS, RECONNECT_TIMEOUT
from containment.policy.budget import parse_budget, tighter
from containment.policy.levels import LEVELS
from containment.policy.values import ValueSource, boolean, list_of, normalise_key, or_unlimited, text

Merge = Callable[[Any, Any], Any]


def _earlier(earlier: Any, later: Any) -> Any:
    return earlier


def _later(earlier: Any, later: Any) -> Any:
    return later


def _first_set(earlier: Any, later: Any) -> Any:
    return earlier or later


def _both(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(earlier + later))


def _both_unless_empty(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
    return later and _both(earlier, later)


def _earlier_unless_empty(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
    return later and earlier


def _smaller(earlier: float | None, later: float | None) -> float | None:
    return min((limit for limit in (earlier, later) if limit is not None), default=None)


def _grant(value: object, source: ValueSource) -> str:
    kind, equals, target = text(value, source).partition("=")
    if normalise_key(kind) == hatches.Kind.PATH and target:
        target = str(values.path(target, source))
    hatches.parse_grant(kind + equals + target)
    return kind + equals + target


class Setting(NamedTuple):
    read: values.Reader[Any]
    default: Any
    tighten: Merge = _earlier  # used in place of `merge` for a level, or a file that is not trusted
    merge: Merge = _later
    personal: bool = False  # it affects the host itself, so no repository may set it

    @property
    def is_list(self) -> bool:
        """Whether the values of several layers add up."""
        return self.merge in (_both, _both_unless_empty)

    @property
    def can_tighten(self) -> bool:
        return self.tighten is not _earlier


SETTINGS = {
    "level": Setting(values.one_of(*LEVELS), "standard", lambda *names: max(names, key=list(LEVELS).index)),
    "backend": Setting(values.one_of(*BACKENDS), None),
    "runtime": Setting(text, None),
    "image": Setting(text, None),
    "setup": Setting(values.command, ()),
    "check": Setting(values.script, ()),
    "kernel": Setting(lambda value, source: str(values.path(value, source)), None),
    "own_kernel": Setting(boolean, False, operator.or_),
    "ptrace": Setting(boolean, True, operator.and_),
    "read_only": Setting(boolean, False, operator.or_),
    "full_history": Setting(boolean, True, operator.and_),
    "spare_worktree": Setting(boolean, True, operator.and_),
    "reveal": Setting(list_of(values.project_pattern), (), merge=_both),
    "carry": Setting(list_of(values.project_pattern), (), merge=_both),
    "mounts": Setting(list_of(values.mount), (), merge=_both),
    "install_scripts": Setting(boolean, True, operator.and_),
    "min_package_age": Setting(values.age, 0, max),
    "hold_output": Setting(boolean, False, operator.or_),
    "env": Setting(values.variables, {}, merge=operator.or_),
    "credentials": Setting(network_values.credentials, {}, merge=operator.or_, personal=True),
    "network.allow": Setting(
        list_of(network_values.allow_rule, commas=True), (), _earlier_unless_empty, _both_unless_empty
    ),
    "network.deny": Setting(list_of(network_values.deny_rule, commas=True), (), _both, _both),
    "network.resolve": Setting(list_of(network_values.pin), (), merge=_both),
    "network.offline": Setting(boolean, False, operator.or_),
    "network.downloads": Setting(boolean, True, operator.and_),
    "network.ask": Setting(boolean, None, lambda earlier, later: later and earlier),
    "network.judge_indirect": Setting(boolean, False, operator.or_),
    "network.provider_tools": Setting(list_of(network_values.provider_tool, commas=True), (), merge=_both),
    "hatches.kinds": Setting(values.kinds, frozenset(hatches.Kind), operator.and_),
    "hatches.grants": Setting(list_of(_grant), (), merge=_both),
    "hatches.notify": Setting(values.command, (), personal=True),
    "alerts.desktop": Setting(boolean, True, personal=True),
    "alerts.command": Setting(values.command, (), personal=True),
    "limits.memory": Setting(or_unlimited(values.size), None, _smaller),
    "limits.pids": Setting(or_unlimited(values.processes), None, _smaller),
    "limits.cpus": Setting(or_unlimited(values.cores), None, _smaller),
    "limits.disk": Setting(or_unlimited(values.size), None, _smaller),
    "limits.timeout": Setting(or_unlimited(values.duration), None, _smaller),
    "limits.budget": Setting(or_unlimited(lambda value, _: parse_budget(str(value))), None, tighter),
    "remote.reconnect_timeout": Setting(values.reconnect_timeout, RECONNECT_TIMEOUT, min, personal=True),
    "kubernetes.context": Setting(text, None, personal=True),
    "kubernetes.namespace": Setting(values.cluster_name, None, personal=True),
    # Nothing says which of two classes is the stricter, so the backend refuses one that is not the team's.
    "kubernetes.runtime_class": Setting(values.cluster_name, None, _first_set, personal=True),
    "tui.theme": Setting(text, "", personal=True),
    "tui.prefix": Setting(text, "ctrl+backslash", personal=True),
    "tui.keys": Setting(values.key_bindings, {}, merge=operator.or_, personal=True),
}


def unknown_key(key: str) -> ContainmentError:
    if key in ("network.ceiling", "hatches.longest"):
        return ContainmentError(f"Only a team's policy can set {key}.", "See docs/team-policy.md.")
    return ContainmentError(f"There is no setting {key[:80]!r}.", values.suggest(key, SETTINGS))


def flattened(document: Mapping[str, Any], keys: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """Each entry of a TOML document. Those in the sections of `keys` get their dotted names."""
    sections = {key.partition(".")[0] for key in keys if "." in key}
    for name, value in document.items():
        if normalise_key(name) in sections and isinstance(value, dict):
            yield from ((f"{normalise_key(name)}.{normalise_key(key)}", item) for key, item in value.items())
        else:
            yield normalise_key(name), value


def read_settings(
    document: Mapping[str, Any], source: ValueSource, more: Mapping[str, values.Reader[Any]] = {}
) -> dict[str, Any]:
    """The settings of a TOML document by their keys. An error names the source and the key.

    `more` has the readers of further keys.
    """
    found = {}
    readers = {key: setting.read for key, setting in SETTINGS.items()} | dict(more)
    for key, value in flattened(document, readers):
        with values.errors_prefixed(f"{source.origin}: {key}" if key in readers else source.origin):
            if key not in readers:
                raise unknown_key(key)
            if key in found:
                raise ContainmentError("It is set twice.", "Remove one.")
            found[key] = readers[key](value, source)
    return found
