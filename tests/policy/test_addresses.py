import pytest

from containment.policy.addresses import is_public

PRIVATE_V4 = (
    *("0.0.0.0", "127.0.0.1", "127.64.0.1", "10.0.0.1", "172.31.255.255", "192.168.1.1", "169.254.0.1"),
    *("100.64.0.1", "192.0.0.8", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
)


def within_ipv6(address):
    a, b, c, d = map(int, address.split("."))
    return f"::ffff:{address}", f"64:ff9b::{address}", f"2002:{a:02x}{b:02x}:{c:02x}{d:02x}::1"


@pytest.mark.parametrize("address", PRIVATE_V4)
def test_a_private_address_is_private_in_every_wrapping(address):
    assert not any(map(is_public, (address, f"::{address}", *within_ipv6(address))))


@pytest.mark.parametrize(
    "text", ["::", "::1", "fe80::1%lo", "fd00::1", "ff02::1", "2001::1", "a.test", "", "1.2.3"]
)
def test_special_ipv6_and_other_text_is_not_public(text):
    assert not is_public(text)


@pytest.mark.parametrize("address", ["9.255.255.255", "11.0.0.0", "172.32.0.0", "100.128.0.0"])
def test_the_neighbours_of_private_ranges_are_public(address):
    assert all(map(is_public, (address, *within_ipv6(address), "2a00::1")))
