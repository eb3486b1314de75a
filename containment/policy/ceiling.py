"""The team's ceiling: what no setting, flag or grant may exceed, and the words that refuse it."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypedDict

from containment.errors import ContainmentError
from containment.policy.hatches import Kind
from containment.policy.hosts import HostPattern, Target
from containment.policy.rules import Rule, judge

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
# The lists to which a policy cannot add. An empty one there forbids every entry.
ONLY_EMPTY = ("network.allow", "network.resolve", "hatches.grants", "mounts", "reveal", "carry")
_NO_HOST = HostPattern("*", ports=None)  # only shown: a rule with `sparing` does not match by its pattern


class Ceiling(NamedTuple):
    """A team's policy file, once read. The default stands for no file: it is false, and permits all."""

    file: str = ""
    contact: str = ""
    written: Mapping[str, Any] = MappingProxyType({})  # each key of the file, with its value
    limits: Mapping[str, Any] = MappingProxyType({})  # the settings that it tightens, its level's included
    backends: tuple[str, ...] | None = None
    hosts: tuple[HostPattern, ...] | None = None  # the only ones that anything may allow
    denied_hosts: tuple[HostPattern, ...] = ()
    denied_paths: tuple[Path, ...] = ()
    longest: float | None = None  # seconds, for any grant
    journals: Path | None = None

    def __bool__(self) -> bool:
        return bool(self.file)

    @property
    def origin(self) -> str:
        return f"team policy {self.file}"

    @property
    def whom_to_ask(self) -> str:
        return f"Contact: {self.contact}" if self.contact else "Ask whoever manages this machine."

    def says(self, what: str) -> str:
        """A whole message, for `what` such as "allows no path grant"."""
        return f"The team's policy, {self.file}, {what}. {self.whom_to_ask}"

    def refusal(self, what: str) -> ContainmentError:
        return ContainmentError(f"The team's policy, {self.file}, {what}.", self.whom_to_ask)

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The deny rules that enforce `hosts` and `denied_hosts`."""
        denial = Rule(_NO_HOST, False, self.origin, team_refusal=self.says("does not permit it"))
        beyond = [] if self.hosts is None else [denial._replace(sparing=self.hosts)]
        return (*(denial._replace(pattern=pattern) for pattern in self.denied_hosts), *beyond)

    def permits(self, target: Target) -> bool:
        return judge(self.rules, target).rule is None

    def permits_some(self, pattern: HostPattern) -> bool:
        """Whether any host and port that the pattern matches is permitted."""
        parts = [pattern] if self.hosts is None else filter(None, map(pattern.shared_with, self.hosts))
        return any(not _is_covered(part, self.denied_hosts) for part in parts)

    def permits_all(self, pattern: HostPattern) -> bool:
        is_listed = self.hosts is None or _is_covered(pattern, self.hosts)
        return is_listed and not any(map(pattern.shared_with, self.denied_hosts))

    def lists(self, target: Target) -> bool:
        """Whether `network.ceiling` is set, and permits this."""
        return self.hosts is not None and self.permits(target)

    def shortens(self, seconds: float | None) -> bool:
        """Whether a grant would last longer than it may. None is the whole session."""
        return self.longest is not None and (seconds is None or seconds > self.longest)

    @property
    def backend_limit(self) -> str:
        return f"allows only the backend {' or '.join(self.backends or ())}"

    def permits_backend(self, name: str) -> bool:
        return self.backends is None or name in self.backends

    def permits_kind(self, kind: Kind) -> bool:
        return kind in self.limits.get("hatches.kinds", frozenset(Kind))

    def forbids_all(self, key: str) -> bool:
        """Whether it permits no entry in a list, such as `mounts`."""
        return self.limits.get(key) == ()


NO_CEILING = Ceiling()


class CeilingView(TypedDict):
    """The team's policy, as the journal and `--json` have it."""

    file: str
    contact: str
    settings: dict[str, list[str]]  # each key of the file, with the lines of its value


def _is_covered(pattern: HostPattern, by: tuple[HostPattern, ...]) -> bool:
    parts = [pattern._replace(ports=frozenset({port})) for port in pattern.ports or ()] or [pattern]
    return all(any(wide.covers(part) for wide in by) for part in parts)
