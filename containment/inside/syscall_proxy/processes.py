"""Lets system calls that take a pid reach only the sandbox's processes, and opens new terminals."""

import contextlib
import errno
import functools
import os
import signal
import time
from collections.abc import Iterator

from .. import procfs
from . import filters
from .calls import Caller, Disposition, Handler, failure

_EVERY_KIND_OF_CHILD = 0x40000000


def _group_of(process: int) -> int:
    return found.group if (found := procfs.stat(process)) else 0


def _is_inside(process: int) -> bool:
    while process := procfs.parent_of(process):
        if process == os.getpid():
            return True
    return False


def pids_inside() -> Iterator[int]:
    """The sandbox's processes, highest pid first: roughly the newest."""
    return filter(_is_inside, sorted(procfs.pids(), reverse=True))


def kill_descendants() -> None:
    """Kill them all. Reap only once no new one appears, so that a fork bomb runs out of pids."""
    with contextlib.suppress(OSError):  # no child is left; or this is init, and the proxy has died
        while True:
            seen: set[int] = set()
            while new := set(procfs.pids()) - seen:
                seen |= new
                if not (inside := list(filter(_is_inside, sorted(new, reverse=True)))):
                    break
                for process in inside:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(process, signal.SIGKILL)
            while os.waitpid(-1, os.WNOHANG | _EVERY_KIND_OF_CHILD)[0]:
                pass
            time.sleep(0.001)


class ProcessCalls:
    def __init__(self, init: int) -> None:
        self._init = init

    def handlers(self) -> dict[str, Handler]:
        places = dict.fromkeys((*filters.SIGNAL_CALLS, *filters.TUNING_CALLS), 0)
        places |= {"setpriority": 1, "ioprio_set": 1, "fcntl": 2}
        handlers: dict[str, Handler] = {
            name: functools.partial(self._only_inside, index) for name, index in places.items()
        }
        return handlers | {"kill": self._kill, "ioctl": self._open_terminal}

    def _only_inside(self, index: int, caller: Caller) -> Disposition:
        if (process := caller.integer(index)) and not _is_inside(process):
            raise failure(errno.EPERM if process < 0 or procfs.parent_of(process) else errno.ESRCH)
        if process == self._init != caller.thread:
            raise failure(errno.EPERM)
        return Disposition.CONTINUE

    def _kill(self, caller: Caller) -> Disposition:
        """Allow a process or group inside. If one member of a group is inside all are, except in ours."""
        if (target := caller.integer(0)) > 0:
            return self._only_inside(0, caller)
        group = -target or _group_of(caller.thread)
        if group in (1, os.getpgrp()):
            raise failure(errno.EPERM)
        if not _is_inside(group) and all(_group_of(process) != group for process in pids_inside()):
            raise failure(errno.ESRCH)
        return Disposition.CONTINUE

    def _open_terminal(self, caller: Caller) -> int | Disposition:
        """Do TIOCGPTPEER for the caller, since no Landlock rule can name a terminal before it exists."""
        if caller.thread == self._init:
            return Disposition.CONTINUE
        index, flags = _terminal_index(caller), caller.integer(2)
        terminal = os.open(f"/dev/pts/{index}", os.O_NOCTTY | flags & (os.O_ACCMODE | os.O_NONBLOCK))
        try:
            if _terminal_index(caller) != index:  # it let go, and the number may be someone else's by now
                raise failure(errno.EIO)
            return caller.install_descriptor(terminal, flags)
        finally:
            os.close(terminal)


def _terminal_index(caller: Caller) -> int:
    with open(f"/proc/{caller.thread}/fdinfo/{caller.integer(0)}", "rb") as file:
        for line in file:
            if line.startswith(b"tty-index:"):
                return int(line.split()[1])
    raise failure(errno.ENOTTY)
