"""Checks and forwards one HTTP request, and relays its response. Bodies are streamed where possible."""

import asyncio
import zlib
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from containment.errors import ContainmentError
from containment.gateway import messages, routes
from containment.gateway.broker import Broker
from containment.gateway.connection import TargetConnection
from containment.gateway.dialer import Upstream
from containment.gateway.heads import BadHttpMessage, Headers
from containment.gateway.held_bodies import HeldBody
from containment.gateway.indirect import IndirectCheck
from containment.gateway.limits import HEAD_BYTES, LARGE_BODIES, READ_BODY_BYTES
from containment.gateway.messages import HttpRequest, HttpResponse, TooLarge
from containment.gateway.metering.exchanges import ExchangeMetering
from containment.gateway.metering.pacing import write_then_read
from containment.gateway.refusals import Refused, host_mismatch
from containment.gateway.scrubber import Scrubber
from containment.gateway.streams import SocketStream, cancel_and_wait
from containment.policy.hosts import join_port
from containment.policy.rules import Outcome, Reason
from containment.policy.urlpaths import normalise_path

_CHUNKED = (b"Transfer-Encoding", b"chunked")
_WEBSOCKET = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
# Some servers let these stand in for the Host or the path.
_REROUTING = (b"x-forwarded-host", b"forwarded", b"x-host", b"x-original-url", b"x-rewrite-url")
_WITHHELD = b"containment: this body could not be checked for keys, so it is withheld.\n"


