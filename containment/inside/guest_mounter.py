"""The one process of a microVM's guest that may still mount. It changes the layers when the relay asks."""

import ctypes
import errno
import functools
import os
import signal
import socket
import sys
from collections.abc import Callable

from .channel import Channel
from .init_messages import InitReply
from .linux import libc, shield_root
from .relay_messages import FROM_RELAY, TO_RELAY, ChangeLayers


def start_mounter() -> Channel:
    """Fork it, in the sandbox's root and with every privilege. Returns the relay's end of its channel."""
    ours, theirs = socket.socketpair()
    if os.fork():
        theirs.close()
        return Channel(ours, FROM_RELAY)
    try:
        shield_root()
        signal.set_wakeup_fd(-1)  # the relay's, whose number will be used again
        os.dup2(theirs.fileno(), 0)  # in place of the wire
        os.closerange(3, 1 << 10)
        _serve(Channel(socket.socket(fileno=0), TO_RELAY))
    finally:
        os._exit(0)


def _serve(channel: Channel) -> None:
    request = channel.receive()
    # Before any package is shown, so that none of them can supply a module.
    from .show_layers import change_layers  # late: a start does not need it

    sys.meta_path.clear()
    namespace, root = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open("/", os.O_PATH)
    while isinstance(request, ChangeLayers):
        for module in request.modules:  # if one fails, so does the mount
            libc.init_module(module, ctypes.c_ulong(len(module)), b"")
        change = functools.partial(change_layers, request.change, namespace, root, os.getpid())
        channel.send(InitReply(request.id, _errno_of_fork(change)))
        request = channel.receive()


def _errno_of_fork(action: Callable[[], None]) -> int:
    try:
        pid = os.fork()
    except OSError:  # the sandbox is at its limit of processes
        return errno.EAGAIN
    if pid == 0:
        code = errno.EIO
        try:
            action()
            code = 0
        except OSError as error:
            code = error.errno or code
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return code if code >= 0 else errno.ENOMEM
