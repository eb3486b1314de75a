"""Notices the agent's writes with inotify. Where that cannot see them all, the caller polls."""

import contextlib
import ctypes
import errno
import os
import struct

from ..linux import libc

_ATTRIBUTES, _CREATE, _OVERFLOW, _IS_FOLDER = 0x4, 0x100, 0x4000, 0x40000000
_GONE = 0x40 | 0x80 | 0x200  # moved from, moved to (over another), deleted
_EVENTS = 0x2 | _ATTRIBUTES | _CREATE | _GONE | 0x01000000 | 0x02000000  # on folders only, through no link


class Watcher:
    def __init__(self) -> None:
        start = getattr(libc, "inotify_init1", None)
        if "CONTAINMENT_POLL" in os.environ:
            start = None  # the backend knows that this kernel never hears of the agent's writes
        self.descriptor: int = start(os.O_NONBLOCK | os.O_CLOEXEC) if start else -1
        self.is_complete = self.descriptor >= 0
        self._folders: dict[int, str] = {}
        self._touched: set[str] | None = None

    def add(self, folder: str) -> None:
        if self.is_complete:
            watch = libc.inotify_add_watch(self.descriptor, os.fsencode(folder), _EVENTS)
            self._folders[watch] = folder
            self.is_complete = watch >= 0 or ctypes.get_errno() in (errno.ENOENT, errno.ENOTDIR, errno.EACCES)

    def drain(self) -> bool:
        """Read the waiting events. Returns whether any since `take_touched` could change a checkpoint."""
        with contextlib.suppress(OSError):  # nothing to read
            events, offset = os.read(self.descriptor, 8 << 20), 0
            while offset < len(events) and self._touched is not None:
                watch, mask, _, length = struct.unpack_from("iIII", events, offset)
                name = events[offset + 16 : offset + 16 + length].rstrip(b"\0")
                offset += 16 + length
                if mask & _OVERFLOW or (mask & _IS_FOLDER and mask & _GONE) or name == b".gitignore":
                    self._touched = None
                elif mask != _ATTRIBUTES | _IS_FOLDER:
                    self._touched.add(self._folders.get(watch, ""))
        return self._touched != set()

    def take_touched(self) -> set[str] | None:
        """Return and forget the folders in which something happened; None if that may be anywhere."""
        self.drain()
        touched, self._touched = self._touched, set()
        return touched if self.is_complete else None
