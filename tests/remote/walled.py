"""Run under `unshare -rn`: makes a network like a pod's, and runs each argument as Python in it.

It prints, for each, what it said and whether a packet left: first with no wall, and then behind it.
The other end of its link leads nowhere.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from containment.inside import linux
from containment.inside.syscall_proxy import wall

LINK = """
link set lo up
link add eth0 type veth peer name far
link set eth0 arp off addrgenmode none
link set far addrgenmode none
address add 10.77.0.2/24 dev eth0
address add fd77::2/64 dev eth0 nodad
address add fe80::2/64 dev eth0 nodad
link set far up
link set eth0 up
"""
PRELUDE = """
import ctypes, errno, os, struct, sys
from socket import *
sys.excepthook = lambda _, error, __: print(errno.errorcode.get(getattr(error, "errno", 0), repr(error)))
libc, ETH0 = ctypes.CDLL(None, use_errno=True), if_nametoindex("eth0")
FAR, FAR6 = ("10.77.0.9", 7777), ("fd77::9", 7777)
def dial(link, place):
    link.setblocking(False)
    if (code := link.connect_ex(place)) not in (0, errno.EINPROGRESS):
        raise OSError(code, "")
def hide():
    "Close this process's memory to the wall's thread."
    libc.prctl(4, 0, 0, 0, 0x5EA1ED01)
"""
FOLDER = os.getcwd()  # the wall leaves it
EVERY_PROTOCOL = socket.htons(3)
FAR_ADDRESSES = socket.inet_aton("10.77.0.9"), socket.inet_pton(socket.AF_INET6, "fd77::9")


def attempt(code, tap):
    result = subprocess.run(
        [sys.executable, "-ISc", PRELUDE + code], cwd=FOLDER, capture_output=True, text=True, timeout=50
    )
    packets = b""
    with contextlib.suppress(BlockingIOError):
        while True:
            packets += tap.recv(2048)
    return (result.stdout + result.stderr).strip(), any(address in packets for address in FAR_ADDRESSES)


def main():
    subprocess.run(
        ["ip", "-batch", "-"], input=LINK, text=True, check=True, env={"PATH": "/usr/sbin:/usr/bin"}
    )
    Path("/proc/sys/net/ipv4/ping_group_range").write_text("0 0")
    Path("/proc/sys/net/ipv4/tcp_fastopen").write_text("1")
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, EVERY_PROTOCOL)
    tap.bind(("eth0", 3))
    linux.drop_capabilities()
    linux.prctl(linux.SET_NO_NEW_PRIVS, 1)
    os.umask(0o022)
    before = [attempt(code, tap) for code in sys.argv[1:]]
    wall.build()
    print(json.dumps([before, [attempt(code, tap) for code in sys.argv[1:]]]))


if __name__ == "__main__":
    main()
