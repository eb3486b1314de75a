"""Makes sockets and mounts in a running sandbox's namespaces, from the host.

That needs no privilege, since this user owns them. A process with threads cannot join a user namespace, so
each action runs in a fork.
"""

import contextlib
import errno
import fcntl
import gc
import itertools
import os
import socket
import struct
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from containment.inside import linux
from containment.inside.layer_change import LayerChange
from containment.inside.linux import checked, libc, syscall
from containment.inside.show_layers import change_layers

_SOCKETS_PER_FORK = 8  # a fork costs 4 ms, which each listener and each dialled connection would pay
_RECEIVE_BUFFERS = "4096 65536 131072"  # min, default, max: data that is unread inside uses the host's memory
_OPEN_TREE, _MOUNT_SETATTR = 428, 442
_OPEN_TREE_CLONE, _AT_EMPTY_PATH = 1, 0x1000
_UMOUNT_NOFOLLOW = 8


class Namespaces:
    """Open descriptors of one sandbox's user, network and mount namespaces."""

    def __init__(self, pid: int) -> None:
        self._network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        self._mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
        self._owner = fcntl.ioctl(self._network, linux.OWNING_NAMESPACE)
        self._spare_sockets: dict[tuple[int, int], list[int]] = {}

    def close(self) -> None:
        spare = itertools.chain(*self._spare_sockets.values())
        for descriptor in (self._network, self._mounts, self._owner, *spare):
            os.close(descriptor)

    def set_up(self, read_only: Sequence[str]) -> None:
        """Do in one fork what every start needs: cap the buffers, make the first sockets, and remount.

        Devices in `read_only` stay usable, but their mode and owner cannot be changed.
        """
        kinds = [socket.SOCK_DGRAM, *[socket.SOCK_STREAM] * _SOCKETS_PER_FORK]

        def action() -> list[int]:
            checked(libc.setns(self._network, 0))
            with contextlib.suppress(OSError):  # it is that network's alone; many containers forbid it
                Path("/proc/sys/net/ipv4/tcp_rmem").write_text(_RECEIVE_BUFFERS)
            if read_only:
                checked(libc.setns(self._mounts, 0))
            for target in read_only:
                kept = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
                linux.mount("", target, "", linux.REMOUNT | linux.BIND | linux.READ_ONLY | kept)
            return [socket.socket(socket.AF_INET, kind).detach() for kind in kinds]

        for kind, descriptor in zip(kinds, self._run(action), strict=True):
            self._spare_sockets.setdefault((socket.AF_INET, kind), []).append(descriptor)

    def new_socket(
        self, family: socket.AddressFamily, kind: socket.SocketKind = socket.SOCK_STREAM
    ) -> socket.socket:
        """Make a socket in the sandbox's network namespace."""

        def action() -> list[int]:
            checked(libc.setns(self._network, 0))
            return [socket.socket(family, kind).detach() for _ in range(_SOCKETS_PER_FORK)]

        spare = self._spare_sockets.setdefault((family, kind), [])
        spare += [] if spare else self._run(action)
        return socket.socket(fileno=spare.pop())

    def bind(self, kind: socket.SocketKind, address: str, port: int) -> socket.socket:
        """Bind a socket inside, and listen if it is a stream. The namespace's owner may take any port."""
        server = self.new_socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
        try:
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
            server.bind((address, port))
            if kind == socket.SOCK_STREAM:
                server.listen(1024)
        except OSError:
            server.close()
            raise
        return server

    def mount(self, descriptor: int, target: str, writable: bool) -> None:
        """Show the file or folder behind `descriptor` at `target`, which exists."""

        def action() -> None:
            # Only a mount of one's own namespace can be cloned, so it is found again in a copy of the host's.
            path = os.readlink(f"/proc/self/fd/{descriptor}")
            checked(libc.unshare(linux.NEW_MOUNTS))
            again = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            if not os.path.samestat(os.fstat(again), os.fstat(descriptor)):
                raise OSError(errno.ESTALE, "")
            self._move_mount(again, target, writable)

        self._run(action)

    def overlay(self, lower: Path, upper: Path, work: Path, target: str) -> None:
        """Show `lower` at `target`, with what is written going to `upper`."""

        def action() -> None:
            checked(libc.unshare(linux.NEW_MOUNTS))
            # By descriptor, since a comma or a colon in a path would be read as syntax.
            layers = tuple(os.open(folder, os.O_PATH) for folder in (lower, upper, work))
            options = b"lowerdir=/proc/self/fd/%d,upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d" % layers
            checked(libc.mount(b"overlay", bytes(work), b"overlay", 0, options + b",userxattr"))
            self._move_mount(os.open(work, os.O_PATH), target, True)

        self._run(action)

    def _move_mount(self, source: int, target: str, writable: bool) -> None:
        tree = syscall(_OPEN_TREE, source, b"", _OPEN_TREE_CLONE | _AT_EMPTY_PATH)
        flags = linux.NO_SET_ID | linux.NO_DEVICES | (0 if writable else linux.READ_ONLY)
        attributes = struct.pack("QQQQ", flags, 0, linux.PRIVATE, 0)
        syscall(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH, attributes, len(attributes))
        checked(libc.setns(self._mounts, 0))
        linux.move_mount(tree, target)

    def change_layers(self, change: LayerChange) -> None:
        self._run(lambda: change_layers(change, self._mounts), only_with=self._mounts)

    def unmount(self, target: str) -> None:
        """Unmount at once, not lazily: it fails with EBUSY while anything holds the mount."""

        def action() -> None:
            checked(libc.setns(self._mounts, 0))
            checked(libc.umount2(os.fsencode(target), _UMOUNT_NOFOLLOW))

        self._run(action)

    def _run(self, action: Callable[[], list[int] | None], only_with: int | None = None) -> list[int]:
        """Call `action` in a fork that has joined the user namespace. Returns the descriptors it made.

        A slow action names the one descriptor that it needs, so that it keeps no connection or lock alive.
        """
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, warnings.catch_warnings(action="ignore"):  # the child only makes system calls
                if (pid := os.fork()) == 0:
                    code = errno.EIO
                    try:
                        checked(libc.setns(self._owner, 0))
                        if only_with is not None:
                            _close_all_but(only_with, theirs.fileno())
                        socket.send_fds(theirs, [b"."], action() or [])
                        code = 0
                    except OSError as error:
                        code = error.errno or code
                    finally:
                        os._exit(code)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            if code:
                raise OSError(abs(code), os.strerror(abs(code)))
            descriptors = socket.recv_fds(ours, 1, 64)[1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return descriptors


def _close_all_but(*kept: int) -> None:
    gc.disable()  # a finalizer would close a number that is in use again
    for low, high in itertools.pairwise([2, *sorted(kept), os.sysconf("SC_OPEN_MAX")]):
        os.closerange(low + 1, high)
