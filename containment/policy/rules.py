"""Network rules, and the pure function that decides a connection by them."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from containment.policy.hosts import HostPattern, Target
from containment.policy.urlpaths import path_matches


class Outcome(StrEnum):
    ALLOW = "allow"
    DENY = "deny"
    HOLD = "hold"


class Reason(StrEnum):
    """Why a connection or request was allowed, held or denied. The journal stores these values."""

    RULE = "rule"
    GRANT = "grant"
    DENY_RULE = "deny-rule"
    SIDE_HOST = "side-host"  # telemetry or updates, refused without asking
    UNLISTED = "unlisted"
    DENIED = "denied"  # by the person
    NO_ANSWER = "no-answer"
    FAILED = "failed"  # a request that was approved, and could not be carried out
    TOO_MANY_REQUESTS = "too-many-requests"
    OFFLINE = "offline"
    PRIVATE_ADDRESS = "private-address"
    OTHER_NAME = "other-name"  # the SNI or Host is not the name that was allowed
    MALFORMED = "malformed"
    FOREIGN_CREDENTIAL = "foreign-credential"
    SIDE_PATH = "side-path"  # a placeholder on a path that its key is not for
    NEEDS_HTTPS = "needs-https"
    CREDENTIAL_NOT_GRANTED = "credential-not-granted"
    NO_SECRET = "no-secret"
    TOKEN_ENDPOINT = "token-endpoint"
    NO_WEBSOCKET = "no-websocket"
    NOT_JUDGED = "not-judged"  # what a provider is asked to contact, at a level that only journals it
    PROVIDER_TOOL = "provider-tool"  # one that can reach any host
    INDIRECT = "indirect"  # a model request, for a host or tool that it names
    UNCHECKED = "unchecked"  # a model request that cannot be read
    UNREACHABLE = "unreachable"
    LIMIT = "limit"
    BUDGET = "budget"  # a model call, once the budget is spent


# Refusals that agents meet in the ordinary way. The journal has them; nobody needs to be told.
QUIET_REASONS = frozenset({Reason.SIDE_HOST, Reason.SIDE_PATH, Reason.NO_WEBSOCKET})


class Route(NamedTuple):
    """Matches HTTP requests by method and normalised path. A path that ends in `*` is a prefix."""

    methods: frozenset[str]
    path: str = "/*"
    body: bool = True  # whether the request may carry one
    # For a remote MCP server: the tools that may be called, as glob patterns. None does not read the body.
    tools: tuple[str, ...] | None = None

    def matches(self, method: str, path: str, has_body: bool) -> bool:
        return method in self.methods and (self.body or not has_body) and path_matches(self.path, path)


class Rule(NamedTuple):
    pattern: HostPattern
    allow: bool
    origin: str  # where it came from: "--allow", "profile opencode", a config file
    # With routes, TLS is terminated and any other request needs a grant. None passes everything.
    routes: tuple[Route, ...] | None = None
    # The person's own settings name this very host, so it may lie at a private address.
    vouched: bool = False
    # A tool's default host, which a company's DNS may point at a mirror: with routes, it may lie at a private
    # address, and is then spoken to only over verified TLS.
    mirrored: bool = False
    # A deny rule for telemetry and the like: refused quickly, not reported, beaten by an allow or a grant.
    quiet: bool = False
    # Where TLS is terminated, False answers a WebSocket with 426, so clients fall back to plain requests.
    websockets: bool = True
    # A model's host. Where indirect hosts are judged, its requests are read even if no key is brokered.
    is_for_model: bool = False
    # With routes: the fixed words that the host takes in place of a key. No other key passes.
    public_keys: tuple[str, ...] = ()
    # For a deny rule: it matches every host but these, whatever its pattern.
    sparing: tuple[HostPattern, ...] | None = None
    # For a deny rule of the team's policy: the sentences that name that policy and its contact.
    team_refusal: str = ""

    def matches(self, target: Target) -> bool:
        if self.sparing is None:
            return self.pattern.matches(target)
        return not any(spared.matches(target) for spared in self.sparing)

    @property
    def subject(self) -> str:
        return str(self.pattern) if self.sparing is None else "every host outside network.ceiling"

    def __str__(self) -> str:
        return f"{'allow' if self.allow else 'deny'} {self.subject} ({self.origin})"


class Pin(NamedTuple):
    """A `--resolve` entry: where a name is dialled. The address may be private; a pin allows nothing."""

    host: str
    address: str
    port: int


class Verdict(NamedTuple):
    outcome: Outcome
    reason: Reason
    rule: Rule | None = None
    # What all the allow rules that match add up to.
    routes: tuple[Route, ...] | None = None
    vouched: bool = False
    mirrored: bool = False
    websockets: bool = True
    is_for_model: bool = False
    public_keys: tuple[str, ...] = ()


def judge(rules: Iterable[Rule], target: Target) -> Verdict:
    """Decide a connection by the rules alone. HOLD means that none matches: a grant or the person decides."""
    matching = [rule for rule in rules if rule.matches(target)]
    if denial := next((rule for rule in matching if not rule.allow and not rule.quiet), None):
        return Verdict(Outcome.DENY, Reason.DENY_RULE, denial)
    if allowing := [rule for rule in matching if rule.allow]:
        widest = min(allowing, key=lambda rule: rule.routes is not None)
        routes = tuple(route for rule in allowing for route in rule.routes or ())
        return Verdict(
            Outcome.ALLOW,
            Reason.RULE,
            widest,
            routes=None if widest.routes is None else routes,
            vouched=any(rule.vouched and not rule.pattern.subdomains for rule in allowing),
            mirrored=widest.routes is not None and any(rule.mirrored for rule in allowing),
            websockets=all(rule.websockets for rule in allowing),
            is_for_model=any(rule.is_for_model for rule in allowing),
            public_keys=tuple(key for rule in allowing for key in rule.public_keys),
        )
    if matching:
        return Verdict(Outcome.DENY, Reason.SIDE_HOST, matching[0])
    return Verdict(Outcome.HOLD, Reason.UNLISTED)
