"""Gives the relay a wire where the container's own streams are its terminal.

The engine runs this beside the relay, and it hands over its stdin and stdout. It stays, since the engine
closes those when it ends. All that is over before the agent starts. So that the agent waits less, the
lender's part imports neither `socket` nor `signal`, which take 20 ms under gVisor.
"""

import _socket
import ctypes
import os
import struct
import time

from .linux import SET_DUMPABLE, SET_NAME, libc, prctl
from .wire import READY

_ADDRESS = "\0containment-wire"
_ACCEPT_TIMEOUT = 120  # a container that the supervisor left half made ends by itself
_BLOCK, _EVERY_SIGNAL = 0, b"\xff" * 128


def receive_wire() -> list[int]:
    """The relay's part. Returns the wire's source and sink."""
    import socket

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(_ADDRESS)
        server.listen()
        server.settimeout(_ACCEPT_TIMEOUT)
        os.write(1, READY.encode())
        with server.accept()[0] as passer:
            ends = socket.recv_fds(passer, 1, 2)[1]
    for end in ends:
        os.set_inheritable(end, False)
    return ends


def _protect_self() -> None:
    """Of debuggers, since the relay's filters do not bind it, and of an agent's `pkill -9 -f python`."""
    prctl(SET_DUMPABLE, 0)
    libc.sigprocmask(_BLOCK, _EVERY_SIGNAL, None)
    prctl(SET_NAME, b"containment")
    program = ctypes.c_char_p.in_dll(libc, "program_invocation_name")
    ctypes.memset(program, 0, len(program.value or b""))


def main(arguments: list[str]) -> int:
    _protect_self()
    os.read(0, 1)  # the host listens from here on
    relay = _socket.socket(_socket.AF_UNIX)
    while relay.connect_ex(_ADDRESS):
        time.sleep(0.002)
    relay.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("2i", 0, 1))])
    relay.close()
    os.closerange(0, 3)
    while True:
        libc.pause()
