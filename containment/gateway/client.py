"""One stream from inside: find out where it wants to go and what it speaks, then tunnel it or read it."""

import asyncio
import socket
from contextlib import suppress

from containment.gateway.buffers import confine
from containment.gateway.doors import Door
from containment.gateway.exchange import Exchange
from containment.gateway.limits import OPENING_SECONDS
from containment.gateway.messages import Request, read_request
from containment.gateway.opening import Opening, Speech, read_opening
from containment.gateway.passage import Checkpost, Passage
from containment.gateway.refusals import Refused, not_allowed, other_name
from containment.gateway.streams import Counts, Stream, TlsStream, copy, send_at_once, stop, together
from containment.gateway.tunnel import carry
from containment.policy.hosts import WEB_PORTS, BadHost, Target, canonical_host
from containment.policy.rules import Reason

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_NOT_HTTP = "a connection that is not HTTP"
_PAUSE = 0.25  # after this silence, a client is taken to be waiting for the server
_LINGER = 5.0  # for a client to finish sending, so that it gets to read the last response


class Client:
    def __init__(self, post: Checkpost, link: socket.socket, peer: object) -> None:
        send_at_once(link)
        confine(link)
        self.socket = link
        self._post = post
        self._peer = peer
        self._stream = Stream(link)
        self._passage: Passage | None = None

    def reconsider(self) -> None:
        if self._passage:
            self._passage.reconsider()

    async def serve_proxied(self) -> None:
        try:
            async with asyncio.timeout(OPENING_SECONDS):
                request = await read_request(self._stream)
            while request:
                if not request.url_target:
                    raise Refused(Reason.MALFORMED, "This is a proxy: send it a CONNECT or a whole URL.")
                with self._begin(request.url_target) as passage:
                    if request.method == "CONNECT":
                        await self._connect(passage)
                        return
                    await passage.open(self._stream, plain_http=not request.url_is_https)
                    request = await self._exchange(passage, request, tls=request.url_is_https, proxied=True)
                self._stream.counts = Counts()
        except Refused as refused:
            await self._stream.write(refused.as_response())
        await self._part()

    async def serve_direct(self, target: Target, door: Door | None = None) -> None:
        with self._begin(target) as passage:
            if door:
                passage.enter(door)
            try:
                await passage.open(self._stream, plain_http=target.port == 80)
            except Refused as refused:
                await self._explain(refused, target)
            else:
                await self._carry(passage)

    def _begin(self, target: Target) -> Passage:
        self._passage = Passage(self._post, target, self._peer)
        self._passage.account.counts = self._stream.counts
        return self._passage

    async def _connect(self, passage: Passage) -> None:
        try:
            await passage.open(self._stream, plain_http=False)
        except Refused as refused:
            if refused.reason is not Reason.SIDE_HOST:
                raise
            # Agents retry a failed CONNECT for a long time, and give up at once on a 403 from the host.
            await self._stream.write(_ESTABLISHED)
            await self._explain(refused, passage.target)
        else:
            await self._stream.write(_ESTABLISHED)
            await self._carry(passage)

    async def _carry(self, passage: Passage) -> None:
        """Serve a passage that is open, whatever is spoken on it."""
        try:
            if not await self._inspect(passage) and await self._tunnel(passage):
                return
            await self._exchange(passage, None, tls=isinstance(self._stream, TlsStream), proxied=False)
        except Refused as refused:
            passage.record(refused)
            await self._stream.write(refused.as_response())
        await self._part()

    async def _inspect(self, passage: Passage) -> bool:
        """Get ready to read each request, where routes or keys call for that. False if they do not."""
        if not passage.is_inspected:
            return False
        speech = (await self._hear(passage.target)).speech
        if speech is Speech.TLS:
            await self._end_tls(passage.target)
        elif speech is Speech.OTHER:
            if passage.checks_keys or passage.is_to_model:  # a foreign key or a URL could ride in it unseen
                raise Refused(Reason.MALFORMED, f"{passage.target} takes only HTTP and HTTPS.")
            await passage.lift_routes(self._stream, _NOT_HTTP, lambda _: None)
            if passage.routes is not None:
                raise not_allowed(Reason.UNLISTED, passage.target, action=_NOT_HTTP)
        return speech is not Speech.OTHER

    async def _exchange(
        self, passage: Passage, request: Request | None, *, tls: bool, proxied: bool
    ) -> Request | None:
        """Serve requests until the client is done, or, as a proxy, until one is for somewhere else."""
        while request := request or await read_request(self._stream):
            if proxied and (
                request.method == "CONNECT"
                or (request.url_target, request.url_is_https) != (passage.target, tls)
            ):
                return request
            if not await Exchange(passage, self._stream, request, tls=tls).run():
                break
            request = None
        return None

    async def _tunnel(self, passage: Passage) -> bool:
        """Pass bytes both ways to the end. False, with nothing passed, if the client speaks HTTP."""
        upstream = await passage.reach()
        near, far = self._stream, upstream.stream
        heard_before = far.counts.sent
        downward = asyncio.create_task(copy(far, near))  # the server may be the first to speak
        try:
            opening = await self._hear(passage.target, None if upstream.forwarder else far)
            if opening.speech is Speech.HTTP:
                return False
            if upstream.forwarder:
                raise Refused(Reason.MALFORMED, "The host's proxy takes only HTTP on this port.")
            spoken = far.counts.sent > heard_before or downward.done()
            if spoken or isinstance(far, TlsStream) or not far.is_quiet():
                await together(copy(near, far), downward)
                return True
        finally:
            await stop(downward)
        await far.write(near.take_unread())
        await carry(near.socket, far.socket, passage.account.counts)
        return True

    async def _hear(self, target: Target, far: Stream | None = None, *, patient: bool = True) -> Opening:
        """Read until the protocol is clear, and check the name in it. The bytes are left to be read again.

        A protocol of its own may stop at what could yet become a request line. On a pause such bytes go to
        `far`, and the connection is refused if they turn into one after all.
        """
        data, passed = b"", 0
        while (opening := read_opening(data)).speech is Speech.UNCLEAR:
            may_be_waiting = not patient or (far and len(data) > passed and data[:2] != b"\x16\x03")
            try:
                async with asyncio.timeout(_PAUSE if may_be_waiting else None):
                    more = await self._stream.read()
            except TimeoutError:
                if not (far and may_be_waiting):
                    break
                await far.write(data[passed:])
                passed = len(data)
                continue
            if not more:
                break
            data += more
        self._stream.unread(data[passed:])
        if opening.speech is Speech.MALFORMED or (passed and opening.speech is not Speech.OTHER and more):
            raise Refused(Reason.MALFORMED, "The first bytes of this connection do not name one plain host.")
        if opening.server_name is not None and not _is_name_of(target, opening.server_name):
            raise other_name("TLS hello", target)
        return opening

    async def _end_tls(self, target: Target) -> None:
        stream = TlsStream(self._stream, self._post.identity(target.host))
        async with asyncio.timeout(OPENING_SECONDS):
            self._stream = await stream.handshake()

    async def _explain(self, refused: Refused, target: Target) -> None:
        """Refuse a client that believes it has reached its target, in the protocol that it speaks."""
        with suppress(Refused):
            async with asyncio.timeout(OPENING_SECONDS):
                speech = (await self._hear(target, patient=target.port in WEB_PORTS)).speech
                if speech is Speech.TLS:
                    await self._end_tls(target)
                if speech not in (Speech.TLS, Speech.HTTP):
                    await self._stream.write(refused.as_text())
                elif request := await read_request(self._stream):
                    await self._stream.write(refused.as_response(with_body=request.method != "HEAD"))
        await self._part()

    async def _part(self) -> None:
        """Closing with bytes unread would reset the connection under the last response."""
        with suppress(OSError):
            async with asyncio.timeout(_LINGER):
                await self._stream.finish()
                rest = Stream(self.socket)
                while await rest.read():
                    pass


def _is_name_of(target: Target, name: str) -> bool:
    try:
        return canonical_host(name) == target.host
    except BadHost:
        return False
