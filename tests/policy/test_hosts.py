import pytest
from hypothesis import given
from hypothesis import strategies as st

from containment.errors import ContainmentError
from containment.policy.hosts import BadHost, HostPattern, Target, canonical_host


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("Example.COM.", "example.com"),
        ("bücher.test", "xn--bcher-kva.test"),
        ("ａ。test", "a.test"),
        ("[0:0::1]", "::1"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
    ],
)
def test_a_host_has_one_spelling(text, host):
    assert canonical_host(text) == host


@pytest.mark.parametrize(
    "text",
    [
        *("", ".", "a..test", "a.test..", "a\0.test", "a.test\n", "me@a.test", "a.test/x", "a b", "-a.test"),
        *("2130706433", "0x7f.1", "127.1", "010.0.0.1", "fe80::1%lo", "[::1", "::1]", "a" * 64, "a." * 130),
    ],
)
def test_what_has_another_reading_is_refused(text):
    with pytest.raises(BadHost):
        canonical_host(text)


@given(st.text("aAf01x.:-_[]%ß。１\0", max_size=12) | st.ip_addresses().map(str))
def test_canonicalising_twice_changes_nothing(text):
    try:
        host = canonical_host(text)
    except BadHost:
        return
    assert canonical_host(host) == host and host.isascii()


@pytest.mark.parametrize(
    "text", ["*", "*.com", "*.10.0.0.1", "a.*.test", "*a.test", "a.test:0", "a.test:65536"]
)
def test_a_vague_pattern_is_refused(text):
    with pytest.raises(ContainmentError):
        HostPattern.parse(text)


@pytest.mark.parametrize(
    ("pattern", "host", "port", "matches"),
    [
        ("a.test", "a.test", 80, True),
        ("a.test", "a.test", 22, False),
        ("a.test", "b.a.test", 443, False),
        ("a.test:22", "a.test", 443, False),
        ("*.a.test", "c.b.a.test", 443, True),
        ("*.a.test", "a.test", 443, False),
        ("*.a.test", "ba.test", 443, False),
        ("[::1]:22", "::1", 22, True),
    ],
)
def test_patterns(pattern, host, port, matches):
    parsed = HostPattern.parse(pattern)
    assert parsed.matches(Target(host, port)) == matches
    assert HostPattern.parse(str(parsed)) == parsed
