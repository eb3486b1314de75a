"""Tells public IP addresses from private and special ones."""

from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

# Listed here because `is_global` differs between patch releases of Python.
_SPECIAL_V4_RANGES = (
    *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16"),  # this machine and its link
    *("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"),  # private
    *("192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15"),  # protocols and benchmarks
    *("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"),  # documentation
    "224.0.0.0/3",  # multicast, reserved, broadcast
    "168.63.129.16/32",  # Azure's host agent, which only looks public
)
_SPECIAL_V4 = tuple(map(IPv4Network, _SPECIAL_V4_RANGES))
_UNICAST_V6 = IPv6Network("2000::/3")
_SPECIAL_V6 = tuple(map(IPv6Network, ("2001::/23", "2001:db8::/32", "3fff::/20")))
_NAT64 = IPv6Network("64:ff9b::/96")


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv4Address):
        return not any(address in network for network in _SPECIAL_V4)
    if address in _NAT64:
        return _is_public(IPv4Address(address.packed[-4:]))
    if inner := address.ipv4_mapped or address.sixtofour:
        return _is_public(inner)
    return address in _UNICAST_V6 and not any(address in network for network in _SPECIAL_V6)


def is_public(address: str) -> bool:
    """Whether this is an address on the public internet. IPv4 within IPv6 is judged as IPv4."""
    try:
        return _is_public(ip_address(address))
    except ValueError:
        return False
