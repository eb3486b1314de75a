"""Reads HTTP/1 messages, and encodes them again so that the next hop cannot misread them."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field

import h11

from containment.errors import ContainmentError
from containment.gateway.heads import BadHttpMessage, Headers, next_event, parse_request, parse_response
from containment.gateway.limits import HEAD_BYTES, HEADERS
from containment.gateway.refusals import Refused
from containment.gateway.streams import CHUNK, SocketStream, TlsStream
from containment.gateway.tunnel import pump_exactly
from containment.policy.hosts import Target, canonical_host, split_port
from containment.policy.rules import Reason

ECHOING_METHODS = ("TRACE", "TRACK")  # their response is the request, secrets and all
LAST_CHUNK = b"0\r\n\r\n"
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te trailer upgrade "
    b"transfer-encoding http2-settings".split()
)
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CHUNKS_PER_YIELD = 64
_URL = re.compile(r"(https?)://([^/?#]*)(.*)", re.IGNORECASE)


class TooLarge(BadHttpMessage):
    pass


class Body:
    """A message's body, read from its stream on demand. `length` is None if the head does not give it."""

    def __init__(self, stream: SocketStream, parser: h11.Connection | None, length: int | None) -> None:
        self.length = length
        self.is_read = length == 0
        self._stream = stream
        self._parser = parser if length is None else None  # skipping it saves 10% of a download with TLS
        self._left = length or 0
        self._ahead = bytearray()

    async def pieces(self) -> AsyncIterator[bytes]:
        while self._ahead:
            piece = bytes(self._ahead[:CHUNK])
            del self._ahead[:CHUNK]
            yield piece
        while not self.is_read:
            if piece := await self._next_piece():
                yield piece

    async def _next_piece(self) -> bytes:
        data = await self._stream.read()
        if self._parser:
            return await self._parsed(self._parser, data)
        if not data:
            raise BadHttpMessage("the body was cut short")
        return self._count(data)

    def take_arrived(self) -> bytes:
        """What has come of a body of known length together with its head."""
        return self._count(self._stream.take_unread()) if self._left else b""

    def _count(self, data: bytes) -> bytes:
        """The part of `data` that belongs to a body of known length."""
        self._stream.unread(data[self._left :])
        data = data[: self._left]
        self._left -= len(data)
        self.is_read = not self._left
        return data

    async def pump_into(self, sink: SocketStream) -> bool:
        """After `take_arrived`, relay a long rest in the kernel. False if it is short or a side has TLS."""
        source = self._stream
        if self._left <= CHUNK or TlsStream in (type(source), type(sink)):
            return False
        source.watch.release()
        await pump_exactly(source.socket, sink.socket, self._left, sink.counts)
        self.is_read = True
        return True

    async def _parsed(self, parser: h11.Connection, data: bytes) -> bytes:
        """The content of the chunks that have arrived."""
        parser.receive_data(data)
        contents = []
        while isinstance(event := next_event(parser), h11.Data):
            contents.append(event.data)
            if not len(contents) % _CHUNKS_PER_YIELD:
                await asyncio.sleep(0)
        if isinstance(event, h11.EndOfMessage):
            self._stream.unread(parser.trailing_data[0])
            self.is_read = True
        return b"".join(contents)

    async def whole(self, limit: int) -> bytes:
        """Read the whole body into memory, up to `limit` bytes. `pieces` still yields it afterwards."""

        def check(size: int) -> None:
            if size > limit:
                raise TooLarge("the body is too large")

        return await self.read_ahead(check)

    async def read_ahead(self, check: Callable[[int], None]) -> bytes:
        """As `whole`, but `check` gets each size on the way. If it raises, `pieces` still yields it all."""
        while not self.is_read:
            self._ahead += await self._next_piece()
            check(len(self._ahead))
        return bytes(self._ahead)


@dataclass
class HttpMessage:
    headers: Headers = field(repr=False)
    names: list[bytes]  # of `headers`, in lower case
    body: Body
    version: bytes

    def header(self, name: bytes) -> str:
        """The values of the header with this lower-case name, joined by commas."""
        if name not in self.names:
            return ""
        values = [header[1] for key, header in zip(self.names, self.headers, strict=True) if key == name]
        return b", ".join(values).decode("latin-1")

    @property
    def keeps_alive(self) -> bool:
        return self.version >= b"1.1" and "close" not in self.header(b"connection").lower()

    def end_to_end(self, *without: bytes) -> Headers:
        return [
            header
            for name, header in zip(self.names, self.headers, strict=True)
            if name not in _HOP_BY_HOP and name not in without
        ]


