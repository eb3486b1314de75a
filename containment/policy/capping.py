"""Cuts the settings down to the team's ceiling, and words what the person asked for and does not get."""

import re
from collections.abc import Iterator, Mapping
from ipaddress import ip_address
from typing import Any

from containment.policy.backends import BACKENDS, DEFAULT_ORDER, FALLBACK
from containment.policy.budget import Budget, tighter
from containment.policy.ceiling import ONLY_EMPTY, Ceiling
from containment.policy.describe import describe, describe_item
from containment.policy.hatches import parse_grant
from containment.policy.hosts import Target
from containment.policy.rules import Pin, Rule
from containment.policy.settings import SETTINGS
from containment.units import format_duration

# The package managers' variables by which `env` would override one of the team's settings.
_OVERRIDES = {
    "install_scripts": r"p?npm_config_(ignore.scripts|git|dangerously.allow.all.\w+)"
    r"|YARN_(ENABLE|IGNORE)_SCRIPTS|PIP_(ONLY_BINARY|NO_BINARY|PYTHON)|UV_NO_(BUILD|BINARY)",
    "min_package_age": r"\w+_min(imum)?.(release|publish).age\w*|npm_config_before|YARN_NPM_MINIMAL_AGE_GATE"
    r"|PIP_UPLOADED_PRIOR_TO|UV_EXCLUDE_NEWER\w*|BUNDLE_COOLDOWN",
}


def capped(values: Mapping[str, Any], ceiling: Ceiling) -> dict[str, Any]:
    """The value of every setting under the ceiling. A backend that it excludes is refused at the start."""
    kept = dict(values)
    for key, limit in ceiling.limits.items():
        if key in ONLY_EMPTY or key == "network.provider_tools":
            kept[key] = tuple(item for item in kept[key] if item in limit)
        elif key == "limits.budget":
            kept[key] = capped_budget(kept[key], ceiling)
        else:
            kept[key] = SETTINGS[key].tighten(kept[key], limit)
    kinds = kept["hatches.kinds"]
    kept["hatches.grants"] = tuple(
        grant
        for grant in kept["hatches.grants"]
        if (kind := parse_grant(grant).kind) in kinds or kind not in values["hatches.kinds"]
    )
    kept["network.allow"] = tuple(it for it in kept["network.allow"] if ceiling.permits_some(it.pattern))
    kept["network.resolve"] = tuple(it for it in kept["network.resolve"] if permits_pin(ceiling, it))
    for key, names in _OVERRIDES.items():
        if ceiling.limits.get(key, default := SETTINGS[key].default) != default:
            kept["env"] = {
                name: it for name, it in kept["env"].items() if not re.fullmatch(names, name, re.I)
            }
    return kept


def capped_budget(budget: Budget | None, ceiling: Ceiling) -> Budget | None:
    most: Budget | None = ceiling.limits.get("limits.budget")
    if not (budget and most):
        return budget or most
    lowest = tighter(budget, most)
    assert lowest
    # A person's tokens must not stand in for the team's dollars where a model has no price.
    return lowest._replace(needs_prices=budget.needs_prices or most.needs_prices)


def permits_pin(ceiling: Ceiling, pin: Pin) -> bool:
    """Whether a name may be led to this address. The loopback need not be listed, only not denied.

    A tunnel or a stand-in there is the person's own, like their proxy. `network.resolve = []` forbids it.
    """
    if ip_address(pin.address).is_loopback:
        return ceiling._replace(hosts=None).permits(Target("localhost", pin.port))
    return ceiling.permits(Target(pin.address, pin.port))


def default_backend(values: Mapping[str, Any], ceiling: Ceiling) -> str | None:
    """The backend for a person who names none. None leaves the choice among the permitted defaults."""
    fitting = [
        name
        for name in sorted(ceiling.backends or (), key=FALLBACK.__eq__)
        if BACKENDS[name].own_kernel or not values["own_kernel"]
        if BACKENDS[name].images or not (values["image"] or values["runtime"])
    ]
    return fitting[0] if fitting and set(fitting).isdisjoint(DEFAULT_ORDER) else None


def cuts(
    asked: Mapping[str, Any], origins: Mapping[str, str], kept: Mapping[str, Any], ceiling: Ceiling
) -> Iterator[str]:
    """A notice for each thing that is cut. `origins` has only the settings that somebody asked for."""
    for key, origin in origins.items():
        if SETTINGS[key].is_list or key == "env":
            if lost := [_named(item) for item in asked[key] if item not in kept[key]]:
                yield ceiling.says(f"leaves out of {key}: {'; '.join(lost)}")
        elif asked[key] != kept[key]:
            before, after = (", ".join(describe(key, it[key])) for it in (asked, kept))
            yield ceiling.says(f"sets {key} to {after}, in place of {before} ({origin})")
    for rule in kept["network.allow"]:
        if not ceiling.permits_all(rule.pattern):
            yield ceiling.says(f"permits only a part of {rule.pattern} ({rule.origin})")
    for grant in kept["hatches.grants"]:
        if ceiling.longest and ceiling.shortens(parse_grant(grant).seconds):
            yield ceiling.says(f"ends the grant {grant} after {format_duration(ceiling.longest)}")


def _named(item: object) -> str:
    return f"{item.pattern} ({item.origin})" if isinstance(item, Rule) else describe_item(item)
