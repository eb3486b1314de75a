"""System calls that Python lacks. conda's and uv's builds also lack `memfd_create` and the `pidfd` calls."""

import ctypes
import os

SET_DUMPABLE, SET_NAME, SET_SECCOMP, DROP_FROM_BOUNDS = 4, 15, 22, 24
SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS, GET_NO_NEW_PRIVS, SET_PTRACER = 36, 38, 39, 0x59616D61
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_CLOSE_ON_EXEC = 1

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, about: str | None = None) -> int:
    """The result of a C call, or its error."""
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), about)
    return result


def syscall(*arguments: int | bytes | None) -> int:
    return checked(
        libc.syscall(*(ctypes.c_long(word) if isinstance(word, int) else word for word in arguments))
    )


def prctl(option: int, *arguments: int | bytes) -> int:
    """Returns -1 on failure. The kernel wants the arguments that are left out to be zero."""
    words = (*arguments, 0, 0, 0, 0)[:4]
    result: int = libc.prctl(
        option, *(ctypes.c_ulong(word) if isinstance(word, int) else word for word in words)
    )
    return result


def memfd_create(name: str) -> int:
    return checked(libc.memfd_create(name.encode(), _CLOSE_ON_EXEC))


def pidfd_open(pid: int) -> int:
    return syscall(_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(process: int, number: int) -> None:
    syscall(_PIDFD_SEND_SIGNAL, process, number, None, 0)
