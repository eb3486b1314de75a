"""Copies one file between two open folders, with its mode, times and holes. A live database arrives whole."""

import contextlib
import errno
import os
import stat
import time

from .nofollow import OPEN_FILE, permitted, unless_gone
from .objects import CHUNK_SIZE
from .protocol import DATABASE_BUSY

SQLITE_START = b"SQLite format 3\0"
SQLITE_LOGS = ("-wal", "-journal")
_NEW_FILE = os.O_RDWR | os.O_CREAT | os.O_EXCL
_WAL_HEADER = 32  # bytes. They change whenever the log starts over
_SQLITE_PATIENCE = 10  # seconds


def times_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_atime_ns, status.st_mtime_ns


def open_plain(folder: int, name: str) -> tuple[int, os.stat_result]:
    """Open a plain file, whatever its permissions. Anything else counts as gone."""
    try:
        status = os.fstat(opened := os.open(name, OPEN_FILE, dir_fd=folder))
    except PermissionError:
        with permitted(name, folder, 0o400):
            opened = os.open(name, OPEN_FILE, dir_fd=folder)
        status = os.fstat(opened)
    if not stat.S_ISREG(status.st_mode):
        os.close(opened)
        raise FileNotFoundError(errno.ENOENT, "")
    return opened, status


def write_copy(old: int, status: os.stat_result, folder: int, name: str) -> tuple[bytes, os.stat_result]:
    """Make a copy of an open file. Returns how it begins, and its status."""
    new = os.open(name, _NEW_FILE, status.st_mode & 0o777, dir_fd=folder)
    try:
        is_small = status.st_size <= CHUNK_SIZE
        start = os.pread(old, status.st_size if is_small else len(SQLITE_START), 0)
        if not is_small or os.write(new, start) < len(start):
            copy_data(old, new, status.st_size)
        os.utime(new, ns=times_of(status))
        return start, os.fstat(new)
    finally:
        os.close(new)


def copy_data(old: int, new: int, size: int) -> None:
    """Copy all but the holes, so that a sparse file cannot fill the disk."""
    end = 0
    with unless_gone():  # ENXIO: only a hole is left
        while end < size:
            at = os.lseek(old, end, os.SEEK_DATA)
            end = min(os.lseek(old, at, os.SEEK_HOLE), size)
            while at < end and (count := _copy_range(old, new, at, end - at)):
                at += count
    os.ftruncate(new, size)


def _copy_range(old: int, new: int, at: int, count: int) -> int:
    try:
        return os.copy_file_range(old, new, count, at, at)  # it shares blocks where the file system can
    except (OSError, AttributeError):
        return os.pwrite(new, os.pread(old, min(count, CHUNK_SIZE), at), at)


def copy_database(source: int, target: int, name: str, path: str) -> None:
    """Copy a SQLite database and its log as a crash might have left them, which SQLite recovers from.

    Its own backup would need its locks, and those do not reach into a virtual machine. Instead, the database
    is copied first. Whatever was written to it meanwhile is then in the write-ahead log, unless that has
    started over. A database without such a log has to stand still.
    """
    deadline = time.monotonic() + _SQLITE_PATIENCE
    while time.monotonic() < deadline:
        header = _wal_header(source, name)
        for each in (name, *(name + ending for ending in SQLITE_LOGS)):
            with unless_gone():
                os.unlink(each, dir_fd=target)
            with unless_gone(), contextlib.ExitStack() as stack:
                old, status = open_plain(source, each)
                stack.callback(os.close, old)
                write_copy(old, status, target, each)
        is_whole = len(header) == _WAL_HEADER or _is_same(source, target, name)
        if is_whole and header == _wal_header(source, name):
            return
    raise OSError(errno.EBUSY, DATABASE_BUSY, path)


def _wal_header(folder: int, database: str) -> bytes:
    with unless_gone(), open(open_plain(folder, f"{database}-wal")[0], "rb") as file:
        return file.read(_WAL_HEADER)
    return b""


def _is_same(source: int, target: int, name: str) -> bool:
    """Compare the contents, since two writes within one clock tick leave the same times."""
    with open(open_plain(source, name)[0], "rb") as old, open(open_plain(target, name)[0], "rb") as new:
        while (chunk := old.read(CHUNK_SIZE)) == new.read(CHUNK_SIZE):
            if not chunk:
                return True
    return False
