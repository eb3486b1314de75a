"""Calls that name a process, which has to be one of the sandbox's; and the far ends of new terminals."""

import contextlib
import errno
import functools
import os
import signal
import time
from collections.abc import Iterator

from . import filters
from .calls import Caller, Disposition, failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .calls import Handler

_PARENT, _GROUP = 1, 2
_EVERY_KIND_OF_CHILD = 0x40000000


def _fact(process: int, index: int) -> int:
    try:
        with open(f"/proc/{process}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[index])
    except (OSError, IndexError):
        return 0


def _is_inside(process: int) -> bool:
    while process := _fact(process, _PARENT):
        if process == os.getpid():
            return True
    return False


def _everyone() -> set[int]:
    return set(map(int, filter(str.isdigit, os.listdir("/proc"))))


def pids_inside() -> Iterator[int]:
    """The newest first, as far as numbers tell."""
    return filter(_is_inside, sorted(_everyone(), reverse=True))


def kill_descendants() -> None:
    """The dead are reaped only once no new process appears, so that one that keeps forking runs out."""
    with contextlib.suppress(OSError):  # no child is left; or this is init, and its signals need the proxy
        while True:
            seen: set[int] = set()
            while new := _everyone() - seen:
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

    def handlers(self) -> "dict[str, Handler]":
        places = dict.fromkeys((*filters.SIGNAL_CALLS, *filters.TUNING_CALLS), 0)
        places |= {"setpriority": 1, "ioprio_set": 1, "fcntl": 2}
        handlers: dict[str, Handler] = {
            name: functools.partial(self._only_inside, index) for name, index in places.items()
        }
        return handlers | {"kill": self._kill, "ioctl": self._open_terminal}

    def _only_inside(self, index: int, caller: Caller) -> Disposition:
        if (process := caller.integer(index)) and not _is_inside(process):
            raise failure(errno.EPERM if process < 0 or _fact(process, _PARENT) else errno.ESRCH)
        if process == self._init != caller.thread:
            raise failure(errno.EPERM)
        return Disposition.CONTINUE

    def _kill(self, caller: Caller) -> Disposition:
        """A group with one member inside has no outsider, unless it is the proxy's own."""
        if (target := caller.integer(0)) > 0:
            return self._only_inside(0, caller)
        group = -target or _fact(caller.thread, _GROUP)
        if group in (1, os.getpgrp()):
            raise failure(errno.EPERM)
        if not _is_inside(group) and all(_fact(process, _GROUP) != group for process in pids_inside()):
            raise failure(errno.ESRCH)
        return Disposition.CONTINUE

    def _open_terminal(self, caller: Caller) -> int | Disposition:
        """TIOCGPTPEER. No rule can name a terminal that does not exist yet."""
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
