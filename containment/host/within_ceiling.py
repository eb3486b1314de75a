"""Takes out of what the host provides all that the team's policy does not permit, and says so."""

from dataclasses import replace
from pathlib import Path

from containment import directories
from containment.host.agents.catalog import known_providers
from containment.host.denied_paths import check_not_denied, denial_of, denial_overlapping, denied_entry
from containment.host.provisions import Provisions
from containment.policy.capping import permits_pin
from containment.policy.ceiling import LOOPBACK_NAMES, Ceiling
from containment.policy.describe import describe_item
from containment.policy.hatches import Kind, parse_grant
from containment.policy.hosts import HostPattern, Target
from containment.policy.plan import Mount, Plan
from containment.units import format_duration


def keep_within(ceiling: Ceiling, provisions: Provisions, root: Path) -> None:
    _keep_to_hosts(ceiling, provisions)
    _keep_to_local_models(ceiling, provisions)
    if ceiling.denied_paths:
        _keep_to_paths(ceiling, provisions, root)


def model_hosts(ceiling: Ceiling) -> list[HostPattern]:
    """The providers' hosts, where the team's budget and checks hold even with no profile or key."""
    if not (ceiling.limits.get("limits.budget") or ceiling.limits.get("network.judge_indirect")):
        return []
    hosts = (host for each in known_providers().values() if not each.needs_grant for host in each.hosts)
    return [host for host in hosts if host.host not in LOOPBACK_NAMES]


def _keep_to_hosts(ceiling: Ceiling, provisions: Provisions) -> None:
    """The ceiling's deny rules would win anyway. This tells the person before the agent runs into them."""
    beyond = [rule for rule in provisions.rules if rule.allow and not ceiling.permits_some(rule.pattern)]
    provisions.rules = [rule for rule in provisions.rules if rule not in beyond]
    if models := dict.fromkeys(str(rule.pattern) for rule in beyond if rule.is_for_model):
        provisions.warnings.append(ceiling.says(f"does not permit the model's host {', '.join(models)}"))
    if others := dict.fromkeys(f"{it.pattern} ({it.origin})" for it in beyond if not it.is_for_model):
        provisions.notices.append(ceiling.says(f"does not permit {', '.join(others)}"))
    for pin in [pin for pin in provisions.pins if not permits_pin(ceiling, pin)]:
        provisions.pins.remove(pin)
        provisions.notices.append(ceiling.says(f"does not permit {describe_item(pin)}"))


def _keep_to_local_models(ceiling: Ceiling, provisions: Provisions) -> None:
    """A local model's port is a `host-port` grant like any other, unless `network.ceiling` lists it."""
    for grant in list(provisions.grants):
        target = Target("localhost", int(parse_grant(grant).target))
        has_kind = Kind.HOST_PORT in ceiling.written.get("hatches.kinds", Kind)
        if not ceiling.permits(target) or not (has_kind or ceiling.lists(target)):
            provisions.grants.remove(grant)
            provisions.warnings.append(ceiling.says(f"does not permit the local model at {target}"))
        elif ceiling.longest and not ceiling.lists(target):
            after = format_duration(ceiling.longest)
            provisions.warnings.append(ceiling.says(f"closes the local model's {target} after {after}"))


def _keep_to_paths(ceiling: Ceiling, provisions: Provisions, root: Path) -> None:
    def is_kept(path: Path) -> bool:
        if denied := denial_overlapping(ceiling, path):
            provisions.left_out.append(denied_entry(ceiling, path, denied))
        return not denied

    gone = [it for it in provisions.mounts if not _is_own(it) and not is_kept(it.source)]
    provisions.mounts = [mount for mount in provisions.mounts if mount not in gone]
    provisions.overrides = [
        override
        for override in provisions.overrides
        if not any(override.target.is_relative_to(mount.target) for mount in gone)
    ]
    files = provisions.project_files
    provisions.project_files = {name: files[name] for name in files if is_kept(root / name)}


def _is_own(mount: Mount) -> bool:
    """Whether it is something that containment made, from what was checked on its way there."""
    return any(map(mount.source.is_relative_to, directories.own_directories()))


def plan_within(ceiling: Ceiling, plan: Plan) -> Plan:
    """The plan less the system's denied files. Any other mount that shows a denied path stops the start."""
    if not ceiling.denied_paths:
        return plan
    system = tuple(mount for mount in plan.system if not denial_of(ceiling, mount.source))
    for mount in (*(() if plan.image else system), *plan.mounts):
        if not _is_own(mount):
            check_not_denied(ceiling, mount.source)
    return replace(plan, system=system)
