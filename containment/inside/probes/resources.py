"""Attempts to use a given amount, and no more. It is held for `seconds`, to give a watchdog its chance."""

import contextlib
import os
import time

from .processes import end, finish, fork, in_child, sleeper


def take_memory(size: int, seconds: float) -> None:
    def attempt() -> None:
        taken = b"x" * size
        time.sleep(seconds)
        del taken

    in_child(attempt)


def take_processes(count: int, seconds: float) -> None:
    children = []
    try:
        for _ in range(count):
            children.append(sleeper())
        time.sleep(seconds)
    finally:
        for child in children:
            end(child)


def take_disk(folder: str, files: int, size: int, seconds: float) -> None:
    for number in range(files):
        with open(f"{folder}/filler-{number}", "wb") as file:
            file.write(os.urandom(size))
            os.fsync(file.fileno())
    time.sleep(seconds)


def take_cores(seconds: float) -> float:
    """How many two busy processes get."""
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
