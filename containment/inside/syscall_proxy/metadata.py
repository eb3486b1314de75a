"""Changes modes, owners and times for the sandbox, in writable folders only. Landlock does not guard them."""

import contextlib
import errno
import functools
import os
import struct
from collections.abc import Callable, Iterator, Sequence

from ..linux import checked, libc
from .calls import AT_FDCWD, Caller, Handler, failure

_NO_FOLLOW, _EMPTY_PATH = 0x100, 0x1000

Change = Callable[[Caller, int, str], None]  # takes the index of the value's argument, and the file


@contextlib.contextmanager
def within(folders: Sequence[str], pinned: int, error: int) -> Iterator[str]:
    """Yield a path to the open file, or raise `error` if it is outside the folders. Closes the descriptor."""
    try:
        path = f"/proc/self/fd/{pinned}"
        if not f"{os.readlink(path)}/".startswith(tuple(f"{folder}/" for folder in folders)):
            raise failure(error)
        yield path
    finally:
        os.close(pinned)


class MetadataCalls:
    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders

    def handlers(self) -> dict[str, Handler]:
        def call(change: Change, shape: str, follow: bool = True) -> Handler:
            return functools.partial(self._change, change, shape, follow)

        # A letter for each argument: descriptor, path, value, flags.
        return {
            "chmod": call(_mode, "pv"),
            "fchmod": call(_mode, "dv"),
            "fchmodat": call(_mode, "dpv"),
            "fchmodat2": call(_mode, "dpvf"),
            "chown": call(_owner, "pv"),
            "lchown": call(_owner, "pv", follow=False),
            "fchown": call(_owner, "dv"),
            "fchownat": call(_owner, "dpvvf"),
            "utime": call(functools.partial(self._times, 0), "pv"),
            "utimes": call(functools.partial(self._times, 1000), "pv"),
            "futimesat": call(functools.partial(self._times, 1000), "dpv"),
            "utimensat": call(functools.partial(self._times, 1), "dpvf"),
        }

    def _change(self, change: Change, shape: str, follow: bool, caller: Caller) -> None:
        folder = caller.integer(0) if "d" in shape else AT_FDCWD
        flags = caller.integer(shape.index("f")) if "f" in shape else 0
        path = b""
        if "p" in shape and caller.arguments[shape.index("p")]:
            if not (path := caller.path(shape.index("p"))) and not flags & _EMPTY_PATH:
                raise failure(errno.ENOENT)
        elif folder == AT_FDCWD:
            raise failure(errno.EFAULT)
        pinned = caller.pin(folder, path, follow=follow and not flags & _NO_FOLLOW)
        with within(self._folders, pinned, errno.EPERM) as file:
            change(caller, shape.index("v"), file)

    def _times(self, nanoseconds: int, caller: Caller, index: int, file: str) -> None:
        """Set a file's times. `nanoseconds` is the unit of this call's fractions, or 0 if it has none."""
        times = None
        if caller.arguments[index] and nanoseconds:
            read, read_part, written, written_part = struct.unpack("4q", caller.read(index, 32))
            times = struct.pack("4q", read, read_part * nanoseconds, written, written_part * nanoseconds)
        elif caller.arguments[index]:
            times = struct.pack("q8xq8x", *struct.unpack("2q", caller.read(index, 16)))
        checked(libc.utimensat(AT_FDCWD, file.encode(), times, 0))


def _mode(caller: Caller, index: int, file: str) -> None:
    os.chmod(file, caller.arguments[index] & 0o7777)


def _owner(caller: Caller, index: int, file: str) -> None:
    os.chown(file, caller.integer(index), caller.integer(index + 1))
