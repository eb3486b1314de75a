"""What holds for any bytes given to the gateway's parsers. The fuzzer and the kept finds both use these."""

import contextlib
import zlib

import dnslib
import h11

from containment.gateway import heads, routes
from containment.gateway.dns import FakeDns
from containment.gateway.heads import BadHttpMessage
from containment.gateway.messages import encode_head, read_request, read_response
from containment.gateway.metering.frames import FrameReader
from containment.gateway.metering.outline import JsonOutline
from containment.gateway.metering.replies import ReplyDecoder
from containment.gateway.metering.requests import read_facts
from containment.gateway.metering.tokens import TokenReader
from containment.gateway.model_requests import Unreadable, contacts_in
from containment.gateway.refusals import Refused
from containment.gateway.sniffing import WireProtocol, sniff
from containment.gateway.streams import SocketStream
from containment.gateway.tool_calls import ToolCallReader
from containment.policy.hosts import BadHost, canonical_host
from containment.policy.rules import Route
from containment.policy.urlpaths import loosest_reading, normalise_path


class Recorded(SocketStream):
    def __init__(self, data):
        super().__init__(None)
        self._pieces = [data[len(data) // 2 :], data[: len(data) // 2]]

    async def _receive(self):
        return self._pieces.pop() if self._pieces else b""


def finish(coroutine):
    """Run a coroutine that never really waits."""
    try:
        while True:
            coroutine.send(None)
    except StopIteration as end:
        return end.value


def dns(data):
    if reply := FakeDns().answer(data):
        record = dnslib.DNSRecord.parse(reply)
        assert reply[:2] == data[:2] and len(reply) <= 512
        assert all(str(answer.rdata).startswith("127.") for answer in record.rr)


def opening(data):
    """What has been decided is not changed by the bytes that follow."""
    early = sniff(data[: len(data) // 2])
    assert sniff(data) == early or early.protocol is WireProtocol.INCOMPLETE


def request(data):
    """Written anew, it is one request with the same headers."""
    try:
        if not (first := finish(read_request(Recorded(data)))):
            return
        finish(first.body.whole(1000))
    except Refused as refused:
        assert refused.as_response().partition(b"\r\n\r\n")[0].count(b"\n") == 4
    except BadHttpMessage:
        pass
    else:
        head = encode_head(b"GET / HTTP/1.0", first.end_to_end())
        assert head.count(b"\n") == head.count(b"\r") == len(first.end_to_end()) + 2
        assert finish(read_request(Recorded(head))).headers == first.end_to_end()
        assert "?" not in first.action


def response(data):
    with contextlib.suppress(BadHttpMessage):
        if answer := finish(read_response(Recorded(data), "GET")):
            assert b"\r" not in answer.phrase and b"\n" not in answer.phrase
            assert answer.body.length in (None, len(finish(answer.body.whole(1000))))


def plain_head(data):
    """Whatever is split without h11 is valid for h11 too, and the same."""
    for split, role in ((heads._plain_request, h11.SERVER), (heads._plain_response, h11.CLIENT)):
        if head := split(data):
            checked = heads._parse(data, role)
            assert head == checked._replace(parser=None)
            assert b"transfer-encoding" not in head.names and checked.parser.trailing_data[0] == b""


def names(data):
    text = data.decode(errors="replace")
    with contextlib.suppress(BadHost):
        assert canonical_host(host := canonical_host(text)) == host
    path = normalise_path(f"/{text}")
    assert path.startswith("/") and not {".", ".."} & {*path.split("/"), *loosest_reading(path).split("/")}


def tools(data):
    found = []
    reader = ToolCallReader(lambda name, summary: found.append(name + summary))
    tokens = TokenReader()
    decoder = ReplyDecoder(lambda message: (reader.read(message), tokens.read(message)))
    for feed in (lambda piece: list(decoder.reading(piece)), JsonOutline(tokens.read).feed):
        feed(data[: len(data) // 2])
        feed(data[len(data) // 2 :])
    decoder.finish()
    reader.finish()
    assert all(count > 0 for count in tokens.counts().values())
    with contextlib.suppress(zlib.error):
        assert b"".join(piece.raw for piece in FrameReader().feed(data)) == data
    assert all(len(text.encode()) < 5000 for text in found)
    routes.unlisted_call([Route(frozenset(), tools=("get_*",))], data)


def model_request(data):
    assert read_facts(data).size == len(data)
    with contextlib.suppress(Unreadable):
        for contact in contacts_in(data):
            assert len(contact.what) <= 40 and (not contact.target or contact.target.host.isascii())


CHECKS = {
    check.__name__: check
    for check in (dns, opening, request, response, plain_head, names, tools, model_request)
}
