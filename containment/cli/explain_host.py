"""`explain --host`: whether a host would be allowed, and why. It decides by the code that a session uses."""

from typing import NamedTuple

from containment.errors import ContainmentError
from containment.host.toolchains.endpoints import HttpEndpoint
from containment.policy.addresses import is_public
from containment.policy.describe import describe_route
from containment.policy.hatches import Kind
from containment.policy.hosts import Target, canonical_host, is_address, split_port
from containment.policy.policy import Policy
from containment.policy.rules import Outcome, Reason, judge
from containment.policy.urlpaths import normalise_path
from containment.session.planning import DryRun


class Explanation(NamedTuple):
    question: str
    verdict: str
    reason: str


def _target_of(text: str) -> tuple[Target, str | None]:
    """Parse HOST[:PORT] or a URL into its target and, for a URL, its path."""
    if "/" not in text:
        host, port = split_port(text)
        return Target(canonical_host(host), port or 443), None
    if not (endpoint := HttpEndpoint.parse(text if "://" in text else f"https://{text}")):
        raise ContainmentError(
            f"{text[:200]!r} is not a web address.", "Give HOST[:PORT], or an https:// URL."
        )
    return endpoint.target, normalise_path(endpoint.path or "/")


def _unlisted(policy: Policy, why: str) -> tuple[str, str]:
    if not policy.ceiling.permits_kind(Kind.NET):
        return "denied", f"{why}. {policy.ceiling.says('allows no net grant')}"
    if Kind.NET not in policy.hatches:
        return "denied", f"{why}, and it cannot be asked for ({policy.origins['hatches.kinds']})."
    opened = [grant for grant in policy.grants if grant.startswith((Kind.NET, Kind.OPEN_NET))]
    unless = f" A grant may open it for a time: {', '.join(opened)}." if opened else ""
    if policy.ask is None:
        return "asks", f"{why}. The TUI asks you, and `run` refuses it.{unless}"
    return "asks" if policy.ask else "denied", f"{why} ({policy.origins['network.ask']}).{unless}"


def _judge_host(
    policy: Policy, planned: DryRun, target: Target, method: str | None, path: str | None
) -> tuple[str, str]:
    if policy.ceiling.limits.get("network.offline"):
        return "denied", policy.ceiling.says("keeps sessions offline")
    if not policy.ceiling.permits(target):
        return "denied", policy.ceiling.says("does not permit it")
    if policy.offline:
        return "denied", f"There is no network ({policy.origins['network.offline']})."
    verdict = judge(planned.rules, target)
    rule = f"the rule: {verdict.rule}"
    if verdict.outcome is Outcome.DENY:
        why = "It is for telemetry or updates" if verdict.reason is Reason.SIDE_HOST else "Deny beats allow"
        return "denied", f"{why}. See {rule}."
    if verdict.outcome is Outcome.HOLD:
        return _unlisted(policy, "No rule matches it")
    is_vouched = verdict.vouched or any(pin.host == target.host for pin in policy.pins)
    if is_address(target.host) and not is_public(target.host) and not is_vouched:
        return "denied", f"Only your own settings can allow a private address. That overrides {rule}."
    remarks = [
        f"The key {key.name} is added to its requests." for key in planned.credentials if key.is_for(target)
    ]
    if verdict.routes is not None and not (method or path):
        routes = "; ".join(dict.fromkeys(map(describe_route, verdict.routes))) or "nothing"
        return "limited", " ".join([f"By {rule}, only: {routes}.", *remarks])
    method, path = method or "GET", path or "/"
    has_body = method in ("POST", "PUT", "PATCH")
    if verdict.routes is not None and not any(it.matches(method, path, has_body) for it in verdict.routes):
        return _unlisted(policy, f"{method} {path} is not covered by {rule}")
    return "allowed", " ".join([f"By {rule}.", *remarks])


def explain_host(policy: Policy, planned: DryRun, text: str, method: str | None) -> Explanation:
    target, path = _target_of(text)
    return Explanation(f"{target}{path or ''}", *_judge_host(policy, planned, target, method, path))
