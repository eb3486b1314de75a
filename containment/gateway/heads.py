"""Parses the head of an HTTP/1 message: its first line and its headers.

h11 is the parser. Only a head in the plainest spelling, which cannot be read in two ways, is split without
it. That saves a quarter of the gateway's time for a small request. The fuzzer checks that the two agree.
"""

import re
from typing import NamedTuple

import h11

from containment.gateway.limits import HEAD_BYTES

Headers = list[tuple[bytes, bytes]]

# Printable ASCII, one space after the colon and none at the end, CRLF, and nothing folded or empty.
_PLAIN_HEADERS = rb"((?:[A-Za-z0-9_-]++: [!-~][ -~]*+(?<! )\r\n)*+)\r\n"
_PLAIN_REQUEST = re.compile(rb"([A-Z]++) ([!-~]++) HTTP/1\.1\r\n" + _PLAIN_HEADERS)
_PLAIN_RESPONSE = re.compile(rb"HTTP/1\.1 ([2-5][0-9][0-9]) ([ -~]*+)\r\n" + _PLAIN_HEADERS)
_HEADER = re.compile(rb"([^:]++): ([^\r]++)\r\n")
_LENGTH_DIGITS = 18
# h11 reads a response only after a request. This one makes every status, 101 too, a valid answer.
_DUMMY_REQUEST = h11.Request(method="GET", target="/", headers=[("upgrade", "websocket"), ("host", "-")])


class BadHttpMessage(ConnectionError):
    """Invalid HTTP. The error never quotes the message, which may hold a secret."""


class MessageHead(NamedTuple):
    line: tuple[bytes, bytes]  # the method and the target, or the status and its phrase
    version: bytes
    headers: Headers
    names: list[bytes]  # of `headers`, in lower case
    length: int | None  # as stated
    parser: h11.Connection | None  # for a body of unknown length


def parse_request(data: bytes) -> MessageHead:
    return _plain_request(data) or _parse(data, h11.SERVER)


def parse_response(data: bytes) -> MessageHead:
    return _plain_response(data) or _parse(data, h11.CLIENT)


def next_event(parser: h11.Connection) -> object:
    try:
        return parser.next_event()
    except h11.RemoteProtocolError:
        raise BadHttpMessage("it is not valid HTTP/1") from None


def _parse(data: bytes, role: type[h11.CLIENT] | type[h11.SERVER]) -> MessageHead:
    parser = h11.Connection(role, HEAD_BYTES)
    if role is h11.CLIENT:
        parser.send(_DUMMY_REQUEST)
    parser.receive_data(data)
    head = next_event(parser)
    if isinstance(head, h11.Request):
        line = head.method, head.target
    elif isinstance(head, h11.Response | h11.InformationalResponse):
        line = b"%d" % head.status_code, head.reason
    else:
        raise BadHttpMessage("it is not valid HTTP/1")
    length = next((int(value) for name, value in head.headers if name == b"content-length"), None)
    names = [name for name, _ in head.headers]
    return MessageHead(line, head.http_version, head.headers.raw_items(), names, length, parser)


def _plain_request(data: bytes) -> MessageHead | None:
    head = _split(_PLAIN_REQUEST.fullmatch(data))
    return head if head and head.names.count(b"host") == 1 else None


def _plain_response(data: bytes) -> MessageHead | None:
    head = _split(_PLAIN_RESPONSE.fullmatch(data))
    return head if head and head.length is not None else None


def _split(match: re.Match[bytes] | None) -> MessageHead | None:
    """The head that matched, unless its framing is anything but one plain length, or none."""
    if not match:
        return None
    headers = _HEADER.findall(match[3])
    names = [name.lower() for name, _ in headers]
    if b"transfer-encoding" in names or names.count(b"content-length") > 1:
        return None
    length = None
    if b"content-length" in names:
        stated = headers[names.index(b"content-length")][1]
        if not stated.isdigit() or len(stated) > _LENGTH_DIGITS:
            return None
        length = int(stated)
    return MessageHead((match[1], match[2]), b"1.1", headers, names, length, None)
