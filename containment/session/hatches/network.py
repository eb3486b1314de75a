"""Temporary network access: proposes grants for a host, for all public hosts or for a credential.

`GatewayDoors` then lets the gateway use those grants, and ask the person for one while a connection waits.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence

from containment.errors import ContainmentError
from containment.gateway.doors import Refusal
from containment.gateway.refusals import may_be_service
from containment.policy.addresses import is_public
from containment.policy.ceiling import NO_CEILING, Ceiling
from containment.policy.credentials import Credential
from containment.policy.hatches import Kind, net_pattern
from containment.policy.hosts import HostPattern, Target, is_address
from containment.policy.plan import DIRECT_PORTS
from containment.policy.rules import Reason, Rule
from containment.sandbox.base import Arrival, Sandbox
from containment.session.hatches.grants import Grant, Proposal
from containment.session.hatches.port_router import LOOPBACK, PortRouter
from containment.session.hatches.registry import GrantRegistry

_IF_A_SERVICE = "this starts no Compose service: if it is one, deny, and the agent is told how to ask for it"


def propose_net(
    target: str,
    router: PortRouter,
    rules: Sequence[Rule],
    credentials: Iterable[Credential],
    action: str = "",
    ceiling: Ceiling = NO_CEILING,
) -> Proposal:
    """Propose access to a host. `action` is what the agent tried. `open_` returns advice for the agent."""
    pattern = net_pattern(target)
    if not ceiling.permits_some(pattern):
        raise ceiling.refusal(f"does not permit {target}")
    for rule in rules:  # a quiet rule only silences telemetry, so a grant may beat it
        if not rule.allow and not rule.quiet and rule.pattern.covers(pattern):
            raise ContainmentError(f"{target} is denied: {rule}.", "A deny always wins, also over a grant.")
    details, warnings = [action, "" if pattern.ports else "any port"], []
    if not ceiling.permits_all(pattern):
        details.append(_within(ceiling))
    if "xn--" in pattern.host:
        details.append("an international name, in punycode")
    # Routes limit a host to certain methods and paths, and a grant lifts that limit.
    if lifts_routes := any(rule.routes is not None and rule.pattern.shared_with(pattern) for rule in rules):
        details.append("uploads and pushes will pass too")
        if any(
            host.shared_with(pattern) for each in credentials if not each.needs_grant for host in each.hosts
        ):
            warnings.append("Your token is added for this host, so the agent could publish in your name.")
    if is_private := pattern.host == "localhost" or (
        is_address(pattern.host) and not is_public(pattern.host)
    ):
        warnings.append(f"{pattern.host} is on this machine or a private network.")

    async def open_(grant: Grant) -> str:
        for port in pattern.ports or ():
            with contextlib.suppress(OSError):  # the port is in use inside; the proxy still works
                await grant.stack.enter_async_context(router.listening(port))
        if pattern.host in ("localhost", *LOOPBACK):
            return "connect through $https_proxy, with no_proxy unset; a host-port grant needs neither"
        usual = f"connect to {target} as usual"
        usual += "" if ceiling.permits_all(pattern) else f", {_within(ceiling)}"
        return (
            usual if pattern.ports else f"{usual}; for ports other than {_direct_ports()}, use $https_proxy"
        )

    detail = "; ".join(filter(None, details))
    return Proposal(
        Kind.NET, target, open_, detail, tuple(warnings), is_private=is_private, lifts_routes=lifts_routes
    )


def is_within(proposal: Proposal, pattern: HostPattern) -> bool:
    return proposal.kind is Kind.NET and pattern.covers(net_pattern(proposal.target))


def propose_open_net(ceiling: Ceiling = NO_CEILING) -> Proposal:
    only = f", {_within(ceiling)}" if ceiling.rules else ""

    async def open_(grant: Grant) -> str:
        return f"connect to any public host{only}; for ports other than {_direct_ports()}, use $https_proxy"

    return Proposal(Kind.OPEN_NET, "*", open_, f"every public host{only}")


def _within(ceiling: Ceiling) -> str:
    return f"as far as the team's policy, {ceiling.file}, permits ({ceiling.whom_to_ask.rstrip('.')})"


def _direct_ports() -> str:
    return ", ".join(map(str, DIRECT_PORTS))


def propose_credential(
    name: str, credentials: Iterable[Credential], ceiling: Ceiling = NO_CEILING
) -> Proposal:
    grantable = [credential for credential in credentials if credential.needs_grant]
    if not (named := [credential for credential in grantable if credential.name == name]):
        known = ", ".join(sorted({credential.name for credential in grantable})) or "none"
        raise ContainmentError(
            f"There is no credential called {name!r}.",
            f"Those that can be granted: {known}. Add one under [credentials.NAME] in config.toml.",
        )
    patterns = [host for credential in named for host in credential.hosts]
    hosts = ", ".join(dict.fromkeys(map(str, patterns)))
    if not all(map(ceiling.permits_all, patterns)):
        if not any(map(ceiling.permits_some, patterns)):
            raise ceiling.refusal(f"does not permit {hosts}, which the credential {name} is for")
        hosts += f", {_within(ceiling)}"
    variables = " or ".join(f"${variable}" for variable in named[0].variables) or named[0].placeholder

    async def open_(grant: Grant) -> str:
        return f"send {variables} to {hosts}; the gateway puts the real one in its place"

    return Proposal(Kind.CREDENTIAL, name, open_, f"for {hosts}")


class GatewayDoors:
    """Finds live grants for the gateway, and makes its requests; see `Doors`, its name for the grants."""

    sandbox: Sandbox  # set by `Hatches.serving`

    def __init__(
        self, registry: GrantRegistry, propose: Callable[[str, str], Proposal], *, ask: bool
    ) -> None:
        self._registry = registry
        self._propose = propose
        self._may_ask = ask
        self.kinds = frozenset(registry.kinds)

    def covering(self, target: Target) -> Grant | None:
        return self._take_net(target) or self._take(Kind.OPEN_NET, "*")

    def for_credential(self, name: str) -> Grant | None:
        return self._take(Kind.CREDENTIAL, name)

    async def ask(
        self, target: Target, detail: str, peer: object, held: Callable[[str], None]
    ) -> Grant | Rule | Refusal:
        if not (ceiling := self._registry.ceiling).permits_kind(Kind.NET):
            return Refusal(Reason.UNLISTED, note=ceiling.says("allows no net grant"))
        if ceiling.limits.get("network.ask") is False:
            return Refusal(Reason.UNLISTED, note=ceiling.says("lets no connection wait for an answer"))
        if not self._may_ask or Kind.NET not in self._registry.kinds:
            return Refusal(Reason.UNLISTED)
        if Kind.SERVICE in self.kinds and may_be_service(target):
            detail = "; ".join(filter(None, (detail, _IF_A_SERVICE)))
        while not (grant := self._take_net(target)):
            is_new = self._registry.would_add(Kind.NET, str(target))
            process = self.sandbox.process_behind(peer) if is_new and isinstance(peer, Arrival) else None
            try:
                request = self._registry.request(self._propose(str(target), detail), process=process)
            except ContainmentError:
                return Refusal(Reason.DENY_RULE)
            if isinstance(request, Refusal):
                return request
            held(request.id)
            await request.answered.wait()
            if isinstance(request.answer, Refusal):
                return request.answer
            if isinstance(request.answer, Rule):
                return request.answer
            if request.answer and request.answer.kind is Kind.OPEN_NET and request.answer.take():
                return request.answer
        return grant

    def answer_covered(self, grant: Grant, *, by: str) -> None:
        """Answer the waiting requests that a wider grant covers."""
        for request in list(self._registry.requests.values()):
            asked = request.proposal
            if grant.kind is Kind.NET:
                covered = is_within(asked, net_pattern(grant.target))
            else:
                covered = grant.kind is Kind.OPEN_NET and asked.kind is Kind.NET and not asked.lifts_routes
            if covered and not asked.warnings:
                self._registry.answer(request, grant, by=by)

    def _take_net(self, target: Target) -> Grant | None:
        grants = (grant for grant in self._registry.grants.values() if grant.kind is Kind.NET)
        return _take_longest_lasting(grant for grant in grants if net_pattern(grant.target).matches(target))

    def _take(self, kind: Kind, target: str) -> Grant | None:
        return _take_longest_lasting(
            each for each in self._registry.grants.values() if (each.kind, each.target) == (kind, target)
        )


def _take_longest_lasting(grants: Iterable[Grant]) -> Grant | None:
    """Claim a grant for one connection. A one-time grant, which that uses up, comes last."""
    by_end = sorted(grants, key=lambda grant: (grant.once, -(grant.deadline or float("inf"))))
    return next((grant for grant in by_end if grant.take()), None)
