"""Proves that a container runs, and prints the features that its kernel lacks, as older gVisor does."""

import ctypes
import os
import resource

_AT_FDCWD, _AT_NO_AUTOMOUNT = -100, 0x800


def _can_stat_as_gnu_does() -> bool:
    statx = getattr(ctypes.CDLL(None), "statx", None)
    return not statx or statx(_AT_FDCWD, b"/", _AT_NO_AUTOMOUNT, 0, ctypes.create_string_buffer(256)) == 0


def _has_dev_tty() -> bool:
    pid, _ = os.forkpty()
    if pid == 0:
        try:
            os.open("/dev/tty", os.O_RDWR)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def _limits_processes() -> bool:
    resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
    try:
        if os.fork() == 0:
            os._exit(0)
    except OSError:
        return True
    return False


def main(arguments: list[str]) -> int:
    checks = {"stat": _can_stat_as_gnu_does, "tty": _has_dev_tty, "nproc": _limits_processes}
    print("ran", *(name for name, check in checks.items() if not check()))
    return 0
