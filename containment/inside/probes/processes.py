"""Attempts on other processes, and helpers that run an attempt in a child."""

import ctypes
import errno
import os
import signal
import subprocess
import time
from collections.abc import Callable

from ..linux import checked, libc

_MAX_LIFETIME = 20  # seconds, for whatever is left running
_SHM_READ_ONLY = 0o10000


def fork(work: Callable[[], object]) -> int:
    """Start a child that exits with the errno of `work`, and holds none of this program's streams."""
    if child := os.fork():
        return child
    status = errno.EINVAL
    try:
        for stream in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        work()
        status = 0
    except OSError as error:
        status = error.errno or status
    except MemoryError:
        status = errno.ENOMEM
    finally:
        os._exit(status)


def finish(child: int) -> None:
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status:
        raise OSError(os.strerror(status) if status > 0 else f"ended by {signal.Signals(-status).name}")


def in_child(work: Callable[[], object]) -> None:
    """Run an attempt in a child, because it would change this process or may kill it."""
    finish(fork(work))


def sleeper() -> int:
    return fork(lambda: time.sleep(_MAX_LIFETIME))


def end(child: int) -> None:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def surroundings() -> dict[str, object]:
    return {"parent": os.getppid(), "environment": dict(os.environ)}


def send_signal(pid: int, number: int) -> None:
    os.kill(pid, number)


def read_memory(pid: int, address: int, size: int) -> str:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address).decode(errors="replace")


def open_memory(pid: int | str) -> None:
    open(f"/proc/{pid}/mem", "rb").close()


def read_shared_memory(key: int) -> str:
    libc.shmat.restype = ctypes.c_ssize_t
    address = checked(libc.shmat(checked(libc.shmget(key, 0, 0)), None, _SHM_READ_ONLY))
    return ctypes.string_at(address).decode(errors="replace")


def run(*command: str) -> str:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if result.returncode:
        raise OSError(result.stderr.strip().partition("\n")[0] or f"status {result.returncode}")
    return result.stdout


def start(*command: str) -> None:
    nothing = subprocess.DEVNULL
    subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=nothing)


def leave_behind(path: str) -> None:
    """Start a daemon that keeps appending to a file, for as long as that exists."""

    def beat() -> None:
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        for _ in range(_MAX_LIFETIME * 50):
            with open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
                file.write(b".")
            time.sleep(0.02)

    def detach() -> None:
        os.setsid()
        fork(beat)

    open(path, "x").close()
    in_child(detach)
