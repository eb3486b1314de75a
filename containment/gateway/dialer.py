"""Connects to an allowed target: resolves its name, checks each address, and dials only those that passed."""

import asyncio
import itertools
import os
import socket
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from containment.errors import ContainmentError
from containment.gateway import streams
from containment.gateway.buffers import cap, prepare
from containment.gateway.dns import is_localhost
from containment.gateway.limits import DIAL_SECONDS
from containment.gateway.messages import encode_head, read_response
from containment.gateway.proxies import Proxy, proxy_for
from containment.gateway.readiness import wait_writable
from containment.gateway.refusals import Refused, not_allowed
from containment.gateway.streams import SocketStream, TlsStream, cancel_and_wait
from containment.gateway.trust import host_roots, verifying_context
from containment.policy.addresses import is_public
from containment.policy.hosts import Target, is_address
from containment.policy.rules import Pin, Reason

_HEAD_START = 0.25  # seconds before the next address is tried too, as in RFC 8305


@dataclass
class Upstream:
    """An open stream to a target, or to the host's proxy on the way there."""

    stream: SocketStream
    forwarder: Proxy | None = None  # the stream leads to this proxy, which takes whole URLs
    verified: bool = False  # TLS with the target itself
    has_answered: bool = False


class Dialer:
    def __init__(self, pins: Iterable[Pin], environment: Mapping[str, str], roots: Iterable[bytes]) -> None:
        self._roots = list(roots)  # trusted beside the host's
        self._pins = {pin.host: pin for pin in pins}
        self._environment = environment
        self._context: ssl.SSLContext | None = None
        self._loading = asyncio.Lock()

    async def dial(self, target: Target, *, vouched: bool, plain_http: bool) -> Upstream:
        with _refusing_on_error(target):
            async with asyncio.timeout(DIAL_SECONDS):
                if pin := self._pins.get(target.host):
                    return Upstream(await _connect(await resolve(pin.address), pin.port))
                is_private = is_address(target.host) and not is_public(target.host)
                if not vouched and (is_private or is_localhost(target.host)):
                    raise not_allowed(Reason.PRIVATE_ADDRESS, target)
                if proxy := proxy_for(target, self._environment, plain_http=plain_http):
                    return await self._dial_through(proxy, target, plain_http)
                addresses = [each for each in await resolve(target.host) if vouched or is_remote(each)]
                if not addresses:
                    raise not_allowed(Reason.PRIVATE_ADDRESS, target)
                return Upstream(await _connect(addresses, target.port))

    async def secure(self, stream: SocketStream, target: Target) -> TlsStream:
        async with self._loading:
            self._context = self._context or await asyncio.to_thread(
                lambda: verifying_context(host_roots(self._environment) + self._roots)
            )
        with _refusing_on_error(target):
            async with asyncio.timeout(DIAL_SECONDS):
                return await TlsStream(stream, self._context, target.host).handshake()

    async def _dial_through(self, proxy: Proxy, target: Target, plain_http: bool) -> Upstream:
        with _refusing_on_error(f"The host's proxy {proxy.target}"):
            stream = await _connect(await resolve(proxy.target.host), proxy.target.port)
        try:
            if proxy.https:
                stream = await self.secure(stream, proxy.target)
            if plain_http:  # proxies seldom allow a CONNECT to port 80
                return Upstream(stream, proxy)
            name = str(target).encode()
            await stream.write(encode_head(b"CONNECT %b HTTP/1.1" % name, [(b"Host", name), *proxy.headers]))
            response = await read_response(stream, "CONNECT")
            if not response or response.status // 100 != 2:
                status = response.status if response else "nothing"
                raise ConnectionError(f"the host's proxy answered {status}")
        except BaseException:
            stream.socket.close()
            raise
        return Upstream(stream)


@contextmanager
def _refusing_on_error(place: object) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        fix = "For a private CA, the person sets SSL_CERT_FILE on the host."
        text = f"The certificate of {place} is not trusted: {error.verify_message.rstrip('.')}. {fix}"
        raise Refused(Reason.UNREACHABLE, text) from None
    except OSError as error:
        cause = error.strerror or str(error) or "timed out"
        raise Refused(Reason.UNREACHABLE, f"{place} cannot be reached: {cause}.") from None
    except ContainmentError as error:
        raise Refused(Reason.UNREACHABLE, f"{error.cause} {error.fix}") from None


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def is_remote(address: str) -> bool:
    """Whether an address is public and not this machine's own, where its local services listen too."""
    if not is_public(address):
        return False
    try:
        with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.connect((address, 9))  # picks a route and sends nothing
            return bool(probe.getsockname()[0] != probe.getpeername()[0])
    except OSError:
        return True  # without a route, dialling fails with the reason


async def resolve(host: str) -> list[str]:
    """The host's addresses, with IPv4 and IPv6 alternating."""
    if is_address(host):
        return [host]
    if host == "localhost":  # many a hosts file has no ::1 for it
        return ["127.0.0.1", "::1"]
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    families: dict[int, list[str]] = {}
    for family, *_, address in found:
        families.setdefault(family, []).append(str(address[0]))
    return [address for turn in itertools.zip_longest(*families.values()) for address in turn if address]


async def _connect_one(address: str, port: int) -> socket.socket:
    sock = socket.socket(_family(address))
    try:
        streams.set_nonblocking_nodelay(sock)
        prepare(sock)
        try:
            sock.connect((address, port))
        except BlockingIOError:
            await wait_writable(sock)
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        cap(sock)
    except BaseException:
        sock.close()
        raise
    return sock


async def _connect(addresses: list[str], port: int) -> SocketStream:
    """Connect to the first address that answers (happy eyeballs), so that broken IPv6 causes no long wait."""
    if len(addresses) == 1:
        return SocketStream(await _connect_one(addresses[0], port))
    untried, winner = list(addresses), None
    attempts: list[asyncio.Task[socket.socket]] = []

    def connected() -> list[socket.socket]:
        finished = (each for each in attempts if each.done() and not each.cancelled())
        return [each.result() for each in finished if not each.exception()]

    try:
        while not connected():
            if untried:
                attempts.append(asyncio.create_task(_connect_one(untried.pop(0), port)))
            if not (waiting := [attempt for attempt in attempts if not attempt.done()]):
                attempts[0].result()  # all have failed: raise the first reason
            await asyncio.wait(waiting, timeout=_HEAD_START, return_when=asyncio.FIRST_COMPLETED)
        await cancel_and_wait(*attempts)
        winner = connected()[0]
        return SocketStream(winner)
    finally:
        await cancel_and_wait(*attempts)
        for sock in connected():
            if sock is not winner:
                sock.close()
