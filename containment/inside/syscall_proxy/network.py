"""Makes, binds and connects every socket of the sandbox.

A connection leads to one of the supervisor's doors, to a server of the sandbox's own, or nowhere.
"""

import _thread
import errno
import os
import select
import socket
import struct
from collections.abc import Callable, Sequence

from ..channel import Channel
from .calls import AT_FDCWD, Caller, Disposition, Handler, failure
from .filters import SOCKET_TYPE, unix_kinds
from .loopback import reserve
from .metadata import within
from .protocol import DoorConnection, ProxySettings
from .sockets import HeldSockets

MAX_CONNECTING = 128
_MAX_ADDRESS, _MAX_NAME = 128, 108
INTERNET = (socket.AF_INET, socket.AF_INET6)
_ACCEPT_TIMEOUT = 10  # seconds, for a connection that needs nobody else
_FULL_QUEUE_MS = 20  # on loopback, only a full queue makes a connection take longer
_SYN_SENT = b"\x02"


class NetworkCalls:
    def __init__(self, supervisor: Channel, settings: ProxySettings) -> None:
        self.doors: set[tuple[str, int]] = set()
        self._supervisor = supervisor
        self._sending = _thread.allocate_lock()
        self._addresses = settings.addresses
        self._folders = [*settings.writable, *settings.granted.values()]
        self._aliases = {os.fsencode(shown): os.fsencode(real) for shown, real in settings.granted.items()}
        self._sockets = HeldSockets()
        self._connecting: set[Caller] = set()
        self._prefix = b"\0%s/" % os.urandom(4).hex().encode()
        self._unix_kinds = unix_kinds(settings.version)

    def handlers(self) -> dict[str, Handler]:
        return {"socket": self._socket, "bind": self._bind, "listen": self._listen, "connect": self._connect}

    def _socket(self, caller: Caller) -> int:
        family, kind, protocol = map(caller.integer, range(3))
        if family in INTERNET:
            is_allowed = is_tcp(kind, protocol)
        elif family == socket.AF_NETLINK:  # how a program lists the interfaces
            is_allowed = protocol == socket.NETLINK_ROUTE
        else:
            is_allowed = family == socket.AF_UNIX and kind & SOCKET_TYPE in self._unix_kinds
        if not is_allowed:
            raise failure(errno.EACCES)
        return self._sockets.make(caller, family, kind, protocol)

    def _bind(self, caller: Caller) -> None:
        if not (held := self._sockets.find(caller)):
            raise failure(errno.EINVAL)
        if held.family == socket.AF_NETLINK:
            held.bind((0, 0))
            self._sockets.release(held)
        elif held.family == socket.AF_UNIX:
            self._bind_name(caller, held, self._name(caller))
        else:
            address, port = destination(caller, held.family)
            if not is_local(address):
                raise failure(errno.EADDRNOTAVAIL)
            self._bind_port(held, port)

    def _bind_port(self, held: socket.socket, port: int) -> None:
        self._check_is_no_door(port)
        self._sockets.bind(held, (_in_family_of(held, self._addresses[held.family == socket.AF_INET6]), port))

    def _check_is_no_door(self, port: int) -> None:
        """Refuse a door's port, since a server there would never be reached."""
        if any(port == door for _, door in self.doors):
            raise failure(errno.EADDRINUSE)

    def _bind_name(self, caller: Caller, held: socket.socket, name: bytes) -> None:
        """Bind a unix socket. Landlock limits the proxy's folders too, and no other thread uses the cwd."""
        with caller.folder_and_umask():
            self._sockets.bind(held, caller.own(name) or self._prefix + os.urandom(4).hex().encode())

    def _listen(self, caller: Caller) -> None:
        if held := self._sockets.find(caller):
            if held.family in INTERNET:
                # A failed connection gives back a port that the kernel chose, but leaves the address.
                if _unmapped(held.getsockname()[0]) not in self._addresses:
                    self._bind_port(held, 0)
                self._check_is_no_door(held.getsockname()[1])
            held.listen(caller.integer(1))
            self._sockets.release(held)

    def _name(self, caller: Caller) -> bytes:
        """A unix address. Abstract names get a prefix, so that they never meet the host's."""
        name = raw_address(caller)[2:]
        if not name.startswith(b"\0"):
            return name.partition(b"\0")[0]
        return name if name.startswith(self._prefix) else (self._prefix + name[1:])[:_MAX_NAME]

    def _connect(self, caller: Caller) -> Disposition:
        if not (held := self._sockets.find(caller)):
            raise failure(errno.EISCONN)
        if held.family == socket.AF_UNIX:
            name = self._name(caller)
            return self._in_thread(caller, held, lambda copy: self._dial_name(caller, copy, name))
        if held.family not in INTERNET:
            raise failure(errno.EACCES)
        address, port = destination(caller, held.family)
        if not is_local(address):
            raise failure(errno.ENETUNREACH)
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        if (address, port) in self.doors or (address != "::1" and ("0.0.0.0", port) in self.doors):
            return self._in_thread(caller, held, lambda copy: self._hand_over(caller, copy, address, port))
        order = self._addresses[:: -1 if address in ("::1", self._addresses[1]) else 1]
        return self._in_thread(caller, held, lambda copy: _dial_own_server(caller, copy, order, port))

    def _in_thread(
        self, caller: Caller, held: socket.socket, dial: Callable[[socket.socket], None]
    ) -> Disposition:
        """Connect on a thread, so that a server with a full queue holds up no other call."""
        if len(self._connecting) >= MAX_CONNECTING:
            raise failure(errno.EAGAIN)
        copy = socket.socket(fileno=os.dup(held.fileno()))

        def connect(_: Caller) -> None:
            try:
                with copy:
                    dial(copy)
                self._sockets.release(held)
            finally:
                self._connecting.discard(caller)

        self._connecting.add(caller)
        try:
            _thread.start_new_thread(caller.answer, (connect,))  # Thread.start would wait for it to run
        except RuntimeError:
            self._connecting.discard(caller)
            raise failure(errno.EAGAIN) from None
        return Disposition.DEFERRED

    def _dial_name(self, caller: Caller, held: socket.socket, name: bytes) -> None:
        if name.startswith(b"\0"):
            return held.connect(name)
        folder, slash, last = name.rpartition(b"/")
        pinned = caller.pin(AT_FDCWD, self._aliases.get(folder, folder) + slash + last)
        with within(self._folders, pinned, errno.EACCES) as path:
            return held.connect(path)

    def _hand_over(self, caller: Caller, held: socket.socket, address: str, port: int) -> None:
        """Connect the socket to the supervisor, through a listener that accepts this connection alone."""
        with socket.create_server((self._addresses[0], 0)) as door:
            door.settimeout(_ACCEPT_TIMEOUT)
            _dial(held, *door.getsockname())
            ours, peer_port = held.getsockname()[:2]
            while (arrived := door.accept())[1] != (_unmapped(ours), peer_port):
                arrived[0].close()
        with arrived[0] as stream, self._sending:
            self._supervisor.send(DoorConnection(address, port, peer_port, caller.thread), [stream.fileno()])


