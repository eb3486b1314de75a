"""Finds the model calls in one HTTP exchange: its request, or the messages of its WebSocket."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from containment.gateway.connection import TargetConnection
from containment.gateway.held_bodies import HeldBody
from containment.gateway.messages import HttpRequest, HttpResponse
from containment.gateway.metering import paths
from containment.gateway.metering.call import ModelCall
from containment.gateway.metering.pacing import Reading
from containment.gateway.metering.websocket import ResponsesSocket
from containment.gateway.refusals import Refused
from containment.gateway.scrubber import Scrubber
from containment.gateway.streams import SocketStream, copy, run_together
from containment.policy.credentials import Credential
from containment.policy.rules import Reason


class ExchangeMetering:
    """Its methods do nothing for an exchange that calls no model."""

    def __init__(self, conn: TargetConnection, request: HttpRequest, held: HeldBody, scrub: Scrubber) -> None:
        self._conn, self._context = conn, conn.context
        self._request = request
        self._held = held
        self._scrub = scrub
        self._keys: Sequence[Credential] = ()
        self._call: ModelCall | None = None
        self._response: HttpResponse | None = None

    @property
    def is_call(self) -> bool:
        return self._call is not None

    async def admit(self, keys: Sequence[Credential], ask_for_body: Callable[[], Awaitable[None]]) -> None:
        """Begin the request's call, or raise `Refused`."""
        request, at_provider, self._keys = self._request, self._conn.is_at_provider, keys
        is_unread = request.is_websocket and at_provider and not self._is_responses()
        if is_unread and self._context.calls.has_budget:
            text = "This WebSocket cannot be counted against the budget. Use plain requests for this host."
            raise Refused(Reason.NO_WEBSOCKET, text)
        is_call = paths.is_model_call(request.method, request.path, at_provider=at_provider)
        if not (is_call and self._conn.is_metered):
            return
        call = self._call = self._new_call()
        call.request_size = request.body.length or 0
        if call.needs_request and request.body.length != 0:
            await ask_for_body()
            with suppress(Refused):  # too large to hold
                encoding = request.header(b"content-encoding").lower()
                await call.read_request(await self._held.read(request.body), encoding)
        await call.admit()

    def take_head(self, response: HttpResponse) -> None:
        self._response = response
        if not 200 <= response.status < 300:
            self.decline()
        elif self._call:
            self._call.expect_body(response.header(b"content-encoding"))

    def reading(self, piece: bytes) -> Reading:
        if self._call:
            yield from self._call.reading(piece)

    def decline(self) -> None:
        """End the call as one that the provider did not serve."""
        if self._call:
            self._call.end(was_served=False)

    def end(self, *, was_sent: bool) -> None:
        """End the call. A request that was sent whole is charged for, even if nobody waits for its reply."""
        if self._call:
            response = self._response
            has_ended = response is not None and response.body.is_read
            self._call.end(was_served=was_sent or response is not None, has_ended=has_ended)

    async def relay_websocket(self, client: SocketStream, server: SocketStream) -> Refused | None:
        """Relay it to its end. Returns the refusal that ended it, if one did."""
        if self._is_responses() and self._conn.is_metered:
            return await ResponsesSocket(self._context, client, server, self._new_call).run()
        if self._conn.is_at_provider:
            self._context.calls.report_unread(self._conn.target.host)
        await run_together(copy(client, server), copy(server, client))
        return None

    def _is_responses(self) -> bool:
        return paths.is_responses_socket(self._request.path, at_provider=self._conn.is_at_provider)

    def _new_call(self) -> ModelCall:
        model = paths.model_in(self._request.path)
        return ModelCall(self._context, self._conn.target.host, self._keys, self._scrub, model)
