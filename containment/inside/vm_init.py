"""The first process of a microVM: the relay, on the serial port that is its stdin.

It starts as the guest's root, in the share "fixed". `SetUpGuest` builds the sandbox and drops all privilege.
Only `guest_mounter` keeps it, where packages may be granted.
"""

import contextlib
import errno
import fcntl
import os
import resource
import select
import signal
import socket
import stat
import struct
import time

from . import procfs
from .channel import Channel
from .guest_mounter import start_mounter
from .init_messages import InitReply
from .linux import (
    BIND,
    DROP_FROM_BOUNDS,
    NO_SET_ID,
    READ_ONLY,
    REMOUNT,
    SET_DUMPABLE,
    drop_capabilities,
    mount,
    pidfd_open,
    prctl,
)
from .messages import Message
from .relay import RelayInit
from .relay_messages import ChangeLayers, GuestLayout, RelayAction, ReleaseFolder, SetUpGuest

STAGE = "/.stage"  # a folder of the share, to mount on
_ROOT = f"{STAGE}/root"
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
    """The relay, with the requests that only a microVM's guest takes."""

    _mounter: Channel | None = None

    def received(self, message: Message) -> None:
        if not isinstance(message, ChangeLayers):
            super().received(message)
        elif self._mounter:  # it replies later
            self._mounter.send(message)
        else:
            self._mux.send(InitReply(message.id, errno.ENOTSUP))

    def _on_mounter(self) -> None:
        assert self._mounter
        if reply := self._mounter.receive():
            self._mux.send(reply)
        else:  # it was killed for memory
            self._loop.remove_reader(self._mounter.stream.fileno())
            self._mounter = None

    def _handle(self, message: Message) -> InitReply | None:
        match message:
            case SetUpGuest():
                _set_up(message.layout)
                if message.layout.takes_layers:
                    self._mounter = start_mounter()
                    self._loop.add_reader(self._mounter.stream.fileno(), self._on_mounter)
                _drop_privileges(message.layout.uid, message.layout.gid)
            case ReleaseFolder():
                _kill_holders(message.folder + "/")
            case RelayAction(name="sync"):
                os.sync()
        return super()._handle(message)


def _set_up(layout: GuestLayout) -> None:
    time.clock_settime(time.CLOCK_REALTIME, layout.time)
    try:
        _mount("tmpfs", STAGE)
        _build_root(layout)
        _enter_cgroup(layout.memory, layout.pids)
        for name, value in _SETTINGS.items():
            _write(f"{_ROOT}/proc/sys/{name}", value)
        for folder in ("/proc", "/sys/fs/cgroup", "/dev", "/"):
            _mount("", _ROOT + folder, REMOUNT | BIND | READ_ONLY | NO_SET_ID)
    except OSError as error:  # the reply holds only the errno, so the path goes to the console
        os.write(2, f"{error}\n".encode())
        raise
    socket.sethostname(layout.hostname)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.chroot(_ROOT)
    os.chdir("/")


def _mount(kind: str, target: str, flags: int = NO_SET_ID, options: str = "", source: str = "none") -> None:
    if kind:
        os.makedirs(target, exist_ok=True)
    mount(source, target, kind, flags, options)


def _write(path: str, value: object) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(str(value).encode())


def _build_root(layout: GuestLayout) -> None:
    _mount("tmpfs", _ROOT, options="mode=755")
    _mount("proc", f"{_ROOT}/proc")
    _mount("sysfs", f"{_ROOT}/sys", READ_ONLY)
    _mount("tmpfs", f"{_ROOT}/dev", options="mode=755")
    _mount("devpts", f"{_ROOT}/dev/pts", options="ptmxmode=666,mode=620")
    if "/opt" not in layout.links:  # packages may need it
        os.mkdir(f"{_ROOT}/opt")
    for name, numbers in _DEVICES.items():
        os.mknod(f"{_ROOT}/dev/{name}", stat.S_IFCHR, os.makedev(*numbers))
        os.chmod(f"{_ROOT}/dev/{name}", 0o666)
    for folder in ("/tmp", "/dev/shm"):
        _mount("tmpfs", _ROOT + folder, options=f"size={layout.memory // 2}")
    for path, text in (_LINKS | dict(layout.links)).items():
        os.makedirs(os.path.dirname(_ROOT + path), exist_ok=True)
        os.symlink(text, _ROOT + path)
    for share in {share for share, _ in layout.binds} - {"fixed"}:
        _mount("9p", f"{STAGE}/{share}", options="trans=virtio,msize=512000,cache=mmap", source=share)
    for share, path in layout.binds:
        source = {"fixed": path, "live": f"{STAGE}/live{path}", "grants": f"{STAGE}/grants"}[share]
        _bind(source, _ROOT + path)


def _bind(source: str, target: str) -> None:
    if not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.isdir(source):
            os.mkdir(target)
        else:
            os.mknod(target)
    _mount("", target, BIND, source=source)


def _enter_cgroup(memory: int, pids: int | None) -> None:
    """The cgroup is mounted inside, read-only, for programs that size themselves by it."""
    _mount("cgroup2", groups := f"{STAGE}/groups")
    _write(f"{groups}/cgroup.subtree_control", "+memory +pids")
    os.mkdir(group := f"{groups}/sandbox")
    for name, value in (("cgroup.procs", 1), ("memory.max", memory), ("pids.max", pids or "max")):
        _write(f"{group}/{name}", value)
    _bind(group, f"{_ROOT}/sys/fs/cgroup")


def _drop_privileges(uid: int, gid: int) -> None:
    """Become this user, with no capability even if that is root."""
    capability = 0
    while not prctl(DROP_FROM_BOUNDS, capability):
        capability += 1
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    drop_capabilities()
    prctl(SET_DUMPABLE, 0)  # keeps debuggers away from the wire


def _kill_holders(folder: str) -> None:
    for pid in procfs.pids():
        paths = (procfs.read_link(f"/proc/{pid}/cwd"), *procfs.links_in(f"/proc/{pid}/fd"))
        is_open = any(f"{path}/".startswith(folder) for path in paths)
        if is_open or f" {folder}" in procfs.read(f"/proc/{pid}/maps"):
            with contextlib.suppress(OSError), open(pidfd_open(pid), "rb", buffering=0) as process:
                os.kill(pid, signal.SIGKILL)
                select.select([process], [], [], 1)


def main(arguments: list[str]) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # pid 1 gets only the signals that it handles
    resource.setrlimit(resource.RLIMIT_NOFILE, _DESCRIPTORS)
    os.umask(0o022)
    while not select.select([], [0], [], 0.01)[1]:  # until then, the port reads as ended
        pass
    GuestRelay(os.dup(0), os.dup(0)).serve()
    return 0
