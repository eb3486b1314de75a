"""Network rules, and the verdict they give."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from containment.policy.hosts import HostPattern, Target


class Outcome(StrEnum):
    ALLOW = "allow"
    DENY = "deny"
    HOLD = "hold"


class Reason(StrEnum):
    RULE = "rule"
    GRANT = "grant"
    DENY_RULE = "deny-rule"
    SIDE_HOST = "side-host"
    UNLISTED = "unlisted"
    DENIED = "denied"  # by the person
    NO_ANSWER = "no-answer"
    TOO_MANY_REQUESTS = "too-many-requests"
    OFFLINE = "offline"


@dataclass(frozen=True)
class Route:
    """HTTP requests by method and normalised path. A path that ends in `*` is a prefix."""

    methods: frozenset[str]
    path: str = "/*"
    body: bool = True  # whether the request may carry one


@dataclass(frozen=True)
class Rule:
    pattern: HostPattern
    allow: bool
    origin: str  # where it came from: "--allow", "profile opencode", a config file
    # With routes, TLS is ended and any other request becomes a question. None passes everything.
    routes: tuple[Route, ...] | None = None
    # The person's own settings name this very host, so it may lie at a private address.
    vouched: bool = False
    # A deny rule for telemetry and the like: refused quickly, not reported, beaten by an allow or a grant.
    quiet: bool = False

    def __str__(self) -> str:
        return f"{'allow' if self.allow else 'deny'} {self.pattern} ({self.origin})"


@dataclass(frozen=True)
class Pin:
    """`--resolve`: where a name is dialled. It vouches for the address and allows nothing."""

    host: str
    address: str
    port: int


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: Reason
    rule: Rule | None = None


def judge(rules: Iterable[Rule], target: Target) -> Verdict:
    """What the rules alone say. HOLD means that none speaks: a grant or the person decides."""
    matching = [rule for rule in rules if rule.pattern.matches(target)]
    if denial := next((rule for rule in matching if not rule.allow and not rule.quiet), None):
        return Verdict(Outcome.DENY, Reason.DENY_RULE, denial)
    if allowing := [rule for rule in matching if rule.allow]:
        return Verdict(Outcome.ALLOW, Reason.RULE, min(allowing, key=lambda rule: rule.routes is not None))
    if matching:
        return Verdict(Outcome.DENY, Reason.SIDE_HOST, matching[0])
    return Verdict(Outcome.HOLD, Reason.UNLISTED)
