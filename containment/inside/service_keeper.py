"""Restores, measures and saves one volume of a service, so that the host never unpacks what a service wrote.

It takes one command a line on stdin, and exits when that ends. An answer that begins with "!" is an error.

    measure       answers the bytes in use
    unpack SIZE   followed by a tar archive; answers "ok", or "damaged"
    pack          answers a tar archive in pieces, each after a line with its size; the last size is 0
"""

import contextlib
import io
import os
import sys
import tarfile
from collections.abc import Iterator, Sequence
from typing import Any

VOLUME = "/run/containment-volume"
PIECE = 64 << 10
_LEAST_ENTRY_SIZE = 4096  # so that empty files count too


class ArchiveInput(io.RawIOBase):
    """The next `size` bytes of stdin."""

    def __init__(self, size: int) -> None:
        self._left = size

    def readinto(self, buffer: Any) -> int:
        data = sys.stdin.buffer.read(min(len(buffer), self._left))
        self._left -= len(data)
        buffer[: len(data)] = data
        return len(data)


class ArchiveOutput(io.RawIOBase):
    def write(self, data: Any) -> int:
        if data:
            sys.stdout.buffer.write(b"%d\n%b" % (len(data), data))
        return len(data)


def _entries() -> Iterator[os.DirEntry[str]]:
    """Everything in the volume, each folder before its content. The service may be changing it."""
    folders = ["."]
    while folders:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folders.pop()) as found:
            for entry in found:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)


def _measure() -> str:
    size = 0
    for entry in _entries():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            size += max(_LEAST_ENTRY_SIZE, entry.stat(follow_symlinks=False).st_blocks * 512)
    return str(size)


def _pack() -> str:
    """Leaves out devices, which an image may bring along, and which could not be made again."""
    with tarfile.open(fileobj=ArchiveOutput(), mode="w|", bufsize=PIECE) as archive:
        archive.add(".", recursive=False)
        for entry in _entries():
            archive.add(
                entry.path, recursive=False, filter=lambda it: None if it.ischr() or it.isblk() else it
            )
    return "0"


def _unpack(size: int) -> str:
    source = ArchiveInput(size)
    try:
        with tarfile.open(fileobj=source, mode="r|") as archive:
            archive.extraction_filter = lambda member, _: member  # owners, modes and links stay as they were
            archive.extractall(numeric_owner=True)
            # A cut or a bad header looks like the end, but a whole archive ends in zeros, and only zeros.
            is_whole = 2 * tarfile.BLOCKSIZE <= size - archive.offset <= 2 * tarfile.RECORDSIZE
    except tarfile.TarError:
        is_whole = False
    finally:
        while source.read(PIECE):
            pass
    return "ok" if is_whole else "damaged"


def main(arguments: Sequence[str]) -> int:
    os.chdir(VOLUME)
    while words := sys.stdin.buffer.readline().split():
        try:
            answer = _unpack(int(words[1])) if words[1:] else _pack() if words == [b"pack"] else _measure()
        except OSError as error:
            answer = f"!{error.strerror}"
        sys.stdout.buffer.write(f"{answer}\n".encode())
        sys.stdout.buffer.flush()
    return 0
