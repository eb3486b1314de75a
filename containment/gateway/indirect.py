"""Journals the hosts that a model request asks its provider to contact, and can apply the rules to them."""

import asyncio
from contextlib import ExitStack
from functools import partial

from containment.gateway.connection import TargetConnection
from containment.gateway.limits import MODEL_BODIES_BYTES, MODEL_BODY_BYTES
from containment.gateway.messages import HttpRequest
from containment.gateway.model_requests import Contact, Unreadable, contacts_at, contacts_in
from containment.gateway.refusals import Refused
from containment.gateway.streams import SocketStream
from containment.policy.hosts import Target
from containment.policy.rules import Outcome, Reason

_UNREAD = Contact("unread request")


class IndirectCheck(ExitStack):
    """Checks one model request. Until it is closed, the end of a grant that it used cuts the connection."""

    def __init__(self, conn: TargetConnection, client: SocketStream, request: HttpRequest) -> None:
        super().__init__()
        self._conn = conn
        self._context = conn.context
        self._client = client
        self._request = request
        self._targets: dict[Target, TargetConnection] = {}
        self._journalled: set[tuple[str, Target | None, Outcome]] = set()
        self.callback(self.release_body)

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

    def release_body(self) -> None:
        self._context.model_bodies.pop(self, None)

    async def _read(self) -> list[Contact]:
        request = self._request
        if request.is_websocket:
            text = "A WebSocket cannot be checked. Use plain requests for this host."
            raise Refused(Reason.NO_WEBSOCKET, text)
        if request.body.length == 0:
            return []
        self._reserve(request.body.length or 0)
        body = await request.body.read_ahead(self._reserve)
        encoding = request.header(b"content-encoding").lower()
        try:
            return await asyncio.wrap_future(self._context.parser.submit(contacts_in, body, encoding))
        except Unreadable as error:
            raise _unchecked(str(error)) from None

    def _reserve(self, size: int) -> None:
        held = self._context.model_bodies
        if size > MODEL_BODY_BYTES:
            raise _unchecked(f"it is over {MODEL_BODY_BYTES >> 20} MiB", 413)
        if size > held.get(self, 0):
            if sum(held.values()) - held.get(self, 0) + size > MODEL_BODIES_BYTES:
                raise _unchecked(f"the {MODEL_BODIES_BYTES >> 20} MiB buffer is in use; try again", 503)
            held[self] = size

    async def _judge(self, contact: Contact, *, may_ask: bool) -> dict[str, str]:
        """Refuse the contact, or return the journal fields that say why it is allowed."""
        if not self._context.judge_indirect:
            return {"reason": Reason.NOT_JUDGED}
        if contact.what in self._context.provider_tools:
            return {"reason": Reason.RULE, "rule": "network.provider_tools"}
        if not contact.target:
            text = (
                f"The provider's tool {contact.what} can reach any host, so it is refused at this level. "
                f"The person can allow it with: containment config add network.provider_tools {contact.what}"
            )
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


def _unchecked(cause: str, status: int = 400) -> Refused:
    text = f"This model request cannot be checked for the hosts that it names: {cause}."
    return Refused(Reason.UNCHECKED, text, status=status, error=text)
