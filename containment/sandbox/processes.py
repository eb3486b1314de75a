"""Finds, stops and kills the processes of a sandbox, through the host's /proc."""

import contextlib
import os
import re
import shlex
import signal
import time
from collections.abc import Iterable

from containment.inside import procfs
from containment.policy.plan import REQUEST_PORT

_NAMING_BUDGET = 0.03  # seconds of CPU, on the thread that also keeps the deadlines
_NOT_RUNNING = frozenset("TtZXD")  # stopped, dead, or in the kernel and about to stop
_SHELL_WRAPPER = re.compile(r"[^\0]*sh\0-c\0(?:-l\0)?source .*? && eval ", re.DOTALL)  # as Claude Code's
_MAX_WRAPPER = 8192


def process_tree(root: int) -> list[int]:
    """`root` and its descendants, parents first."""
    if not os.path.exists("/proc/thread-self/children"):
        return [root, *procfs.descendants(root)]
    found = [root]
    for pid in found:
        for thread in procfs.names_in(f"/proc/{pid}/task"):
            found += map(int, procfs.read(f"/proc/{pid}/task/{thread}/children").split())
    return found


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def kill_and_wait(pids: Iterable[int], timeout: float = 5) -> None:
    """Kill them, and wait until they have closed their files."""
    deadline = time.monotonic() + timeout
    dying = list(pids)
    signal_all(dying, signal.SIGKILL)
    while dying and time.monotonic() < deadline:
        time.sleep(0.001)
        dying = [pid for pid in dying if not _is_dead(pid)]


def _state(pid: int) -> str:
    """Its state's letter; X, for dead, if it has gone."""
    return found.state if (found := procfs.stat(pid)) else "X"


def _is_dead(pid: int) -> bool:
    return _state(pid) in "ZX" and len(procfs.names_in(f"/proc/{pid}/task")) <= 1


def stop_all(root: int, timeout: float = 2) -> None:
    """Stop a tree, parents first so that no shell sees its job stop. Repeat until nothing runs."""
    deadline = time.monotonic() + timeout
    signal_all(process_tree(root), signal.SIGSTOP)
    while time.monotonic() < deadline:
        running = [pid for pid in process_tree(root) if _state(pid) not in _NOT_RUNNING]
        if not running:
            return
        signal_all(running, signal.SIGSTOP)
        time.sleep(0.001)


def continue_all(root: int) -> None:
    signal_all(reversed(process_tree(root)), signal.SIGCONT)


def command_behind(root: int, port: int) -> str | None:
    """The command line of the process that holds the TCP socket with this local port."""
    table = procfs.read(f"/proc/{root}/net/tcp") + procfs.read(f"/proc/{root}/net/tcp6")
    rows = map(str.split, table.splitlines())
    sockets = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}")}
    deadline = time.thread_time() + _NAMING_BUDGET
    for pid in reversed(process_tree(root)):
        for link in procfs.links_in(f"/proc/{pid}/fd"):
            if time.thread_time() > deadline:
                return None
            if link in sockets:
                command = _command_line(pid)
                if f" request {REQUEST_PORT}" in command:  # name who ran `containment request`
                    return _command_line(procfs.parent_of(pid)) or None
                return command
    return None


def _command_line(pid: int) -> str:
    return short_command(procfs.read(f"/proc/{pid}/cmdline"))


def short_command(cmdline: str) -> str:
    """The start of a command line. Of a shell that sets itself up and then evaluates a command, that one."""
    if wrapper := _SHELL_WRAPPER.match(cmdline[:_MAX_WRAPPER]):
        with contextlib.suppress(ValueError):  # its quotation does not end within what was read
            words = shlex.shlex(cmdline[wrapper.end() : _MAX_WRAPPER], posix=True)
            words.whitespace_split = True
            cmdline = words.get_token() or cmdline
    return cmdline[:300].replace("\0", " ").strip()
