"""Attempts to use a given amount, and no more. It is held for `seconds`, to give a watchdog its chance."""

import contextlib
import errno
import os
import threading
import time

from .processes import finish, fork, in_child


def take_memory(size: int, seconds: float) -> None:
    def attempt() -> None:
        taken = b"x" * size
        time.sleep(seconds)
        del taken

    in_child(attempt)


def take_threads(count: int, seconds: float) -> None:
    """Threads count against the process limit, and take too little memory to meet that limit first."""

    def attempt() -> None:
        never = threading.Event()
        threading.stack_size(1 << 18)
        try:
            for _ in range(count):
                threading.Thread(target=never.wait, daemon=True).start()
        except RuntimeError:
            raise OSError(errno.EAGAIN, "") from None
        time.sleep(seconds)

    in_child(attempt)


def take_disk(folder: str, files: int, size: int, seconds: float) -> None:
    for number in range(files):
        with open(f"{folder}/filler-{number}", "wb") as file:
            file.write(os.urandom(size))
            os.fsync(file.fileno())
    time.sleep(seconds)


def take_cores(seconds: float) -> float:
    """Return how many cores two busy processes get."""
    began, before = time.monotonic(), os.times()

    def spin() -> None:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, range(1024))
        while time.monotonic() - began < seconds:
            pass

    for child in [fork(spin), fork(spin)]:
        finish(child)
    spent = sum(os.times()[2:4]) - sum(before[2:4])
    return spent / (time.monotonic() - began)
