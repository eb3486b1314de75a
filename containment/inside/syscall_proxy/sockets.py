"""Holds the sockets that the proxy has made for the sandbox, and still has to bind or connect.

It keeps its own copy of each, because a container's default filter forbids fetching one (pidfd_getfd).
"""

import errno
import os
import socket

from ..procfs import names_in, read_link
from .calls import Caller, failure
from .processes import pids_inside

MAX_UNCONNECTED = 512


class HeldSockets:
    def __init__(self) -> None:
        self._held: dict[str, tuple[socket.socket, str]] = {}  # by name in /proc, with where it was last seen

    def make(self, caller: Caller, family: int, kind: int, protocol: int, device: bytes = b"") -> int:
        """Give the caller a new socket. With a `device`, it can never use another network interface."""
        if len(self._held) >= MAX_UNCONNECTED:
            self.drop_closed()
        if len(self._held) >= MAX_UNCONNECTED:
            raise failure(errno.ENOBUFS)
        made = socket.socket(family, kind & ~socket.SOCK_NONBLOCK, protocol)
        if device:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device)
        os.set_blocking(made.fileno(), not kind & socket.SOCK_NONBLOCK)
        number = caller.install_descriptor(made.fileno(), kind)
        self._held[read_link(f"/proc/self/fd/{made.fileno()}")] = made, f"/proc/{caller.thread}/fd/{number}"
        return number

    def find(self, caller: Caller) -> socket.socket | None:
        """The socket in the first argument, or None if it is connected or listening already."""
        name = read_link(f"/proc/{caller.thread}/fd/{caller.integer(0)}")
        if not name.startswith("socket:"):
            raise failure(errno.ENOTSOCK if name else errno.EBADF)
        held = self._held.get(name)
        return held[0] if held else None

    def bind(self, held: socket.socket, address: bytes | tuple[str, int]) -> None:
        """Bind, and retry once: the address may be taken by a socket that only the proxy still holds."""
        try:
            held.bind(address)
        except OSError:
            self.drop_closed()
            held.bind(address)

    def release(self, held: socket.socket) -> None:
        """Close the proxy's copy, so that the socket closes when the sandbox closes it."""
        self._held.pop(read_link(f"/proc/self/fd/{held.fileno()}"), None)
        held.close()

    def drop_closed(self) -> None:
        """Release the sockets that nothing inside holds any more, and so their ports."""
        known = self._held.copy()  # other threads release sockets meanwhile
        missing = {name: held for name, (held, place) in known.items() if read_link(place) != name}
        for process in pids_inside() if missing else ():
            for number in names_in(f"/proc/{process}/fd"):
                if (name := read_link(place := f"/proc/{process}/fd/{number}")) in missing:
                    self._held[name] = missing.pop(name), place
        for held in missing.values():
            self.release(held)
