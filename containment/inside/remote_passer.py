"""Gives a relay on another machine one connection for its wire: this program's stdin and stdout.

The host runs it beside the relay, and sends it a hello. It passes both on, and stays until the relay lets the
connection go, since the streams are closed when it ends.
"""

import os
import signal
import socket
import struct
import time

from .stdio_passer import shield

ADDRESS = "\0containment-remote-wire"
HELLO = struct.Struct(">32sQQ")  # the run's secret, the attempt's number, and the bytes that the host has
WELCOME = struct.Struct(">8sQ")  # the answer: WELCOME_MARK, and the bytes that the relay has
WELCOME_MARK = b"[relay]\n"
_TIMEOUT = 60  # seconds, for a connection that is dead from the start


def main(arguments: list[str]) -> int:
    shield()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(_TIMEOUT)
    hello = b""
    while len(hello) < HELLO.size:
        if not (piece := os.read(0, HELLO.size - len(hello))):
            return 1
        hello += piece
    released, held = os.pipe()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as relay:
        while relay.connect_ex(ADDRESS):
            time.sleep(0.002)
        socket.send_fds(relay, [hello], [0, 1, held])
    signal.alarm(0)
    for descriptor in (0, 1, held):  # not stderr, at whose end containerd closes stdin
        os.close(descriptor)
    os.read(released, 1)
    return 0
