"""Keeps the relay and its commands on the loopback of a container that has a network too.

A thread of the relay makes every socket, and ties each TCP socket to the loopback device. The kernel then
keeps it there, in both directions, so `connect` and `listen` are the caller's own calls. Only a `bind` to a
link-local IPv6 address could move it to another device, so the thread binds too. There is no UDP, since each
datagram can name a device of its own.

As part of pid 1, the thread cannot be stopped or killed from inside, and Yama lets it read every caller.
"""

import contextlib
import errno
import os
import socket
import threading
from queue import SimpleQueue

from ..linux import SET_DUMPABLE, SET_NO_NEW_PRIVS, checked, libc, prctl
from . import filters
from .calls import Caller, Disposition, Handler, SeccompListener, failure
from .network import INTERNET, destination, is_local, is_tcp, raw_address
from .sockets import HeldSockets

LOOPBACK_DEVICE = b"lo"
_WITHOUT_DEVICE = 24  # the bytes of an IPv6 socket address that come before its device


def build() -> None:
    """Put this thread, and all that it starts from now on, behind the wall. Raises OSError if it cannot.

    Call it once Landlock is in force, so that the wall's thread has no more rights to files than a caller.
    """
    if os.uname().machine not in filters.ARCHITECTURES:
        raise failure(errno.ENOSYS)
    with socket.socket() as trial:  # before Linux 5.7 this takes a capability
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, LOOPBACK_DEVICE)
    checked(prctl(SET_DUMPABLE, 0))
    checked(prctl(SET_NO_NEW_PRIVS, 1))
    handover: SimpleQueue[int | None] = SimpleQueue()
    threading.Thread(target=_serve, args=(handover,), daemon=True).start()  # first, to stay unfiltered
    listener = None
    try:
        listener = filters.install_notifier(filters.wall_rules())
    finally:
        handover.put(listener)


def _serve(handover: SimpleQueue[int | None]) -> None:
    if (descriptor := handover.get()) is None:
        return
    listener = SeccompListener(descriptor)
    by_number = {filters.number(name): handler for name, handler in _WalledCalls().handlers().items()}
    try:
        while True:
            if caller := listener.receive():
                caller.answer(by_number[caller.number])
    finally:
        os.close(descriptor)  # the calls then fail, where they would have waited for ever


class _WalledCalls:
    def __init__(self) -> None:
        self._sockets = HeldSockets()

    def handlers(self) -> dict[str, Handler]:
        return {"socket": self._socket, "bind": self._bind, "listen": self._let_go, "connect": self._connect}

    def _socket(self, caller: Caller) -> int:
        family, kind, protocol = map(caller.integer, range(3))
        if family == socket.AF_UNIX:
            return self._sockets.make(caller, family, kind, protocol)
        if family in INTERNET and is_tcp(kind, protocol):
            return self._sockets.make(caller, family, kind, protocol, LOOPBACK_DEVICE)
        raise failure(errno.EACCES if family in INTERNET else errno.EAFNOSUPPORT)

    def _bind(self, caller: Caller) -> Disposition | None:
        if caller.thread == os.getpid():  # the relay, whose memory not even this thread may open
            return self._let_go(caller)
        if not (held := self._sockets.find(caller)):
            if caller.integer(2) > _WITHOUT_DEVICE:  # of any family: the descriptor may change meanwhile
                raise failure(errno.EINVAL)
            return Disposition.CONTINUE
        address = raw_address(caller)
        if held.family == socket.AF_UNIX:
            with caller.folder_and_umask():
                _bind_raw(held, address[:2] + caller.own(address[2:]))
        else:
            _bind_raw(held, address[:_WITHOUT_DEVICE])
        self._sockets.release(held)
        return None

    def _connect(self, caller: Caller) -> Disposition:
        """Give the error of a machine with no route. The socket's device would keep it inside anyway."""
        if _leads_outside(caller):
            raise failure(errno.ENETUNREACH)
        return self._let_go(caller)

    def _let_go(self, caller: Caller) -> Disposition:
        with contextlib.suppress(OSError):
            if held := self._sockets.find(caller):
                self._sockets.release(held)
        return Disposition.CONTINUE


def _bind_raw(held: socket.socket, address: bytes) -> None:
    checked(libc.bind(held.fileno(), address, len(address)))


def _leads_outside(caller: Caller) -> bool:
    with contextlib.suppress(OSError, ValueError):
        family = memoryview(caller.read(1, 2)).cast("H")[0]
        return family in INTERNET and not is_local(destination(caller, family)[0])
    return False
