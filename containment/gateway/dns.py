"""A DNS server that resolves nothing. Each name gets a fake address, which maps back to it when dialled."""

from collections import OrderedDict
from collections.abc import Callable
from ipaddress import IPv4Address

import dnslib

from containment.gateway.limits import NAMES
from containment.policy.hosts import BadHost, canonical_host, is_address

_FIRST = int(IPv4Address("127.64.0.1"))
_POOL = 2**22 - 2  # so many that an address which was forgotten is not soon given to another name
_TTL = 60
_HEADER_BYTES = 12
_MAX_QUERY_BYTES = 1232


def is_localhost(host: str) -> bool:
    return host == "localhost" or host.endswith(".localhost")


class FakeDns:
    def __init__(self) -> None:
        self._addresses: OrderedDict[str, str] = OrderedDict()
        self._hosts: dict[str, str] = {}
        self._made = 0

    def host_at(self, address: str) -> str | None:
        return self._hosts.get(address.removeprefix("::ffff:"))

    def address_of(self, host: str) -> str:
        if is_localhost(host):
            return "127.0.0.1"
        if host not in self._addresses:
            address = str(IPv4Address(_FIRST + self._made % _POOL))
            self._made += 1
            if address in self._hosts or len(self._hosts) >= NAMES:
                forgotten = self._hosts.get(address) or next(iter(self._addresses))
                del self._hosts[self._addresses.pop(forgotten)]
            self._addresses[host], self._hosts[address] = address, host
        self._addresses.move_to_end(host)
        return self._addresses[host]

    def answer(self, packet: bytes, exists: Callable[[str], bool] = bool) -> bytes | None:
        """The reply to a DNS packet, or None if it is not a valid query."""
        if not _HEADER_BYTES < len(packet) <= _MAX_QUERY_BYTES:
            return None
        buffer = dnslib.DNSBuffer(packet)
        try:  # only the question is read: the records after it can be of any type
            header, question = dnslib.DNSHeader.parse(buffer), dnslib.DNSQuestion.parse(buffer)
        except (dnslib.DNSError, RecursionError):
            return None
        labels = question.qname.label
        if header.qr or header.opcode or header.q != 1 or any(len(label) > 63 for label in labels):
            return None
        reply = dnslib.DNSRecord(dnslib.DNSHeader(header.id, 0, qr=1, aa=1, ra=1, rd=header.rd), q=question)
        if not (host := _host_of(labels)) or not exists(host):
            reply.header.rcode = dnslib.RCODE.NXDOMAIN
        elif (question.qtype, question.qclass) == (dnslib.QTYPE.A, dnslib.CLASS.IN):
            reply.add_answer(dnslib.RR(question.qname, ttl=_TTL, rdata=dnslib.A(self.address_of(host))))
        try:
            return bytes(reply.pack())
        except dnslib.DNSLabelError:
            return None


def _host_of(labels: tuple[bytes, ...]) -> str | None:
    if any(b"." in label or b":" in label for label in labels):
        return None
    try:
        host = canonical_host(b".".join(labels).decode("ascii"))
    except (BadHost, UnicodeError):
        return None
    return None if is_address(host) else host
