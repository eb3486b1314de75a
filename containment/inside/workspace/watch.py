"""Notices that the agent has written something: by inotify, or failing that the caller polls."""

import errno
import os
import struct

_ATTRIBUTES, _IS_FOLDER = 0x4, 0x40000000
# Modify, attributes, move from, move to, create, delete; on folders only, through no link.
_EVENTS = 0x2 | _ATTRIBUTES | 0x40 | 0x80 | 0x100 | 0x200 | 0x01000000 | 0x02000000


class Watcher:
    def __init__(self) -> None:
        import ctypes

        self._libc = ctypes.CDLL(None, use_errno=True)
        self._last_error = ctypes.get_errno
        start = getattr(self._libc, "inotify_init1", None)
        self.descriptor: int = start(os.O_NONBLOCK | os.O_CLOEXEC) if start else -1
        self.is_complete = self.descriptor >= 0

    def add(self, folder: str) -> None:
        if (
            self.is_complete
            and self._libc.inotify_add_watch(self.descriptor, os.fsencode(folder), _EVENTS) < 0
        ):
            self.is_complete = self._last_error() in (errno.ENOENT, errno.ENOTDIR)

    def drain(self) -> bool:
        """Whether anything happened that could change a checkpoint."""
        happened = False
        while self.descriptor >= 0:
            try:
                events = os.read(self.descriptor, 1 << 20)
            except BlockingIOError:
                break
            offset = 0
            while offset < len(events) and not happened:
                _, mask, _, length = struct.unpack_from("iIII", events, offset)
                happened = mask != _ATTRIBUTES | _IS_FOLDER
                offset += 16 + length
            if len(events) < 1 << 19:
                break
        return happened
