"""The first process of a microVM: the relay, on the serial port that is its stdin, with three more orders.

It starts as the guest's root, in the share "fixed". `furnish` builds the sandbox and gives up all privilege.
"""

import contextlib
import ctypes
import fcntl
import os
import resource
import select
import signal
import socket
import stat
import struct
import time

from .channel import Message
from .linux import DROP_FROM_BOUNDS, SET_DUMPABLE, checked, libc, pidfd_open, prctl
from .relay import RelayInit

STAGE = "/.stage"  # a folder of the share, to mount on
_ROOT = f"{STAGE}/root"
_READ_ONLY, _NO_SET_ID, _REMOUNT, _BIND = 1, 2, 32, 4096
_CAPABILITY_VERSION = 0x20080522
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_DEVICES = {
    "null": (1, 3),
    "zero": (1, 5),
    "full": (1, 7),
    "random": (1, 8),
    "urandom": (1, 9),
    "tty": (5, 0),
}
_LINKS = {
    "/dev/ptmx": "pts/ptmx",
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "fd/0",
    "/dev/stdout": "fd/1",
    "/dev/stderr": "fd/2",
    "/var/tmp": "../tmp",
}
_SETTINGS = {
    "net/ipv4/ip_unprivileged_port_start": 0,
    # What the guest does cache of a write, the host has a moment later.
    "vm/dirty_expire_centisecs": 10,
    "vm/dirty_writeback_centisecs": 20,
}
_DESCRIPTORS = (16384, 1 << 19)


class GuestRelay(RelayInit):
    def do_furnish(self, order: Message) -> None:
        time.clock_settime(time.CLOCK_REALTIME, order["time"])
        try:
            _mount("tmpfs", STAGE)
            _build_root(order)
            _enter_group(order["memory"], order["pids"])
            for name, value in _SETTINGS.items():
                _write(f"{_ROOT}/proc/sys/{name}", value)
            for folder in ("/proc", "/sys/fs/cgroup", "/dev", "/"):
                _mount("", _ROOT + folder, _REMOUNT | _BIND | _READ_ONLY | _NO_SET_ID)
        except OSError as error:
            os.write(2, f"{error}\n".encode())
            raise
        socket.sethostname(order["hostname"])
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        os.chroot(_ROOT)
        os.chdir("/")
        _become(order["uid"], order["gid"])
        self._answer(order)

    def do_release(self, order: Message) -> None:
        """End whatever holds something in a folder, so that the host can take it away."""
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if _holds(pid, order["folder"] + "/"):
                    with open(pidfd_open(int(pid)), "rb", buffering=0) as process:
                        os.kill(int(pid), signal.SIGKILL)
                        select.select([process], [], [], 1)
        self._answer(order)

    def do_sync(self, order: Message) -> None:
        os.sync()
        self._answer(order)


def _mount(kind: str, target: str, flags: int = _NO_SET_ID, options: str = "", source: str = "none") -> None:
    if kind:
        os.makedirs(target, exist_ok=True)
    words = map(os.fsencode, (source, target, kind))
    checked(libc.mount(*words, ctypes.c_ulong(flags), options.encode()), target)


def _write(path: str, value: object) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(str(value).encode())


def _build_root(order: Message) -> None:
    _mount("tmpfs", _ROOT, options="mode=755")
    _mount("proc", f"{_ROOT}/proc")
    _mount("sysfs", f"{_ROOT}/sys", _READ_ONLY)
    _mount("tmpfs", f"{_ROOT}/dev", options="mode=755")
    _mount("devpts", f"{_ROOT}/dev/pts", options="ptmxmode=666,mode=620")
    for name, numbers in _DEVICES.items():
        os.mknod(f"{_ROOT}/dev/{name}", stat.S_IFCHR, os.makedev(*numbers))
        os.chmod(f"{_ROOT}/dev/{name}", 0o666)
    for folder in ("/tmp", "/dev/shm"):
        _mount("tmpfs", _ROOT + folder, options=f"size={order['memory'] // 2}")
    for path, text in (_LINKS | order["links"]).items():
        os.makedirs(os.path.dirname(_ROOT + path), exist_ok=True)
        os.symlink(text, _ROOT + path)
    for share in {share for share, _ in order["binds"]} - {"fixed"}:
        _mount("9p", f"{STAGE}/{share}", options="trans=virtio,msize=512000,cache=mmap", source=share)
    for share, path in order["binds"]:
        source = {"fixed": path, "live": f"{STAGE}/live{path}", "grants": f"{STAGE}/grants"}[share]
        _bind(source, _ROOT + path)


def _bind(source: str, target: str) -> None:
    if not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.isdir(source):
            os.mkdir(target)
        else:
            os.mknod(target)
    _mount("", target, _BIND, source=source)


def _enter_group(memory: int, pids: int | None) -> None:
    """It shows inside, read-only, for programs that size themselves by it."""
    _mount("cgroup2", groups := f"{STAGE}/groups")
    _write(f"{groups}/cgroup.subtree_control", "+memory +pids")
    os.mkdir(group := f"{groups}/sandbox")
    for name, value in (("cgroup.procs", 1), ("memory.max", memory), ("pids.max", pids or "max")):
        _write(f"{group}/{name}", value)
    _bind(group, f"{_ROOT}/sys/fs/cgroup")


def _become(uid: int, gid: int) -> None:
    """With no capability, even as root."""
    capability = 0
    while not prctl(DROP_FROM_BOUNDS, capability):
        capability += 1
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    checked(libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)), "capabilities")
    prctl(SET_DUMPABLE, 0)  # keeps debuggers away from the wire


def _holds(pid: str, folder: str) -> bool:
    for link in ("cwd", *(f"fd/{number}" for number in os.listdir(f"/proc/{pid}/fd"))):
        with contextlib.suppress(OSError):
            if (os.readlink(f"/proc/{pid}/{link}") + "/").startswith(folder):
                return True
    with open(f"/proc/{pid}/maps", "rb") as maps:
        return os.fsencode(f" {folder}") in maps.read()


def main(arguments: list[str]) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # pid 1 gets only the signals that it handles
    resource.setrlimit(resource.RLIMIT_NOFILE, _DESCRIPTORS)
    os.umask(0o022)
    while not select.select([], [0], [], 0.01)[1]:  # until then, the port reads as ended
        pass
    GuestRelay(os.dup(0), os.dup(0)).serve()
    return 0
