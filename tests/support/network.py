"""A network of the tests' own, so that nothing they start can reach anything but their mocks."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP_AND_RUNNING = 0x8914, 0x41
CAPABILITY_VERSION = 0x20080522


def is_isolated():
    """Whether there is no route anywhere."""
    return Path("/proc/self/net/route").read_text().count("\n") <= 1


def isolate():
    """Move this process, and all it will start, into a network namespace that has only loopback."""
    if is_isolated():
        return
    libc = ctypes.CDLL(None, use_errno=True)
    uid, gid = os.getuid(), os.getgid()
    if libc.unshare(CLONE_NEWNET | (CLONE_NEWUSER if uid else 0)):
        raise OSError(ctypes.get_errno(), "the tests need user namespaces: see `containment doctor`")
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP_AND_RUNNING))
    if uid:  # give up what the new user namespace granted, to stay an ordinary user
        libc.capset(struct.pack("Ii", CAPABILITY_VERSION, 0), bytes(24))
