"""Decides whether a client may reach a target, and holds the upstream and the grants that this depends on."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from containment.gateway.context import GatewayContext
from containment.gateway.dialer import Upstream
from containment.gateway.doors import Door, Refusal
from containment.gateway.limits import HEAD_BYTES
from containment.gateway.refusals import Refused, not_allowed
from containment.gateway.streams import SocketStream, cancel_and_wait, reset
from containment.policy.credentials import Credential
from containment.policy.hatches import Kind
from containment.policy.hosts import Target
from containment.policy.rules import Outcome, Reason, Route, Rule, judge

LogHold = Callable[..., None]  # given journal fields when a question starts to wait for the person
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class TargetConnection:
    """One client's connection to one target. Ending its grant cancels the task that made it."""

    is_metered = True  # whether a request that looks like a model call counts as one

    def __init__(self, context: GatewayContext, target: Target, peer: object) -> None:
        self.context = context
        self.target = target
        self.verdict = judge(context.rules, target)
        self.credentials = [each for each in context.credentials if each.is_for(target)]
        self.record = context.log.new_record(target)
        self.upstream: Upstream | None = None
        self._is_mirrored = self.verdict.mirrored  # a later rule does not change how it was dialled
        self._peer = peer
        self._task = asyncio.current_task()
        self._admissions = ExitStack()
        self._door: Door | None = None  # the grant that opened the target, or lifted its routes
        self._granted: set[str] = set()  # credentials
        self._request: str | None = None
        self._plain_http = False
        self._is_open = self._was_cut = False

    def __enter__(self) -> "TargetConnection":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._is_open = False
        self.close_upstream(abruptly=failure is not None)
        if self.record.last_verdict is Outcome.HOLD:
            self.log_refusal(self.refusal(Reason.NO_ANSWER, request=self._request))
        self.context.log.closed(self.record, cut=self._was_cut)
        self._admissions.close()

    @property
    def routes(self) -> tuple[Route, ...] | None:
        return None if self._door else self.verdict.routes

    @property
    def checks_keys(self) -> bool:
        """Whether requests are searched for API keys that are not the session's."""
        return bool(self.credentials or (self.verdict.public_keys and self.routes is not None))

    @property
    def is_inspected(self) -> bool:
        return self.routes is not None or bool(self.credentials) or self.must_be_read

    @property
    def is_at_provider(self) -> bool:
        """Whether the target serves one of the agent's models."""
        is_local_model = self.target.host in _LOOPBACK and self.target.port in self.context.model_ports
        has_model_key = any(each.is_for_model for each in self.credentials)
        is_known = any(host.matches_host(self.target.host) for host in self.context.model_hosts)
        return self.verdict.is_for_model or is_local_model or has_model_key or is_known

    @property
    def must_be_read(self) -> bool:
        """Whether no model request may pass unseen, for what it names or for a budget."""
        return self.is_to_model or (self.is_at_provider and self.context.calls.has_budget)

    @property
    def is_to_model(self) -> bool:
        """Whether requests are read for what they ask a model's provider to contact."""
        is_judged = self.context.judge_indirect and self.is_at_provider
        return is_judged or any(each.is_for_model for each in self.credentials)

    @property
    def is_only_counted(self) -> bool:
        """Whether it is a local model's port with nothing to guard, where any protocol and name may pass."""
        return self._is_host_port and not self.is_inspected

    @property
    def _is_host_port(self) -> bool:
        return bool(self._door and self._door.kind is Kind.HOST_PORT)

    def is_named(self, named: Target) -> bool:
        """Whether a Host header means this target. The host's loopback has several names."""
        hosts = _LOOPBACK if self._is_host_port else (self.target.host,)
        return named.host in hosts and named.port == self.target.port

    def allowed_by(self) -> dict[str, Any]:
        """The journal fields that name the rule or grant which allows it."""
        if not self._door:
            return {"reason": Reason.RULE, "rule": str(self.verdict.rule)}
        request = {"request": self._request} if self._request else {}
        return {"reason": Reason.GRANT, "grant": self._door.id, **request}

    def refusal(self, reason: Reason, **about: Any) -> Refused:
        """The error for a target, or an action on it, that is not allowed. It says what to request."""
        grantable = next((each.name for each in self.credentials if each.needs_grant), None)
        return not_allowed(reason, self.target, credential=grantable, kinds=self.context.doors.kinds, **about)

    def journal_fields(self, refused: Refused) -> dict[str, Any]:
        if refused.reason is Reason.UNREACHABLE:  # it was allowed, and did not work
            return {"verdict": Outcome.ALLOW, **self.allowed_by(), "error": refused.text}
        return {"verdict": Outcome.DENY, "reason": refused.reason, **refused.details}

    def log_refusal(self, refused: Refused) -> None:
        self.context.log.connection(self.record, **self.journal_fields(refused))

    async def open(self, client: SocketStream, *, plain_http: bool) -> None:
        """Check the rules and grants, which may mean waiting for the person, then dial the target."""
        self._plain_http = plain_http
        try:
            await self._decide(client)
            self._is_open = True
            self.upstream = await self._dial(tls=False)
        except Refused as refused:
            self._is_open = False
            self.log_refusal(refused)
            raise
        self.context.log.connection(self.record, Outcome.ALLOW, **self.allowed_by())

    async def ensure_upstream(self, *, tls: bool = False) -> Upstream:
        """The stream to the target, dialled again if it was closed."""
        tls = tls or self._is_mirrored
        self.upstream = self.upstream or await self._dial(tls=tls)
        if tls and not self.upstream.verified:
            if self.upstream.forwarder:
                self.close_upstream()
                return await self.ensure_upstream(tls=True)
            stream = await self.context.dialer.secure(self.upstream.stream, self.target)
            self.upstream = Upstream(stream, verified=True)
        return self.upstream

    async def _dial(self, *, tls: bool) -> Upstream:
        vouched = self.verdict.vouched or self._is_host_port or bool(self._door and self._door.vouched)
        vouched, plain_http = vouched or self._is_mirrored, self._plain_http and not tls
        return await self.context.dialer.dial(self.target, vouched=vouched, plain_http=plain_http)

    def close_upstream(self, *, abruptly: bool = False) -> None:
        if self.upstream:
            self.upstream.stream.watch.release()
            sock, self.upstream = self.upstream.stream.socket, None
            if abruptly:
                reset(sock)
            sock.close()

    async def seek_route_grant(self, client: SocketStream, action: str, log_hold: LogHold) -> None:
        """Find or ask for a grant that allows what the routes do not. `open-net` is for new hosts only.

        The person may add a rule instead, so the caller looks at `routes` again.
        """
        door = self.context.doors.covering(self.target)
        if door and door.kind is not Kind.OPEN_NET:
            self.use_grant(door)
        elif not any(map(self.is_granted, self.credentials)):
            await self._ask(client, log_hold, action)

    def for_indirect(self, target: Target) -> "TargetConnection":
        """A connection to a host that this target is asked to contact. It is only checked, never dialled."""
        other = TargetConnection(self.context, target, self._peer)
        other.credentials = []  # no key is added to what a provider sends
        return other

    async def admit_indirect(
        self, client: SocketStream, download: str | None, action: str, log_hold: LogHold | None
    ) -> None:
        """Check a `for_indirect` target. `download` is a path only fetched. It asks only with `log_hold`."""

        def is_allowed() -> bool:
            if self.routes is not None:
                return download is not None and any(it.matches("GET", download, False) for it in self.routes)
            return bool(self._door) or self.verdict.outcome is Outcome.ALLOW

        self._refuse_if_denied()
        if self.target.host.startswith("*."):
            for rule in self.context.rules:
                if not rule.allow and not rule.quiet and rule.pattern.host.endswith(self.target.host[1:]):
                    raise not_allowed(Reason.DENY_RULE, self.target, rule=rule)
        if is_allowed():
            return
        door = self.context.doors.covering(self.target)
        if door and (door.kind is not Kind.OPEN_NET or self.routes is None):
            self.use_grant(door)
        elif log_hold:
            await self._ask(client, log_hold, action)
            self.reapply_rules()
        if not is_allowed():
            raise self.refusal(Reason.UNLISTED)

    def is_granted(self, credential: Credential) -> bool:
        """Whether a `credential` grant is live. If so, the connection now ends when that grant does."""
        name = credential.name
        if name not in self._granted and (door := self.context.doors.for_credential(name)):
            self._granted.add(name)
            self.use_grant(door)
        return name in self._granted

    def reapply_rules(self) -> None:
        self.verdict = judge(self.context.rules, self.target)
        if self._is_open and self.verdict.reason is Reason.DENY_RULE:
            self._cut()

    def _cut(self) -> None:
        if self._task and not self._was_cut:
            self._was_cut = True
            self._task.cancel()

    def use_grant(self, door: Door) -> None:
        self._door = self._door or door
        self._admissions.enter_context(door.admit(self._cut))
        if self._was_cut:  # the grant has ended: not a byte may pass before the cancel takes effect
            raise asyncio.CancelledError

    def _refuse_if_denied(self) -> None:
        if self.verdict.reason is Reason.DENY_RULE:
            raise not_allowed(Reason.DENY_RULE, self.target, rule=self.verdict.rule)

    async def _decide(self, client: SocketStream) -> None:
        self.context.count_request()
        if self.context.offline:
            ceiling = self.context.ceiling
            note = ceiling.says("keeps sessions offline") if ceiling.limits.get("network.offline") else ""
            raise not_allowed(Reason.OFFLINE, self.target, note=note)
        self._refuse_if_denied()
        if self._door or self.verdict.outcome is Outcome.ALLOW:
            return
        if door := self.context.doors.covering(self.target):
            self.use_grant(door)
        elif any(map(self.is_granted, self.credentials)):
            return
        elif self.verdict.reason is Reason.SIDE_HOST:
            raise self.refusal(Reason.SIDE_HOST, rule=self.verdict.rule)
        else:
            await self._ask(client, partial(self.context.log.connection, self.record, Outcome.HOLD))
            if not self._door and self.verdict.reason is not Reason.RULE:
                raise self.refusal(Reason.UNLISTED)

    async def _ask(self, client: SocketStream, log_hold: LogHold, action: str = "") -> None:
        watchers: list[asyncio.Task[None]] = []

        async def end_hold_when_client_leaves() -> None:
            if await _leaves(client):
                hold.reschedule(0)

        def on_hold(request: str) -> None:
            self._request = request
            if not watchers:
                log_hold(reason=Reason.UNLISTED, request=request)
                watchers.append(asyncio.create_task(end_hold_when_client_leaves()))

        answer: Door | Rule | Refusal
        try:
            async with asyncio.timeout(self.context.hold) as hold:
                try:
                    answer = await self.context.doors.ask(self.target, action, self._peer, on_hold)
                finally:
                    await cancel_and_wait(*watchers)
        except TimeoutError:
            answer = Refusal(Reason.NO_ANSWER, self._request)
        if isinstance(answer, Refusal):
            raise self.refusal(answer.reason, action=action, note=answer.note, request=answer.request)
        self._refuse_if_denied()  # a rule may have come in the meantime
        if not isinstance(answer, Rule) and not (action and answer.kind is Kind.OPEN_NET):
            self.use_grant(answer)


async def _leaves(client: SocketStream) -> bool:
    """Wait for the client to disconnect, keeping what it sends. False if it sends too much to keep."""
    kept = b""
    try:
        while len(kept) <= HEAD_BYTES:
            if not (data := await client.read()):
                return True
            kept += data
    except OSError:
        return True
    finally:
        client.unread(kept)
    return False
