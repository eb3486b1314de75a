"""Linux system calls that Python lacks. conda's and uv's builds also lack `memfd_create` and `pidfd_*`."""

import ctypes
import os
import struct

SET_DUMPABLE, SET_NAME, SET_SECCOMP, DROP_FROM_BOUNDS = 4, 15, 22, 24
SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS, GET_NO_NEW_PRIVS, SET_PTRACER = 36, 38, 39, 0x59616D61
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_CLOSE_ON_EXEC, _SECCOMP_MODE_FILTER = 1, 2
READ_ONLY, NO_SET_ID, NO_DEVICES, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 2, 4, 32, 4096, 16384, 1 << 18
NEW_MOUNTS, OWNING_NAMESPACE = 0x20000, 0xB701  # for `unshare`, and for `ioctl` on a namespace
_OPEN_TREE, _MOVE_MOUNT = 428, 429
_CLONE, _WITH_SUBMOUNTS, _CURRENT_FOLDER, _FROM_DESCRIPTOR = 1, 0x8000, -100, 4
_NOBODY = 65534
CAPABILITY_HEADER = struct.pack("Ii", 0x20080522, 0)  # version 3, this process

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, about: str | None = None) -> int:
    """Return the result of a C call, or raise its errno as an OSError."""
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), about)
    return result


def _c_argument(value: int | bytes | None) -> object:
    """ctypes would pass an int as 32 bits."""
    return ctypes.c_long(value) if isinstance(value, int) else value


def syscall(*arguments: int | bytes | None) -> int:
    return checked(libc.syscall(*map(_c_argument, arguments)))


def prctl(option: int, *arguments: int | bytes) -> int:
    """Returns -1 on failure. The kernel wants the arguments that are left out to be zero."""
    return int(libc.prctl(option, *map(_c_argument, (*arguments, 0, 0, 0, 0)[:4])))


def filter_header(program: bytes) -> bytes:
    """The kernel's `sock_fprog` for a BPF program. It points into `program`, which must outlive its use."""
    return struct.pack("HP", len(program) // 8, ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value)


def load_filter(program: bytes) -> None:
    checked(prctl(SET_NO_NEW_PRIVS, 1))
    checked(prctl(SET_SECCOMP, _SECCOMP_MODE_FILTER, filter_header(program)))


def drop_capabilities() -> None:
    checked(libc.capset(CAPABILITY_HEADER, bytes(24)), "capabilities")


def shield_root() -> None:
    """Stay root, where not even an agent that is root can signal or debug this process."""
    os.setresuid(_NOBODY, 0, _NOBODY)
    prctl(SET_DUMPABLE, 0)


def mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    words = map(os.fsencode, (source, target, kind))
    checked(libc.mount(*words, ctypes.c_ulong(flags), os.fsencode(options)), target)


def clone_mount(path: str, *, recursive: bool = False) -> int:
    """A bind mount that is attached nowhere yet, so that it can be taken to another namespace."""
    return syscall(_OPEN_TREE, _CURRENT_FOLDER, os.fsencode(path), _CLONE | _WITH_SUBMOUNTS * recursive)


def move_mount(clone: int, target: str) -> None:
    syscall(_MOVE_MOUNT, clone, b"", _CURRENT_FOLDER, os.fsencode(target), _FROM_DESCRIPTOR)


def memfd_create(name: str) -> int:
    return checked(libc.memfd_create(name.encode(), _CLOSE_ON_EXEC))


def pidfd_open(pid: int) -> int:
    return syscall(_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(process: int, number: int) -> None:
    syscall(_PIDFD_SEND_SIGNAL, process, number, None, 0)