def raw_address(caller: Caller) -> bytes:
    if not 2 <= (length := caller.integer(2)) <= _MAX_ADDRESS:
        raise failure(errno.EINVAL)
    return caller.read(1, length)


def destination(caller: Caller, family: int) -> tuple[str, int]:
    raw = raw_address(caller)
    if struct.unpack_from("H", raw)[0] != family:
        raise failure(errno.EAFNOSUPPORT)
    packed = raw[4:8] if family == socket.AF_INET else raw[8:24]
    return _unmapped(socket.inet_ntop(family, packed)), int.from_bytes(raw[2:4])


def is_tcp(kind: int, protocol: int) -> bool:
    return kind & SOCKET_TYPE == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)


def _unmapped(address: str) -> str:
    return address.removeprefix("::ffff:") if "." in address else address


def is_local(address: str) -> bool:
    return address.startswith("127.") or address in ("0.0.0.0", "::", "::1")


def _in_family_of(held: socket.socket, address: str) -> str:
    """An IPv4 address, as this socket has to be given it."""
    if held.family == socket.AF_INET:
        return address
    if held.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
        held.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    return f"::ffff:{address}"


def _dial_own_server(caller: Caller, held: socket.socket, addresses: Sequence[str], port: int) -> None:
    nonblocking = None if os.get_blocking(held.fileno()) else caller
    with reserve(port):
        try:
            _dial(held, addresses[0], port, nonblocking)
        except ConnectionRefusedError:
            _dial(held, addresses[1], port, nonblocking)


def _dial(held: socket.socket, address: str, port: int, nonblocking: Caller | None = None) -> None:
    """Connect, and wait for the result even if the socket does not block: that flag is the sandbox's.

    A `nonblocking` caller is released while the server's queue is full, since it may be that server.
    """
    events = select.poll()
    events.register(held, select.POLLOUT)
    target = _in_family_of(held, address), port
    while (code := held.connect_ex(target)) in (errno.EINPROGRESS, errno.EALREADY):
        if nonblocking and not events.poll(_FULL_QUEUE_MS):
            nonblocking.release(code)
            while held.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == _SYN_SENT:
                events.poll()
            return
        events.poll()
    if code:
        raise failure(code)
