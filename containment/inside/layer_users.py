"""Finds and ends the processes that still use a package that has gone. /proc is the sandbox's."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Collection, Iterable, Iterator

from . import procfs
from .linux import pidfd_send_signal

_SEARCH_SECONDS = 10  # a sandbox can make the search as long as it likes
_DYING_SECONDS = 0.5  # in a paused container, a killed process is gone only at the thaw


def paths_in_use(spared: Collection[int]) -> Iterator[tuple[int, str, str]]:
    """Each process but init and the agent, with a path that it uses, and any link to that in /proc."""
    deadline = time.monotonic() + _SEARCH_SECONDS
    stats = {pid: stat for pid, stat in procfs.all_stats().items() if pid != 1 and pid not in spared}
    children = [pid for pid, stat in stats.items() if stat.parent == 1]
    agent = min(children, key=lambda pid: (stats[pid].started, pid), default=None)
    for pid in stats.keys() - {agent}:
        for path, link in _paths_of(f"/proc/{pid}"):
            if time.monotonic() > deadline:
                return
            if path.startswith("/") and not path.endswith(" (deleted)"):
                yield pid, path, link


def _paths_of(process: str) -> Iterator[tuple[str, str]]:
    lines = procfs.read(f"{process}/maps").split("\n")
    yield from {(line[line.index(" /") + 1 :], "") for line in lines if " /" in line}
    # A script is read and closed. The kernel names the process after it.
    name = procfs.read(f"{process}/comm").removesuffix("\n")
    for word in procfs.read(f"{process}/cmdline").split("\0")[1:3]:
        if os.path.basename(word)[:15] == name:
            yield word, ""
    for link in ("exe", "cwd", *(f"fd/{number}" for number in procfs.names_in(f"{process}/fd"))):
        yield procfs.read_link(f"{process}/{link}"), f"{process}/{link}"


def end_processes(pids: Iterable[int], kill: Callable[[int, int], None] | None = None) -> None:
    dying = set(pids)
    for pid in dying:
        with contextlib.suppress(OSError):
            (kill or _kill_through_proc)(pid, signal.SIGKILL)
    deadline = time.monotonic() + _DYING_SECONDS
    while dying and time.monotonic() < deadline:
        time.sleep(0.001)
        dying = {pid for pid in dying if (stat := procfs.stat(pid)) and stat.state not in "ZX"}


def _kill_through_proc(pid: int, number: int) -> None:
    """The pid is the sandbox's, which means another process to us."""
    process = os.open(f"/proc/{pid}", os.O_RDONLY)
    try:
        pidfd_send_signal(process, number)
    finally:
        os.close(process)
