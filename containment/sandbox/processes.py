"""The processes of a sandbox, seen through the host's /proc."""

import contextlib
import os
import signal
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from containment.policy.plan import REQUEST_PORT

_NAMING_BUDGET = 0.03  # seconds of CPU, on the thread that also keeps the deadlines
_NOT_RUNNING = frozenset("TtZXD")  # stopped, dead, or in the kernel and about to stop


def read(path: str) -> str:
    """A file of /proc; empty if its process has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def stat_fields(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the third on: state, parent, …"""
    return read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def process_tree(root: int) -> list[int]:
    """`root` and its descendants, parents first."""
    found = [root]
    if Path("/proc/thread-self/children").exists():
        for pid in found:
            for thread in names_in(f"/proc/{pid}/task"):
                found += map(int, read(f"/proc/{pid}/task/{thread}/children").split())
        return found
    children: dict[int, list[int]] = {}
    for pid in (int(name) for name in names_in("/proc") if name.isdigit()):
        if fields := stat_fields(pid):
            children.setdefault(int(fields[1]), []).append(pid)
    for pid in found:
        found += children.get(pid, ())
    return found


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def kill_and_wait(pids: Iterable[int], timeout: float = 5) -> None:
    """Returns once they have let go of their files."""
    deadline = time.monotonic() + timeout
    dying = list(pids)
    signal_all(dying, signal.SIGKILL)
    while dying and time.monotonic() < deadline:
        time.sleep(0.001)
        dying = [pid for pid in dying if not _is_dead(pid)]


def _is_dead(pid: int) -> bool:
    return (stat_fields(pid) or "X")[0] in "ZX" and len(names_in(f"/proc/{pid}/task")) <= 1


def stop_all(root: int, timeout: float = 2) -> None:
    """Parents first, so that no shell sees its job stop; again until a pass finds nothing running."""
    deadline = time.monotonic() + timeout
    signal_all(process_tree(root), signal.SIGSTOP)
    while time.monotonic() < deadline:
        running = [pid for pid in process_tree(root) if (stat_fields(pid) or "X")[0] not in _NOT_RUNNING]
        if not running:
            return
        signal_all(running, signal.SIGSTOP)
        time.sleep(0.001)


def continue_all(root: int) -> None:
    signal_all(reversed(process_tree(root)), signal.SIGCONT)


def links_in(folder: str) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):
                yield os.readlink(entry.path)


def command_behind(root: int, port: int) -> str | None:
    """The command line of the process that holds the TCP socket with this local port."""
    rows = [
        line.split() for table in ("tcp", "tcp6") for line in read(f"/proc/{root}/net/{table}").splitlines()
    ]
    sockets = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}")}
    deadline = time.thread_time() + _NAMING_BUDGET
    for pid in reversed(process_tree(root)):
        for link in links_in(f"/proc/{pid}/fd"):
            if time.thread_time() > deadline:
                return None
            if link in sockets:
                command = _command_line(pid)
                if f" request {REQUEST_PORT}" in command:  # only the messenger
                    return _command_line(int((stat_fields(pid) or "00")[1])) or None
                return command
    return None


def _command_line(pid: int) -> str:
    return read(f"/proc/{pid}/cmdline")[:300].replace("\0", " ").strip()
