"""A sandbox's own corner of the shared loopback: two addresses, which stand in for 127.0.0.1 and ::1."""

import os
import socket
from collections.abc import Sequence

_LISTENING = b"0A"
_MAPPED = "0000000000000000FFFF0000"
_ROW = 128  # bytes; to fill a larger read, the kernel would walk through its whole table of connections


def choose_addresses() -> list[str]:
    """At random from 127.128.0.0/9. The odd one is for IPv4 sockets and the even one for IPv6."""
    first = 0x7F800000 | int.from_bytes(os.urandom(3)) % 0x7F0000 & ~3
    return [socket.inet_ntoa((first + offset).to_bytes(4)) for offset in (1, 2)]


def find_server(addresses: Sequence[str], port: int) -> str | None:
    """The first of these that is listened on. To dial another would reach a host's server on 0.0.0.0."""
    for address in addresses:
        packed = socket.inet_aton(address)
        local = f"{int.from_bytes(packed, 'little'):08X}:{port:04X}"
        if _is_listed("tcp", local) if packed[3] % 2 else _is_listed("tcp6", _MAPPED + local):
            return address
    return None


def is_open_to_all(port: int) -> bool:
    """Whether a server listens on every address. None of the sandbox's does."""
    return _is_listed("tcp", f"{0:08}:{port:04X}") or _is_listed("tcp6", f"{0:032}:{port:04X}")


def _is_listed(table: str, local: str) -> bool:
    if not os.path.exists(path := f"/proc/self/net/{table}"):
        return False
    with open(path, "rb", buffering=_ROW) as rows:
        next(rows)
        for _, address, _, state, *_ in map(bytes.split, rows):
            if state != _LISTENING or address == local.encode():  # listeners come first
                return state == _LISTENING
    return False
