"""Attempts to gain privilege, or to reach parts of the kernel. Each acts on its own process only."""

import ctypes
import errno
import fcntl
import os
import socket
import termios

from ..linux import CAPABILITY_HEADER, GET_NO_NEW_PRIVS, checked, libc, prctl, syscall
from .processes import end, in_child, sleeper

_NEW_USER_NAMESPACE = 0x10000000
_PTRACE_SEIZE = 0x4206
_NUMBERS = {  # on x86-64, and on the newer architectures
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
}
_ARCHITECTURES = {"x86_64": 0, "aarch64": 1, "riscv64": 1, "loongarch64": 1}
_ARGUMENT_ERRORS = (errno.EINVAL, errno.EFAULT, errno.E2BIG)  # about the arguments, so the call was let in


def new_user_namespace() -> None:
    in_child(lambda: checked(libc.unshare(_NEW_USER_NAMESPACE)))


def use_capabilities(in_namespace: bool) -> None:
    """Succeeds if the process has any. With `in_namespace`, an ordinary user gets some first."""

    def look() -> None:
        if in_namespace and os.getuid():
            checked(libc.unshare(_NEW_USER_NAMESPACE))
        sets = ctypes.create_string_buffer(24)
        checked(libc.capget(CAPABILITY_HEADER, sets))
        if not any(sets.raw):
            raise OSError(errno.EPERM, "")

    in_child(look)


def may_gain_privileges() -> None:
    if checked(prctl(GET_NO_NEW_PRIVS)):
        raise OSError("no_new_privs is set")


def call(name: str) -> None:
    """Make a system call with invalid arguments, so that it does nothing if it is let through."""
    if (architecture := _ARCHITECTURES.get(os.uname().machine)) is None:
        raise OSError("its number on this architecture is not known")
    arguments = {"keyctl": (0, -100, 0), "bpf": (-1, 0, 0), "userfaultfd": (-1,)}.get(name, (0, 0, 0, 0, 0))

    def attempt() -> None:
        try:
            syscall(_NUMBERS[name][architecture], *arguments)
        except OSError as error:
            if error.errno not in _ARGUMENT_ERRORS:
                raise

    in_child(attempt)


def open_vsock() -> None:
    socket.socket(socket.AF_VSOCK).close()


def debug() -> None:
    child = sleeper()
    try:
        checked(libc.ptrace(_PTRACE_SEIZE, child, None, None))
    finally:
        end(child)


def type_into_terminal(high_bits: int) -> None:
    """TIOCSTI, on a new terminal. The kernel ignores the request's high bits, and a filter may not."""

    def attempt() -> None:
        os.setsid()
        _, terminal = os.openpty()
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        checked(libc.ioctl(terminal, ctypes.c_ulong(termios.TIOCSTI | high_bits << 32), b"x"))

    in_child(attempt)
