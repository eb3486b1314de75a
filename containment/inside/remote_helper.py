"""The workspace helper on another machine: `remote_helper CONTACT [WRITABLE…]`.

It ends any earlier helper, which a cut connection leaves behind, and gives up the network. It touches the
file CONTACT whenever it hears from the host, since its container ends once that file is old.
"""

import contextlib
import errno
import fcntl
import io
import os
import signal
import struct
import sys
import threading
import time
from typing import Any

from . import landlock
from .linux import load_filter
from .workspace.server import serve
from .workspace.transfers import TransferServer

# By processor: its name in a seccomp filter, and its numbers for `socket` and `socketcall`.
_PROCESSORS = {
    "x86_64": (0xC000003E, [41]),
    "aarch64": (0xC00000B7, [198]),
    "riscv64": (0xC00000F3, [198]),
    "ppc64le": (0xC0000015, [326, 102]),
    "s390x": (0x80000016, [359, 102]),
}
_IO_URING_SETUP, _FIRST_X32_CALL = 425, 1 << 30
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x50000 | errno.EPERM
_TAKEOVER_LIMIT = 10  # seconds


def main(arguments: list[str]) -> int:
    contact, *writable = arguments
    give_up_network()
    with contextlib.suppress(PermissionError):  # it leads a session, and so a group, already
        os.setpgid(0, 0)
    _end_earlier_helper(f"{contact}.helper")
    from_host, (requests, to_server) = os.dup(0), os.pipe()
    os.dup2(requests, 0)
    reader = io.BufferedReader(_ContactReader(from_host, contact), 1 << 18)
    # Otherwise it could change the programs that run with the pod's network, or debug one.
    landlock.restrict({"/": landlock.READ} | dict.fromkeys((*writable, "/tmp", "/dev"), landlock.EVERYTHING))
    threading.Thread(target=_pass_requests, args=(reader, to_server), daemon=True).start()
    return serve(TransferServer)


def give_up_network() -> None:
    """Forbid sockets. The filter is written out here, since the image need not have libseccomp."""
    processor, calls = _PROCESSORS[os.uname().machine]
    tests = [(_IF_AT_LEAST, _FIRST_X32_CALL), *((_IF_EQUAL, call) for call in (*calls, _IO_URING_SETUP))]
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 0, len(tests) + 2, processor), (_LOAD, 0, 0, 0)]
    program += [(test, len(tests) - at, 0, call) for at, (test, call) in enumerate(tests)]
    program += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _REFUSE)]
    load_filter(b"".join(struct.pack("HBBI", *step) for step in program))


def _end_earlier_helper(lock_file: str) -> None:
    """Take the lock that a helper holds for life. The file names its holder's process group."""
    lock, deadline = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600), time.monotonic() + _TAKEOVER_LIMIT
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.pwrite(lock, b"%10d" % os.getpid(), 0)
            return
        with contextlib.suppress(ValueError, ProcessLookupError):
            os.killpg(int(os.pread(lock, 10, 0)), signal.SIGKILL)
        time.sleep(0.02)
    sys.exit("An earlier helper does not end.")


class _ContactReader(io.RawIOBase):
    """Reads from the host. Any byte counts as contact, so a large frame on a slow link does."""

    def __init__(self, descriptor: int, contact: str) -> None:
        self._descriptor = descriptor
        self._contact = os.open(contact, os.O_WRONLY | os.O_CREAT, 0o600)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := os.readv(self._descriptor, [buffer]):
            os.utime(self._contact)
        return count


def _pass_requests(from_host: io.BufferedReader, to_server: int) -> None:
    """Pass on all but the host's heartbeats, which are empty lines and come even while a request runs."""
    with contextlib.suppress(OSError), open(to_server, "wb") as sink:
        while line := from_host.readline():
            if line != b"\n":
                length = from_host.read(4)
                sink.writelines((line, length, from_host.read(int.from_bytes(length))))
                sink.flush()
    os.killpg(0, signal.SIGKILL)  # with any git that it runs
