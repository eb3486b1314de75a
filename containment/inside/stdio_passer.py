"""Gives the relay a wire where the container's own streams are a terminal.

The engine runs this beside the relay, to which it passes its stdin and stdout before the agent starts.
It then sleeps, since the engine closes those streams when it ends.
"""

import ctypes
import os
import signal
import socket
import time

from .linux import SET_DUMPABLE, SET_NAME, libc, prctl
from .wire import READY

_ADDRESS = "\0containment-wire"
_ACCEPT_TIMEOUT = 120  # so that a container that the supervisor left half made ends by itself


def receive_wire() -> list[int]:
    """In the relay: wait for this program, and return the wire's source and sink."""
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


def shield() -> None:
    prctl(SET_DUMPABLE, 0)  # keeps debuggers away, since the relay's filters do not bind this process
    # It has to survive an agent's `pkill -9 -f python`, so it takes no signal and drops that name.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    prctl(SET_NAME, b"containment")
    program = ctypes.c_char_p.in_dll(libc, "program_invocation_name")
    ctypes.memset(program, 0, len(program.value or b""))


def main(arguments: list[str]) -> int:
    shield()
    os.read(0, 1)  # the host listens from here on
    with socket.socket(socket.AF_UNIX) as relay:
        while relay.connect_ex(_ADDRESS):
            time.sleep(0.002)
        socket.send_fds(relay, [b"\0"], [0, 1])
    os.closerange(0, 3)
    while True:
        signal.pause()
