"""Gives a holder its address, and joins two holders' networks with a veth pair. It makes no other route."""

import contextlib
import os
import socket
import struct

_NEW_LINK, _DELETE_LINK, _NEW_ADDRESS = 16, 17, 20
_CREATE = 0x1 | 0x4 | 0x200 | 0x400  # a request, to be acknowledged, for something that must be new
_CHANGE = 0x1 | 0x4
_NAME, _LINK_INFO, _NAMESPACE, _KIND, _KIND_DATA, _PEER = 3, 18, 28, 1, 2, 1
_REMOTE, _LOCAL = 1, 2
_UP = 1
_HEADER, _LINK, _ADDRESS = struct.Struct("IHHII"), struct.Struct("BxHiII"), struct.Struct("BBBBI")


def make_pair(name: str, peer_name: str, peer_namespace: int) -> None:
    """Make two joined interfaces: one here, and one in the network namespace behind the descriptor."""
    link = _LINK.pack(0, 0, 0, 0, 0)
    # An open socket keeps an ended peer's namespace alive, and the route to it would come before the new one.
    with contextlib.suppress(OSError):
        _request(_DELETE_LINK, _CHANGE, link + _text(_NAME, name))
    peer = link + _text(_NAME, peer_name) + _field(_NAMESPACE, struct.pack("I", peer_namespace))
    kind = _text(_KIND, "veth") + _field(_KIND_DATA, _field(_PEER, peer))
    _request(_NEW_LINK, _CREATE, link + _text(_NAME, name) + _field(_LINK_INFO, kind))


def bring_up(name: str, local: str, remote: str) -> None:
    """Switch an interface on, with a route to the one address at its other end."""
    index = socket.if_nametoindex(name)
    addresses = _field(_LOCAL, socket.inet_aton(local)) + _field(_REMOTE, socket.inet_aton(remote))
    _request(_NEW_ADDRESS, _CREATE, _ADDRESS.pack(socket.AF_INET, 32, 0, 0, index) + addresses)
    _request(_NEW_LINK, _CHANGE, _LINK.pack(0, 0, index, _UP, _UP))


def _field(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _text(kind: int, value: str) -> bytes:
    return _field(kind, value.encode() + b"\0")


def _request(kind: int, flags: int, body: bytes) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(body), kind, flags, 1, 0) + body)
        if error := -struct.unpack_from("i", kernel.recv(4096), _HEADER.size)[0]:
            raise OSError(error, os.strerror(error))