@dataclass
class HttpRequest(HttpMessage):
    method: str
    path: str
    query: str = field(repr=False)  # with its question mark
    url_target: Target | None  # of a CONNECT or a whole URL
    url_is_https: bool

    @property
    def is_websocket(self) -> bool:
        return self.header(b"upgrade").lower() == "websocket"

    @property
    def action(self) -> str:
        """The method and path, for messages and the journal, without query or parameters."""
        return f"{self.method[:20]} {self.path.partition(';')[0][:300]}"


@dataclass
class HttpResponse(HttpMessage):
    status: int
    phrase: bytes = field(repr=False)


async def _read_head(stream: SocketStream) -> bytes | None:
    """The bytes of a head that is within the limits, or None at EOF."""
    data, searched = b"", 0
    while not (end := _BLANK_LINE.search(data, searched)) and len(data) <= HEAD_BYTES:
        if data and not data[:1].isalpha():
            raise BadHttpMessage("it is not HTTP")
        if not (more := await stream.read()):
            return None
        searched = max(0, len(data) - 2)
        data = (data + more).lstrip(b"\r\n")
    if not end or end.end() > HEAD_BYTES or data.count(b"\n", 0, end.start()) > HEADERS:
        raise TooLarge("its headers are too large")
    stream.unread(data[end.end() :])
    return data[: end.end()]


def parse_authority(text: str, default_port: int | None) -> Target:
    host, port = split_port(text)
    if not (port := port or default_port):
        raise ContainmentError(f"{text[:300]!r} has no port.")
    return Target(canonical_host(host), port)


def _parse_target(method: str, text: str) -> tuple[Target | None, bool, str]:
    if method == "CONNECT":
        return parse_authority(text, None), False, ""
    if url := _URL.fullmatch(text):
        https = url[1].lower() == "https"
        return parse_authority(url[2], 443 if https else 80), https, "/" + url[3].removeprefix("/")
    if not text.startswith("/") and (method, text) != ("OPTIONS", "*"):
        raise ContainmentError("Its target is neither a path nor an HTTP URL.")
    return None, False, text


async def read_request(stream: SocketStream) -> HttpRequest | None:
    """The next request on the stream, or None at EOF."""
    try:
        if not (data := await _read_head(stream)):
            return None
        head = parse_request(data)
    except TooLarge:
        text = (
            f"A request can have {HEADERS} headers at most, in {HEAD_BYTES // 1024} KiB with its first line."
        )
        raise Refused(Reason.LIMIT, text, status=431) from None
    except BadHttpMessage:
        raise Refused(Reason.MALFORMED, "This is not a valid HTTP/1 request.") from None
    method, length, chunked = head.line[0].decode(), head.length, b"transfer-encoding" in head.names
    if (chunked and (length is not None or method == "CONNECT")) or not head.version.startswith(b"1."):
        raise Refused(Reason.MALFORMED, "This request can be read in more than one way.")
    try:
        target, https, rest = _parse_target(method, head.line[1].decode("latin-1").partition("#")[0])
    except ContainmentError:  # its message would quote a `user:password@`
        raise Refused(Reason.MALFORMED, "This request does not name one plain host, port and path.") from None
    path, mark, query = rest.partition("?")
    body = Body(stream, head.parser, None if chunked else length or 0)
    return HttpRequest(
        head.headers, head.names, body, head.version, method, path, mark + query, target, https
    )


async def read_response(stream: SocketStream, method: str) -> HttpResponse | None:
    """The next response to a request of `method`, interim ones included, or None at EOF."""
    if not (data := await _read_head(stream)):
        return None
    head = parse_response(data)
    status, phrase = int(head.line[0]), head.line[1]
    length: int | None = 0
    if status >= 200 and status not in (204, 304) and method not in ("HEAD", "CONNECT"):
        length = None if b"transfer-encoding" in head.names else head.length
    return HttpResponse(
        head.headers, head.names, Body(stream, head.parser, length), head.version, status, phrase
    )


def encode_head(line: bytes, headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"\r\n".join([line, *map(b": ".join, headers), b"\r\n"])


def encode_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""
