"""Layers of settings, from the built-in ones to the flags, folded into one policy.

- A later layer overrides a single value and adds to a list.
- The last level named tightens all that lies below it; the keys beside it and above it then apply.
- A layer that is not trusted only tightens, field by field, and its level unseats no other.
- The team's ceiling comes last of all, and only tightens.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from containment.errors import ContainmentError
from containment.policy import capping
from containment.policy.backends import OWN_KERNEL_DEFAULT, capabilities_of
from containment.policy.ceiling import NO_CEILING, Ceiling
from containment.policy.levels import LEVELS, OFFLINE
from containment.policy.plan import Limits
from containment.policy.policy import ClusterSettings, Policy
from containment.policy.settings import SETTINGS

BUILT_IN = "built-in"


@dataclass(frozen=True)
class Layer:
    origin: str
    values: Mapping[str, Any] = field(repr=False)
    trusted: bool = True


class SettingsStack:
    """The value of every setting once all layers are applied, and where each came from."""

    def __init__(self, layers: Sequence[Layer], ceiling: Ceiling = NO_CEILING) -> None:
        self.ceiling = ceiling
        self.cuts: list[str] = []  # notices of what the ceiling took away
        self.values = {key: setting.default for key, setting in SETTINGS.items()}
        self.origins = dict.fromkeys(SETTINGS, BUILT_IN)
        self._rules_named = [
            rule for it in layers if it.trusted for rule in it.values.get("network.allow", ())
        ]
        chosen = max((n for n, it in enumerate(layers) if it.trusted and "level" in it.values), default=0)
        for number, layer in enumerate(layers):
            given = dict(layer.values)
            if (level := given.pop("level", None)) and number >= chosen:
                self._apply({"level": level}, layer.origin, layer.trusted)
                self._apply(LEVELS[level], f"level {level}", trusted=False)
            if given.get("network.allow") == ():
                given.setdefault("network.downloads", False)
            self._apply(given, layer.origin, layer.trusted)
        if self.values["network.offline"]:
            self._apply(OFFLINE, "offline", trusted=False)
        if ceiling:
            self._cap(layers)

    def _cap(self, layers: Sequence[Layer]) -> None:
        ceiling, asked = self.ceiling, self.values
        named = {key for layer in layers if layer.origin != BUILT_IN for key in layer.values}
        self.values = kept = capping.capped(asked, ceiling)
        origins = {key: origin for key, origin in self.origins.items() if key in named}
        self.cuts = list(capping.cuts(asked, origins, kept, ceiling))
        changed = (key for key in kept if kept[key] != asked[key] and key != "env")
        self.origins |= {key: ceiling.origin for key in changed if not (SETTINGS[key].is_list and kept[key])}
        is_chosen = any(it.trusted and it.values.get("backend") == kept["backend"] for it in layers)
        if not (kept["backend"] and (is_chosen or ceiling.permits_backend(kept["backend"]))):
            kept["backend"] = capping.default_backend(kept, ceiling) or kept["backend"]
            self.origins["backend"] = ceiling.origin if kept["backend"] else BUILT_IN

    def _apply(self, given: Mapping[str, Any], origin: str, trusted: bool) -> None:
        for key, value in given.items():
            merge = SETTINGS[key].merge if trusted else SETTINGS[key].tighten
            if (merged := merge(self.values[key], value)) != self.values[key] or trusted:
                self.values[key], self.origins[key] = merged, origin
                self._follow(key, origin)

    def _follow(self, key: str, origin: str) -> None:
        """Change the earlier settings that conflict with a new value of `key`."""
        has_own_kernel = capabilities_of(self.values["backend"]).own_kernel
        if key == "own_kernel" and self.values[key] and not has_own_kernel:
            self._apply({"backend": OWN_KERNEL_DEFAULT}, origin, trusted=True)
        if key == "hatches.kinds":
            self.values["hatches.grants"] = tuple(
                grant for grant in self.values["hatches.grants"] if _kind_of(grant) in self.values[key]
            )

    def policy(self, host_environment: Mapping[str, str]) -> Policy:
        get = self.values.__getitem__
        is_persons = not self.ceiling.limits.get("own_kernel")  # the team's is refused with its `backends`
        if get("own_kernel") and is_persons and not capabilities_of(get("backend")).own_kernel:
            whose = "another" if capabilities_of(get("backend")).remote else "this"
            raise ContainmentError(
                f"The backend {get('backend')} ({self.origins['backend']}) shares {whose} machine's kernel, "
                f"which {self.origins['own_kernel']} forbids.",
                "Use the backend vm or gvisor, or another level.",
            )
        environment = {
            name: host_environment.get(name) if value is None else value for name, value in get("env").items()
        }
        return Policy(
            level=get("level"),
            backend=get("backend"),
            runtime=get("runtime"),
            image=get("image"),
            setup=get("setup"),
            kernel=get("kernel"),
            needs_own_kernel=get("own_kernel"),
            allow_ptrace=get("ptrace"),
            read_only=get("read_only"),
            full_history=get("full_history"),
            spare_worktree=get("spare_worktree"),
            reveal=get("reveal"),
            carry=get("carry"),
            offline=get("network.offline"),
            downloads=get("network.downloads"),
            rules=self.ceiling.rules + get("network.deny") + get("network.allow"),
            limited=tuple(rule.pattern for rule in self._rules_named if rule.routes is not None),
            pins=tuple({pin.host: pin for pin in get("network.resolve")}.values()),
            ask=get("network.ask"),
            judge_indirect=get("network.judge_indirect"),
            provider_tools=get("network.provider_tools"),
            hatches=get("hatches.kinds"),
            grants=get("hatches.grants"),
            notify=get("hatches.notify"),
            environment={name: value for name, value in environment.items() if value is not None},
            mounts=tuple({mount.target: mount for mount in get("mounts")}.values()),
            install_scripts=get("install_scripts"),
            hold_output=get("hold_output"),
            limits=Limits(*(get(f"limits.{name}") for name in ("memory", "pids", "cpus", "disk", "timeout"))),
            credentials=tuple(get("credentials").values()),
            origins=self.origins,
            budget=get("limits.budget"),
            alert_command=get("alerts.command"),
            desktop_alerts=get("alerts.desktop"),
            check=get("check"),
            min_package_age=get("min_package_age"),
            ceiling=self.ceiling,
            reconnect_timeout=get("remote.reconnect_timeout"),
            kubernetes=ClusterSettings(*(get(f"kubernetes.{name}") for name in ClusterSettings._fields)),
        )


def _kind_of(grant: str) -> str:
    return re.split("[=@]", grant, maxsplit=1)[0].strip().lower()


def changes_if_trusted(layers: Sequence[Layer]) -> dict[str, Any]:
    """What trusting every layer would change: the new value of each setting, or what a list would gain."""
    now = SettingsStack(layers).values
    changes = {}
    for key, value in SettingsStack([replace(layer, trusted=True) for layer in layers]).values.items():
        if value == now[key]:
            continue
        if isinstance(value, dict):
            value = dict(item for item in value.items() if item not in now[key].items())
        elif SETTINGS[key].is_list:
            value = tuple(item for item in value if item not in now[key])
        changes[key] = value
    return changes
