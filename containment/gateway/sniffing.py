"""Tells from a client's first bytes which protocol it speaks and, for TLS, the server name. No I/O."""

import re
from enum import Enum, auto
from typing import NamedTuple

from containment.gateway.limits import HEAD_BYTES

_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 22, 1, 0
_MAX_RECORDS = 64
# Any record of version 3. Some servers overlook the version of a hello, or of a warning before one.
_TLS = re.compile(rb"[\x14-\x18]\x03|\x16[\0-\x0f]...\x01|\x15[\0-\x0f].\0\x02", re.DOTALL)
_PERHAPS_TLS = re.compile(rb"[\x14-\x18]|[\x15\x16][\0-\x0f].{0,3}", re.DOTALL)
# Wider than the standard on purpose: whatever a forgiving server may take for a request is read as one.
_WORD = rb"[!#$%&'*+.^_`|~0-9a-z-]+"
_REQUEST_LINE = re.compile(rb"\s*+%b+[^\S\n]++(?:[a-z]++://|[^\n]*HTTP/)" % _WORD, re.IGNORECASE)
_UNFINISHED_LINE = re.compile(rb"\s*+(?:%b+(?:[^\S\n][^\n]*+)?)?" % _WORD, re.IGNORECASE)
_ONE_WORD = re.compile(_WORD, re.IGNORECASE)


class WireProtocol(Enum):
    TLS = auto()
    HTTP = auto()
    OTHER = auto()
    MALFORMED = auto()
    INCOMPLETE = auto()  # more bytes are needed


class SniffResult(NamedTuple):
    protocol: WireProtocol
    server_name: str | None = None  # as it was sent


def sniff(data: bytes) -> SniffResult:
    if _TLS.match(data):
        sniffed = _read_records(data)
    elif _REQUEST_LINE.match(data):
        return SniffResult(WireProtocol.HTTP)
    elif _PERHAPS_TLS.fullmatch(data) or _UNFINISHED_LINE.fullmatch(data):
        sniffed = SniffResult(WireProtocol.INCOMPLETE)
    else:
        return SniffResult(WireProtocol.OTHER)
    if sniffed.protocol is WireProtocol.INCOMPLETE and len(data) > HEAD_BYTES:
        return SniffResult(WireProtocol.OTHER if _ONE_WORD.fullmatch(data) else WireProtocol.MALFORMED)
    return sniffed


class _TlsFields:
    """Reads TLS's length-prefixed fields. Running past the end is a ValueError."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise ValueError("a field is cut short")
        return self._data[self._at - size : self._at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def sized(self, prefix: int) -> bytes:
        return self.take(self.number(prefix))


def _read_records(data: bytes) -> SniffResult:
    """Parse a TLS ClientHello, which may be spread over several records."""
    records, message = _TlsFields(data), bytearray()
    try:
        for _ in range(_MAX_RECORDS):
            if records.take(3)[0] != _HANDSHAKE or not (fragment := records.sized(2)):
                return SniffResult(WireProtocol.MALFORMED)
            message += fragment
            if len(message) >= 4 + int.from_bytes(message[1:4]):
                break
    except ValueError:
        return SniffResult(WireProtocol.INCOMPLETE)
    try:
        names = _server_names(_TlsFields(_TlsFields(bytes(message[1:])).sized(3)))
    except ValueError:
        return SniffResult(WireProtocol.MALFORMED)
    if message[0] != _CLIENT_HELLO or len(names) > 1:
        return SniffResult(WireProtocol.MALFORMED)
    return SniffResult(WireProtocol.TLS, names[0] if names else None)


def _server_names(hello: _TlsFields) -> list[str]:
    hello.take(2 + 32)  # version, random
    for prefix in (1, 2, 1):  # session, ciphers, compression
        hello.sized(prefix)
    extensions, names = _TlsFields(hello.sized(2) if hello else b""), []
    if hello:
        raise ValueError("bytes after the extensions")
    while extensions:
        kind, content = extensions.number(2), extensions.sized(2)
        entries = _TlsFields(content[2:] if kind == _SERVER_NAME else b"")
        while entries:
            entries.take(1)
            names.append(entries.sized(2).decode("ascii"))
    return names
