"""The one process of a microVM's guest that may still mount. It changes the layers when the relay asks."""

import ctypes
import errno
import os
import socket

from .channel import Channel
from .init_messages import InitReply
from .linux import SET_DUMPABLE, libc, prctl
from .relay_messages import FROM_RELAY, TO_RELAY, ChangeLayers

_NOBODY = 65534


def start_mounter() -> Channel:
    """Fork it, in the sandbox's root and with every privilege. Returns the relay's end of its channel."""
    ours, theirs = socket.socketpair()
    if os.fork():
        theirs.close()
        return Channel(ours, FROM_RELAY)
    try:
        os.setresuid(_NOBODY, 0, _NOBODY)  # so that not even an agent that is root can signal it
        prctl(SET_DUMPABLE, 0)
        os.dup2(theirs.fileno(), 0)  # in place of the wire
        os.closerange(3, 1 << 10)
        _serve(Channel(socket.socket(fileno=0), TO_RELAY))
    finally:
        os._exit(0)


def _serve(channel: Channel) -> None:
    while isinstance(request := channel.receive(), ChangeLayers):
        if (pid := os.fork()) == 0:
            _change(request)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        channel.send(InitReply(request.id, code if code >= 0 else errno.ENOMEM))


def _change(request: ChangeLayers) -> None:
    code = errno.EIO
    try:
        from .show_layers import change_layers  # late: a start does not need it

        for module in request.modules:  # if one fails, so does the mount
            libc.init_module(module, ctypes.c_ulong(len(module)), b"")
        namespace, root = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open("/", os.O_PATH)
        change_layers(request.change, namespace, root, spared=(os.getppid(), os.getpid()))
        code = 0
    except OSError as error:
        code = error.errno or code
    finally:
        os._exit(code)
