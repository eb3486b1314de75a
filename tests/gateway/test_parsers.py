"""The fuzzer's seeds, followed by what it has found."""

import dnslib
import pytest

from containment.gateway import heads
from tests.gateway.invariants import CHECKS
from tests.gateway.test_tool_calls import REPLIES
from tests.support.gateway import client_hello

CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n0\r\nA: b\r\n\r\n"
SAMPLES = {
    "dns": [bytes(dnslib.DNSRecord.question("a.test").pack())],
    "opening": [client_hello("a.test"), b"GET http://a.test/ HTTP/1.1\r\n", b"\x15\0\0\0\x02\x01\x5a"],
    "request": [
        b"CONNECT [::1]:443 HTTP/1.1\r\nHost: a\r\n\r\n",
        b"PUT http://a.test:80/a?b HTTP/1.0\r\nContent-Length: 1\r\nA: b\r\n c\r\n\r\nx",
        b"POST / HTTP/1.1\r\nHost: a\r\n" + CHUNKS,
    ],
    "response": [
        b"HTTP/1.1 101 A\r\n\r\n",
        b"HTTP/1.0 200\r\nContent-Length: 1\r\n\r\nx",
        b"HTTP/1.1 200 OK\r\n" + CHUNKS,
    ],
    "plain_head": [
        b"PUT /a?b HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\nA: b: c\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-length: 01\r\nA: b c\r\n\r\n",
    ],
    "names": ["Bücher.test.".encode(), b"[::ffff:1.2.3.4]", b"a/%2e./b;c\\%252f"],
    "tools": [*REPLIES.values(), b'[{"method": "tools/call", "params": {"name": "get_a"}}]'],
    "model_request": [b'{"tools": [{"type": "mcp", "server_url": "https://a.test:1/"}, {"urlContext": {}}]}'],
}


@pytest.mark.parametrize("target", CHECKS)
def test_every_sample_and_every_start_of_one(target):
    for sample in SAMPLES[target]:
        for end in range(len(sample) + 1):
            CHECKS[target](sample[:end])


@pytest.mark.parametrize("sample", SAMPLES["plain_head"])
def test_a_head_that_is_split_without_h11_means_the_same_after_any_small_change(sample):
    assert heads._plain_request(sample) or heads._plain_response(sample)
    lines = [b"Host: b", b"Content-Length: 2", b"Content-Length: 1, 1", b"Transfer-Encoding: chunked", b" a"]
    pieces = [b"", b"9" * 30, *(bytes([byte]) for byte in range(256)), *(b"\r\n" + line for line in lines)]
    for at in range(len(sample)):
        for piece in pieces:
            CHECKS["plain_head"](sample[:at] + piece + sample[at:])
            CHECKS["plain_head"](sample[:at] + piece + sample[at + 1 :])
