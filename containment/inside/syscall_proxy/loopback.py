"""Gives a sandbox two addresses of the host's loopback, which stand in for 127.0.0.1 and ::1."""

import errno
import os
import socket

from .calls import failure

_TRIES = 3


def choose_addresses() -> list[str]:
    """One address for IPv4 sockets and one for IPv6, at random from 127.128.0.0 to 127.254.255.255."""
    first = 0x7F800000 | int.from_bytes(os.urandom(3)) % 0x7F0000 & ~3
    return [socket.inet_ntoa((first + offset).to_bytes(4)) for offset in (1, 2)]


def reserve(port: int) -> socket.socket:
    """Keep host servers off 0.0.0.0:`port` while open, since they would answer at the sandbox's addresses."""
    placeholder = socket.socket()
    for _ in range(_TRIES):  # another placeholder may be at this address
        try:
            placeholder.bind((socket.inet_ntoa(b"\x7f\xff" + os.urandom(2)), port))
        except OSError:
            continue
        return placeholder
    placeholder.close()
    raise failure(errno.ECONNREFUSED)
