import dnslib
import pytest

from containment.gateway import dns
from containment.gateway.dns import FakeDns


def lookup(table, name, kind="A"):
    query = dnslib.DNSRecord.question(name, kind)
    query.add_ar(dnslib.EDNS0())
    reply = dnslib.DNSRecord.parse(table.answer(bytes(query.pack())))
    assert (reply.header.id, reply.header.qr, reply.q.qname.label) == (
        query.header.id,
        1,
        query.q.qname.label,
    )
    return dnslib.RCODE[reply.header.rcode], [str(record.rdata) for record in reply.rr]


def test_each_name_has_one_address_that_leads_back_to_it():
    table = FakeDns()
    (_, [a]), (_, [b]) = lookup(table, "a.test"), lookup(table, "b.test")
    assert lookup(table, "A.Test.") == ("NOERROR", [a])
    assert (table.host_at(a), table.host_at(b), table.host_at("127.0.0.1")) == ("a.test", "b.test", None)
    assert a.startswith("127.64.")


@pytest.mark.parametrize("kind", ["AAAA", "TXT", "MX", "HTTPS"])
def test_other_types_have_no_records(kind):
    assert lookup(FakeDns(), "a.test", kind) == ("NOERROR", [])


def test_localhost_stays_inside():
    assert lookup(FakeDns(), "app.localhost") == ("NOERROR", ["127.0.0.1"])


@pytest.mark.parametrize(
    "labels", [[b"a.b", b"test"], [b"a\0", b"test"], [b"2130706433"], [b"1"] * 4, [b"::1"], ["ü".encode()]]
)
def test_what_is_not_one_plain_name_does_not_exist(labels):
    assert lookup(FakeDns(), dnslib.DNSLabel(labels)) == ("NXDOMAIN", [])


def test_the_table_is_bounded_and_a_forgotten_address_leads_nowhere(monkeypatch):
    monkeypatch.setattr(dns, "NAMES", 10)
    table = FakeDns()
    made = []
    for number in range(100):
        made.append(table.address_of(f"{number}.test"))
        kept = table.address_of("busy.test")
    assert sum(table.host_at(address) is not None for address in made) == 9
    assert len(set(made)) == 100 and table.host_at(kept) == "busy.test"


def test_an_address_that_comes_round_again_has_one_name(monkeypatch):
    monkeypatch.setattr(dns, "_POOL", 3)
    table = FakeDns()
    for host in "abcdabe":
        assert table.host_at(table.address_of(host)) == host


@pytest.mark.parametrize(
    "packet",
    [
        b"",
        bytes(12),
        b"\0\0\0\0\0\x01" + bytes(6) + b"\xc0\x0c\0\x01\0\x01",
        b"\0\0\0\0\0\x01" + bytes(6) + b"\x01a\xc0\x0c\0\x01\0\x01",
        bytes(dnslib.DNSRecord.question("a.test").reply().pack()),
    ],
)
def test_what_is_not_a_query_gets_no_answer(packet):
    assert FakeDns().answer(packet) is None