class Exchange:
    """One request and its response. `tls` says whether the request goes to the server over TLS."""

    def __init__(
        self, conn: TargetConnection, client: SocketStream, request: HttpRequest, *, tls: bool
    ) -> None:
        self._conn = conn
        self._client = client
        self._request = request
        self._tls = tls  # towards the server
        self._broker = Broker(conn, request, tls=tls) if conn.checks_keys else None
        self._scrub = self._broker.scrubber if self._broker else Scrubber()
        self._held = HeldBody(conn.context)
        self._metering = ExchangeMetering(conn, request, self._held, self._scrub)
        self._indirect = IndirectCheck(conn, client, request, self._held) if conn.is_to_model else None
        self._keep_alive = request.keeps_alive
        self._continued = self._sent = False
        self._task = asyncio.current_task()
        self._beside: asyncio.Task[None] | None = None  # reads from the client while the response is relayed
        if conn.is_inspected:
            request.path = normalise_path(request.path)

    async def run(self) -> bool:
        """Serve the request. Returns whether the client's connection can take another."""
        try:
            await self._check()
            await self._metering.admit(self._broker.keys if self._broker else (), self._send_continue)
            await self._forward()
        except Refused as refused:
            self._metering.decline()
            self._log(refused.status, **self._conn.journal_fields(refused))
            await self._client.write(refused.as_response(with_body=self._request.method != "HEAD"))
            return False
        finally:
            self._metering.end(was_sent=self._sent)
            self._held.release()
            self._conn.context.large_bodies.discard(self)
            if self._indirect:
                self._indirect.close()
        return self._keep_alive

    def _log(self, status: int | None, verdict: Outcome = Outcome.ALLOW, **fields: Any) -> None:
        method, _, path = self._request.action.partition(" ")
        fields = {"method": method, "path": path, "status": status, **(fields or self._conn.allowed_by())}
        self._conn.context.log.http(self._conn.record, verdict, **fields)

    async def _check(self) -> None:
        conn, request = self._conn, self._request
        conn.context.count_request()
        if request.method == "CONNECT" or not self._names_its_target():
            raise host_mismatch("request", conn.target)
        if request.is_websocket and not conn.verdict.websockets:
            raise Refused(Reason.NO_WEBSOCKET, "Use plain requests for this host, not a WebSocket.")
        if self._broker:
            self._broker.check()
            if "x-www-form-urlencoded" in request.header(b"content-type").lower():
                form = (await self._read_body()).decode("latin-1")
                self._broker.check_parameters(form.split("&"), "its form")
        if action := await self._outside_routes():
            await conn.seek_route_grant(self._client, action, partial(self._log, None, Outcome.HOLD))
            if await self._outside_routes():
                raise conn.refusal(Reason.UNLISTED, action=action)
        if self._indirect:
            await self._send_continue()
            await self._indirect.run()

    def _names_its_target(self) -> bool:
        target, request = self._conn.target, self._request
        if self._conn.is_only_counted:
            return True
        host = request.header(b"host")
        is_canonical = host in ("", target.host, str(target))  # not parsing it saves 5% of a small request
        try:
            named = target if is_canonical else messages.parse_authority(host, target.port)
        except ContainmentError:
            return False
        return self._conn.is_named(named) and request.url_target in (None, target)

    async def _outside_routes(self) -> str | None:
        """A description of the request if the routes do not allow it, or else None."""
        if self._conn.routes is None:
            return None
        if not (matching := routes.matching(self._conn.routes, self._request)):
            return self._request.action
        if self._request.body.length == 0 or any(route.tools is None for route in matching):
            return None
        return routes.unlisted_call(matching, await self._read_body())

    async def _read_body(self) -> bytes:
        if self._request.header(b"content-encoding"):
            raise Refused(Reason.MALFORMED, "This body has to be checked, so it cannot be compressed.")
        length, large = self._request.body.length, self._conn.context.large_bodies
        if (length is None or length > HEAD_BYTES) and self not in large:
            if len(large) >= LARGE_BODIES:
                text = f"At most {LARGE_BODIES} large bodies can be checked at once. Try again."
                raise Refused(Reason.LIMIT, text, status=503)
            large.add(self)
        await self._send_continue()
        try:
            return await self._request.body.whole(READ_BODY_BYTES)
        except TooLarge:
            text = f"This body has to be checked, so it can take {READ_BODY_BYTES // 1024} KiB at most."
            raise Refused(Reason.LIMIT, text, status=413) from None

    async def _send_continue(self) -> None:
        if self._request.header(b"expect").lower() == "100-continue" and not self._continued:
            self._continued = True
            await self._client.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _headers(self) -> Headers:
        request, target = self._request, self._conn.target
        host = join_port(target.host, target.port).removesuffix(":443" if self._tls else ":80")
        dropped = [b"host", *_REROUTING]
        if self._conn.is_only_counted:
            host, dropped = request.header(b"host") or host, [b"host"]
        added = [_CHUNKED] if request.body.length is None else []
        if self._continued:
            dropped.append(b"expect")
        if self._indirect and self._conn.context.judge_indirect and request.body.length != 0:
            dropped.append(b"content-type")  # the provider must read the body as the gateway did
            added.append((b"Content-Type", b"application/json"))
        if self._broker or self._metering.is_call:  # the response has to be readable
            dropped.append(b"accept-encoding")
            gzip = "gzip" in request.header(b"accept-encoding")
            added.append((b"Accept-Encoding", b"gzip" if gzip else b"identity"))
        if request.is_websocket:  # the only upgrade that is passed on: in any other, requests could hide
            added += _WEBSOCKET
        return [(b"Host", host.encode("latin-1")), *request.end_to_end(*dropped), *added]

    async def _forward(self) -> None:
        conn, request = self._conn, self._request
        headers = self._headers()
        if self._broker:
            headers = await self._broker.add_keys(headers)
        if conn.upstream and not conn.upstream.stream.is_idle():
            conn.close_upstream()
        upstream = await conn.ensure_upstream(tls=self._tls)
        upstream.stream.watch.is_kept = True
        target = (request.path + request.query).encode("latin-1")
        if upstream.forwarder:
            if request.method.upper() in messages.ECHOING_METHODS or request.path == "*":
                raise Refused(Reason.MALFORMED, f"{request.action} is not sent to the host's proxy.")
            for _, login in upstream.forwarder.headers:  # a proxy's error page may quote the request
                self._scrub.add(login.decode().removeprefix("Basic "), "withheld")
            target = b"http://" + headers[0][1] + target
            headers += upstream.forwarder.headers
        head = messages.encode_head(b"%b %b HTTP/1.1" % (request.method.encode(), target), headers)
        try:
            response = await self._await_response(head, upstream)
            self._metering.take_head(response)
            if response.status != 101:
                await self._relay(response)
        finally:
            self._client.watch.cancel()
            if self._beside:
                await cancel_and_wait(self._beside)
        if response.status == 101:
            await self._relay_websocket(response, upstream.stream)
        elif not (response.keeps_alive and response.body.is_read and self._sent):
            conn.close_upstream()  # only now: libuv aborts if a socket that it waits for is closed

    async def _relay_websocket(self, response: HttpResponse, server: SocketStream) -> None:
        await self._client.write(self._response_head(response, _WEBSOCKET))
        self._keep_alive = False
        if refused := await self._metering.relay_websocket(self._client, server):
            self._log(refused.status, **self._conn.journal_fields(refused))

    async def _start_sending(self, head: bytes, server: SocketStream) -> None:
        """Send the request while the response, which may come early, is read. Then watch for a disconnect."""

        def start(job: Callable[[], Coroutine[Any, Any, bool]]) -> None:
            self._beside = asyncio.create_task(self._cancel_if_left(job))

        if self._request.body.length != 0:
            start(partial(self._send_with_body, head, server))
            return
        await _try_write(server, head)  # most of these need no task, which saves a fifth of their time
        self._sent = True
        self._client.call_when_readable(partial(start, partial(self._client_leaves, server)))

    async def _cancel_if_left(self, has_left: Callable[[], Coroutine[Any, Any, bool]]) -> None:
        with suppress(OSError):
            if not await has_left():
                return
        if self._task:  # nobody is listening, and a model would go on writing
            self._task.cancel()

    async def _send_with_body(self, head: bytes, server: SocketStream) -> bool:
        """Returns whether the client has left."""
        body = self._request.body
        await _try_write(server, head)
        async for piece in body.pieces():
            if not await _try_write(server, messages.encode_chunk(piece) if body.length is None else piece):
                return False
        await _try_write(server, messages.LAST_CHUNK if body.length is None else b"")
        self._sent = True
        self._held.release()
        return await self._client_leaves(server)

    async def _client_leaves(self, server: SocketStream) -> bool:
        if data := await self._client.read():
            self._client.unread(data)
            return False
        if not self._tls:  # perhaps only half closed: the server is the one to judge
            with suppress(OSError):
                await server.write_eof()
        return self._tls

    async def _await_response(self, head: bytes, upstream: Upstream) -> HttpResponse:
        request, target = self._request, self._conn.target
        try:
            await self._start_sending(head, upstream.stream)
            while response := await messages.read_response(upstream.stream, request.method):
                if response.status == 407 and upstream.forwarder:
                    raise BadHttpMessage("the host's proxy answered 407")
                if response.status >= 200 or (response.status == 101 and request.is_websocket):
                    self._log(response.status)
                    upstream.has_answered = True
                    return response
                if response.status == 100 and request.version >= b"1.1":
                    await self._client.write(self._response_head(response, []))
            cause = "it closed the connection"
        except OSError as error:
            cause = error.strerror or str(error)
        except asyncio.CancelledError:  # the request was sent, so it is journalled
            self._log(None)
            raise
        self._metering.decline()
        if upstream.has_answered:  # it closed as an idle one may; clients know to try again on a new one
            self._log(None)
            raise ConnectionResetError(cause)
        raise Refused(Reason.UNREACHABLE, f"{target} gave no response: {cause}.")

    def _response_head(self, response: HttpResponse, framing: Headers, *dropped: bytes) -> bytes:
        if self._broker:  # a cookie would be a credential of the sandbox's own
            dropped += (b"set-cookie", b"set-cookie2")
        if not self._keep_alive and response.status >= 200:
            framing = [*framing, (b"Connection", b"close")]
        text, headers = response.phrase, response.end_to_end(*dropped)
        if self._scrub:  # all except the framing, which a password such as 1024 would garble
            framing = [*(each for each in headers if each[0].lower() == b"content-length"), *framing]
            lines = [text, *map(b": ".join, response.end_to_end(b"content-length", *dropped))]
            text, headers = self._scrub(b"\r\n".join(lines), is_error=response.status >= 400), []
        return messages.encode_head(b"HTTP/1.1 %d %b" % (response.status, text), [*headers, *framing])

    async def _relay(self, response: HttpResponse) -> None:
        self._keep_alive &= self._request.body.is_read
        if self._scrub and response.status >= 300 and response.body.length != 0:
            await self._relay_scrubbed(response)
        else:
            await self._relay_streaming(response)

    async def _relay_streaming(self, response: HttpResponse) -> None:
        request, body, write = self._request, response.body, self._client.write
        chunked = body.length is None and request.version >= b"1.1"
        dropped = [b"content-length"] if body.length is None else []
        head = self._response_head(response, [_CHUNKED] if chunked else [], *dropped)
        if self._metering.is_call:
            await write(head)
        else:
            await write(head + body.take_arrived())
            if body.is_read or await body.pump_into(self._client):
                return
        async for piece in body.pieces():
            framed = messages.encode_chunk(piece) if chunked else piece
            await write_then_read(write(framed), self._metering.reading(piece))
        self._metering.end(was_sent=True)
        if chunked:
            await write(messages.LAST_CHUNK)

    async def _relay_scrubbed(self, response: HttpResponse) -> None:
        try:
            content = await response.body.whole(READ_BODY_BYTES)
            content = _decoded(content, response.header(b"content-encoding").lower())
            content = self._scrub(content, is_error=response.status >= 400)
        except (BadHttpMessage, zlib.error):
            content = _WITHHELD
        framing = [(b"Content-Length", b"%d" % len(content))]
        head = self._response_head(response, framing, b"content-length", b"content-encoding")
        await self._client.write(head + content)


async def _try_write(server: SocketStream, data: bytes) -> bool:
    """Write, and return False on failure: a server that has stopped reading may still have answered."""
    try:
        await server.write(data)
    except OSError:
        return False
    return True


def _decoded(content: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return content
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    content = inflater.decompress(content, READ_BODY_BYTES)
    if not inflater.eof:
        raise TooLarge("the body is too large")
    return content
