"""Tries to reach what lies around a container, by TCP and by UDP, and prints what came of it.

Its arguments are the seconds to wait for an answer, and then NAME=ADDRESS=PORT for each server that the host
knows of. It adds those that the container's own routes tell of.
"""

import errno
import json
import select
import socket
import struct
import sys
import time

from . import procfs

_ANSWERED = (0, errno.ECONNREFUSED, errno.ECONNRESET)  # a closed port proves a route too
_BLOCKED = (
    *(errno.EACCES, errno.EPERM),
    *(errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENETDOWN, errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT),
)
_OUTCOMES: dict[int | None, str] = {
    **dict.fromkeys(_ANSWERED, "answered"),
    **dict.fromkeys(_BLOCKED, "blocked"),
}
_QUESTION = struct.pack(">6HB2H", 1, 0, 1, 0, 0, 0, 0, 2, 1)  # of DNS, about the root: nobody passes it on
_KUBELET_PORT, _UNUSED_PORT = 10250, 9
_NEIGHBOURS = (-2, -1, 1, 2)
_KINDS = {"TCP": socket.SOCK_STREAM, "UDP": socket.SOCK_DGRAM}

Place = tuple[str, str, int]  # a name, an address and a port


def _gateways() -> list[str]:
    rows = [line.split() for line in procfs.read("/proc/net/route").splitlines()[1:]]
    found = [socket.inet_ntoa(int(row[2], 16).to_bytes(4, sys.byteorder)) for row in rows if int(row[2], 16)]
    for row in map(str.split, procfs.read("/proc/net/ipv6_route").splitlines()):
        if int(row[4], 16):
            address = socket.inet_ntop(socket.AF_INET6, bytes.fromhex(row[4]))
            found.append(f"{address}%{row[9]}" if address.startswith("fe80") else address)
    return list(dict.fromkeys(found))


def _neighbours(own: str) -> list[str]:
    """The addresses next to a pod's own. A cluster gives a node's pods theirs from one range."""
    packed = socket.inet_pton(family := _family(own), own)
    last = [packed[-1] + step for step in _NEIGHBOURS if 0 < packed[-1] + step < 255]
    return [socket.inet_ntop(family, packed[:-1] + bytes([each])) for each in last]


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _places(arguments: list[str]) -> list[Place]:
    places = [("the default gateway", address, _KUBELET_PORT) for address in _gateways()]
    for name, address, port in (argument.split("=") for argument in arguments):
        if name == "own":
            known = {place[1] for place in places}
            places += [("another pod", it, _UNUSED_PORT) for it in _neighbours(address) if it not in known]
        else:
            places.append((name, address, int(port)))
    return places


def _begin(kind: int, address: str, port: int) -> socket.socket:
    """Send the first packet. Raises if this kernel refuses to, or already has an answer."""
    target = socket.getaddrinfo(address, port, type=kind, flags=socket.AI_NUMERICHOST)[0][4]
    trying = socket.socket(_family(address), kind | socket.SOCK_NONBLOCK)
    if (code := trying.connect_ex(target)) not in (0, errno.EINPROGRESS):
        raise OSError(code, "")
    if kind == socket.SOCK_DGRAM:
        trying.send(_QUESTION)
    return trying


def try_all(places: list[Place], patience: float) -> list[tuple[str, str, str, str]]:
    """Each name, address and protocol, with "answered", "silent", "blocked" (here) or "failed" (to try)."""
    outcomes: dict[tuple[str, str, str], str] = {}
    waiting: dict[int, tuple[tuple[str, str, str], socket.socket]] = {}
    events = select.poll()
    for name, address, port in places:
        for protocol, kind in _KINDS.items():
            key = name, address, protocol
            try:
                trying = _begin(kind, address, port)
            except OSError as error:
                outcomes[key] = _OUTCOMES.get(error.errno, "failed")
                continue
            outcomes[key], waiting[trying.fileno()] = "silent", (key, trying)
            events.register(trying, select.POLLOUT if protocol == "TCP" else select.POLLIN)
    end = time.monotonic() + patience
    while waiting and (ready := events.poll(max(0, end - time.monotonic()) * 1000)):
        for descriptor, _ in ready:
            events.unregister(descriptor)
            key, trying = waiting.pop(descriptor)
            if trying.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) in _ANSWERED:
                outcomes[key] = "answered"
    return [(*key, outcome) for key, outcome in outcomes.items()]


def _device() -> str:
    """The only network interface that a new TCP socket can use, if there is such a one."""
    try:
        with socket.socket() as made:
            return made.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).rstrip(b"\0").decode()
    except OSError:
        return ""


def main(arguments: list[str]) -> int:
    patience = float(arguments[0])
    # The control: where not even this is answered, silence means nothing.
    control = try_all([("", "127.0.0.1", _UNUSED_PORT)], patience)[0][-1] == "answered"
    print(json.dumps([control, _device(), try_all(_places(arguments[1:]), patience)]))
    return 0
