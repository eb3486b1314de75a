"""Journals the hosts that a model request asks its provider to contact, and can apply the rules to them."""

import asyncio
from contextlib import ExitStack
from functools import partial

from containment.gateway.connection import TargetConnection
from containment.gateway.held_bodies import HeldBody, unchecked
from containment.gateway.messages import HttpRequest
from containment.gateway.model_requests import Contact, Unreadable, contacts_at, contacts_in
from containment.gateway.refusals import Refused, not_allowed
from containment.gateway.streams import SocketStream
from containment.policy.hosts import Target
from containment.policy.rules import Outcome, Reason

_UNREAD = Contact("unread request")


class IndirectCheck(ExitStack):
    """Checks one model request. Until it is closed, the end of a grant that it used cuts the connection."""

    def __init__(
        self, conn: TargetConnection, client: SocketStream, request: HttpRequest, held: HeldBody
    ) -> None:
        super().__init__()
        self._conn = conn
        self._context = conn.context
        self._client = client
        self._request = request
        self._targets: dict[Target, TargetConnection] = {}
        self._journalled: set[tuple[str, Target | None, Outcome]] = set()
        self._held = held

    async def run(self) -> None:
        contacts = contacts_at(self._request.path)
        try:
            contacts += await self._read()
        except Refused as refused:
            if self._context.judge_indirect:
                raise
            self._journal(_UNREAD, Outcome.ALLOW, reason=Reason.NOT_JUDGED, note=refused.text)
        first = None
        for contact in contacts:  # all of them, so that the journal names each
            try:
                self._journal(contact, Outcome.ALLOW, **await self._judge(contact, may_ask=not first))
            except Refused as refused:
                self._journal(contact, Outcome.DENY, reason=refused.reason, **refused.details)
                first = first or refused
        if first:
            raise Refused(Reason.INDIRECT, f"This request asks the provider to contact others. {first.text}")

    async def _read(self) -> list[Contact]:
        request = self._request
        if request.is_websocket:
            text = "A WebSocket cannot be checked. Use plain requests for this host."
            raise Refused(Reason.NO_WEBSOCKET, text)
        if request.body.length == 0:
            return []
        body = await self._held.read(request.body)
        encoding = request.header(b"content-encoding").lower()
        try:
            return await asyncio.wrap_future(self._context.parser.submit(contacts_in, body, encoding))
        except Unreadable as error:
            raise unchecked(str(error)) from None

    async def _judge(self, contact: Contact, *, may_ask: bool) -> dict[str, str]:
        """Refuse the contact, or return the journal fields that say why it is allowed."""
        if contact.target:  # a team's deny rules hold at every level
            for rule in self._context.rules:
                if rule.team_refusal and rule.matches(contact.target):
                    raise not_allowed(Reason.DENY_RULE, contact.target, rule=rule)
        if not self._context.judge_indirect:
            return {"reason": Reason.NOT_JUDGED}
        if contact.what in self._context.provider_tools:
            return {"reason": Reason.RULE, "rule": "network.provider_tools"}
        if not contact.target:
            text = f"The provider's tool {contact.what} can reach any host, so it is refused at this level. "
            ceiling = self._context.ceiling
            if contact.what in ceiling.limits.get("network.provider_tools", [contact.what]):
                how = f"containment config add network.provider_tools {contact.what}"
                text += f"The person can allow it with: {how}"
            else:
                text += ceiling.says("does not permit it")
            raise Refused(Reason.PROVIDER_TOOL, text, error=text)
        if contact.target not in self._targets:
            self._targets[contact.target] = self.enter_context(self._conn.for_indirect(contact.target))
        indirect = self._targets[contact.target]
        log_hold = partial(self._journal, contact, Outcome.HOLD) if may_ask else None
        action = f"{contact.what} for {self._conn.target.host}"
        await indirect.admit_indirect(self._client, contact.path, action, log_hold)
        return indirect.allowed_by()

    def _journal(self, contact: Contact, verdict: Outcome, **fields: str) -> None:
        if (key := (contact.what, contact.target, verdict)) not in self._journalled:
            self._journalled.add(key)
            self._context.log.indirect(self._conn.record, contact.what, contact.target, verdict, **fields)
