"""Serves one socket from the sandbox: finds its target and protocol, then tunnels it or parses its HTTP."""

import asyncio
import socket
from contextlib import suppress

from containment.gateway import streams
from containment.gateway.buffers import cap
from containment.gateway.connection import TargetConnection
from containment.gateway.context import GatewayContext
from containment.gateway.doors import Door, ServiceRoute
from containment.gateway.exchange import Exchange
from containment.gateway.limits import HANDSHAKE_SECONDS
from containment.gateway.messages import HttpRequest, read_request
from containment.gateway.refusals import Refused, host_mismatch
from containment.gateway.service_connection import ServiceConnection
from containment.gateway.sniffing import SniffResult, WireProtocol, sniff
from containment.gateway.streams import ByteCounts, SocketStream, TlsStream
from containment.gateway.tunnel import pump
from containment.policy.hosts import WEB_PORTS, BadHost, Target, canonical_host
from containment.policy.rules import Reason

_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_HTTP2_PREFACE = b"PRI * HTTP/"  # as much as `sniff` has waited for
_NOT_HTTP = "a connection that is not HTTP"
_PAUSE = 0.25  # after this silence, a client is taken to be waiting for the server
_LINGER = 5.0  # for a client to finish sending, so that it gets to read the last response


class ClientConnection:
    def __init__(self, context: GatewayContext, sock: socket.socket, peer: object) -> None:
        streams.set_nonblocking_nodelay(sock)
        cap(sock)
        self.socket = sock
        self._context = context
        self._peer = peer
        self._stream = SocketStream(sock)
        self.conn: TargetConnection | None = None

    async def serve_proxied(self) -> None:
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                request = await read_request(self._stream)
            while request:
                if not request.url_target:
                    raise Refused(Reason.MALFORMED, "This is a proxy: send it a CONNECT or a whole URL.")
                with self._begin(request.url_target, self._context.service_at(request.url_target)) as conn:
                    if request.method == "CONNECT":
                        await self._connect(conn)
                        return
                    await conn.open(self._stream, plain_http=not request.url_is_https)
                    request = await self._exchange(conn, request, tls=request.url_is_https, proxied=True)
                self._stream.counts = ByteCounts()
        except Refused as refused:
            await self._stream.write(refused.as_response())
        await self._close_gracefully()

    async def serve_direct(self, target: Target, door: Door | None = None) -> None:
        with self._begin(target) as conn:
            if door:
                conn.use_grant(door)
            try:
                await conn.open(self._stream, plain_http=target.port == 80)
            except Refused as refused:
                await self._send_refusal(refused, target)
            else:
                await self._serve(conn)

    async def serve_service(self, target: Target, route: ServiceRoute) -> None:
        with self._begin(target, route) as conn:
            try:
                await conn.open(self._stream, plain_http=False)
            except Refused as refused:  # no text, which a database's client would take for its protocol
                raise ConnectionRefusedError(refused.text) from None
            await self._serve(conn)

    def _begin(self, target: Target, route: ServiceRoute | None = None) -> TargetConnection:
        if route:
            self.conn = ServiceConnection(self._context, target, route)
        else:
            self.conn = TargetConnection(self._context, target, self._peer)
        self.conn.record.counts = self._stream.counts
        return self.conn

    async def _connect(self, conn: TargetConnection) -> None:
        try:
            await conn.open(self._stream, plain_http=False)
        except Refused as refused:
            if refused.reason is not Reason.SIDE_HOST:
                raise
            # Agents retry a failed CONNECT for a long time, and give up at once on a 403 from the host.
            await self._stream.write(_ESTABLISHED)
            await self._send_refusal(refused, conn.target)
        else:
            await self._stream.write(_ESTABLISHED)
            await self._serve(conn)

    async def _serve(self, conn: TargetConnection) -> None:
        """Serve an open connection, whatever its protocol."""
        if isinstance(conn, ServiceConnection):  # there is nothing to check, so nothing is read
            far = (await conn.ensure_upstream()).stream
            await far.write(self._stream.take_unread())
            await pump(self.socket, far.socket, conn.record.counts, carries_queries=True)
            return
        try:
            if not await self._inspect(conn) and await self._tunnel(conn):
                return
            await self._exchange(conn, None, tls=isinstance(self._stream, TlsStream), proxied=False)
        except Refused as refused:
            conn.log_refusal(refused)
            await self._stream.write(refused.as_response())
        await self._close_gracefully()

    async def _inspect(self, conn: TargetConnection) -> bool:
        """Prepare to parse each request, if routes or keys require it. False means tunnel instead."""
        if not conn.is_inspected:
            return False
        protocol = (await self._sniff(conn.target)).protocol
        if protocol is WireProtocol.TLS:
            await self._terminate_tls(conn.target)
        elif protocol is WireProtocol.OTHER:
            if conn.checks_keys or conn.must_be_read:  # a foreign key, a URL or a call could pass unseen
                raise Refused(Reason.MALFORMED, f"{conn.target} takes only HTTP and HTTPS.")
            await conn.seek_route_grant(self._stream, _NOT_HTTP, lambda **_: None)
            if conn.routes is not None:
                raise conn.refusal(Reason.UNLISTED, action=_NOT_HTTP)
        return protocol is not WireProtocol.OTHER

    async def _exchange(
        self, conn: TargetConnection, request: HttpRequest | None, *, tls: bool, proxied: bool
    ) -> HttpRequest | None:
        """Serve requests until the client is done. As a proxy, return the first one for another target."""
        self._stream.watch.is_kept = True
        try:
            while request := request or await read_request(self._stream):
                if proxied and (
                    request.method == "CONNECT"
                    or (request.url_target, request.url_is_https) != (conn.target, tls)
                ):
                    return request
                if not await Exchange(conn, self._stream, request, tls=tls).run():
                    break
                request = None
        finally:
            self._stream.watch.release()
        return None

    async def _tunnel(self, conn: TargetConnection) -> bool:
        """Relay bytes both ways until the end. False, with nothing relayed, if the client speaks HTTP."""
        upstream = await conn.ensure_upstream()
        near, far = self._stream, upstream.stream
        sent_before = far.counts.sent
        downward = asyncio.create_task(streams.copy(far, near))  # the server may be the first to speak
        try:
            sniffed = await self._sniff(conn.target, None if upstream.forwarder else far)
            is_http2 = conn.is_only_counted and near.peek().startswith(_HTTP2_PREFACE)
            if sniffed.protocol is WireProtocol.HTTP and not is_http2:
                return False
            if upstream.forwarder:
                raise Refused(Reason.MALFORMED, "The host's proxy takes only HTTP on this port.")
            if conn.is_at_provider and (is_http2 or sniffed.protocol is WireProtocol.TLS):
                self._context.calls.report_unread(conn.target.host)
            spoken = far.counts.sent > sent_before or downward.done()
            if spoken or isinstance(far, TlsStream) or not far.is_idle():
                await streams.run_together(streams.copy(near, far), downward)
                return True
        finally:
            await streams.cancel_and_wait(downward)
        await far.write(near.take_unread())
        await pump(near.socket, far.socket, conn.record.counts)
        return True

    async def _sniff(
        self, target: Target, far: SocketStream | None = None, *, wait_forever: bool = True
    ) -> SniffResult:
        """Read until the protocol is known, and check its server name. The bytes are left to be read again.

        Another protocol may pause after bytes that could still become an HTTP request line. Those are then
        passed to `far`, and the connection is refused if they turn into one after all.
        """
        data, passed = b"", 0
        while (sniffed := sniff(data)).protocol is WireProtocol.INCOMPLETE:
            may_be_waiting = not wait_forever or (far and len(data) > passed and data[:2] != b"\x16\x03")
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
        passed_too_soon = passed and sniffed.protocol is not WireProtocol.OTHER and more
        if sniffed.protocol is WireProtocol.MALFORMED or passed_too_soon:
            raise Refused(Reason.MALFORMED, "The first bytes of this connection do not name one plain host.")
        takes_any_name = self.conn and self.conn.is_only_counted
        if not (sniffed.server_name is None or takes_any_name or _is_name_of(target, sniffed.server_name)):
            raise host_mismatch("TLS hello", target)
        return sniffed

    async def _terminate_tls(self, target: Target) -> None:
        stream = TlsStream(self._stream, self._context.authority.context_for(target.host))
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            self._stream = await stream.handshake()

    async def _send_refusal(self, refused: Refused, target: Target) -> None:
        """Refuse a client that believes it has reached its target, in the protocol that it speaks."""
        with suppress(Refused):
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                protocol = (await self._sniff(target, wait_forever=target.port in WEB_PORTS)).protocol
                if protocol is WireProtocol.TLS:
                    await self._terminate_tls(target)
                if protocol not in (WireProtocol.TLS, WireProtocol.HTTP):
                    await self._stream.write(refused.as_text())
                elif request := await read_request(self._stream):
                    await self._stream.write(refused.as_response(with_body=request.method != "HEAD"))
        await self._close_gracefully()

    async def _close_gracefully(self) -> None:
        """Send EOF and drain the socket. Closing with unread bytes would reset it and lose the response."""
        with suppress(OSError):
            async with asyncio.timeout(_LINGER):
                await self._stream.write_eof()
                rest = SocketStream(self.socket)
                while await rest.read():
                    pass


def _is_name_of(target: Target, name: str) -> bool:
    try:
        return canonical_host(name) == target.host
    except BadHost:
        return False
