"""Packs files into parcels on one machine, and unpacks them on the other. Both directions use this.

A parcel is a compressed run of frames. Of a file that the receiver has in an older form, only the blocks
that differ travel, so a log that grows or a database is not sent anew.
"""

import contextlib
import errno
import hashlib
import io
import os
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from ..messages import BadMessage, Message, Schema
from . import protocol
from .deltas import decompress
from .file_copy import SQLITE_LOGS, copy_data, open_plain
from .inventory import Mode, Size, Time, TravelPath, status_of
from .nofollow import TEMPORARY_NAME, NoFollowFolder, clear_folder, unless_gone
from .protocol import Area, BlockDigests, Frame

PARCEL_SIZE = 2 << 20  # before compression. Only the last is smaller
DATABASE_FILES = (*SQLITE_LOGS, "-shm")  # endings of the files that belong to a database
NO_BLOCKS: BlockDigests = (0, b"")
_LARGEST_PART = 1 << 18
_SMALLEST_BLOCK, _MOST_BLOCKS = 4096, 1024
_DIGEST_SIZE = 12
_LONGEST_LINK = 4095


class FileBegins(Message, method="begin"):
    """A file, a folder or a link, whose text is the payload."""

    area: Area
    path: TravelPath
    mode: Mode
    size: Size
    modified: Time
    is_patch: bool = False  # the parts go on top of the receiver's older form
    is_database: bool = False  # it holds what its logs held, so those must go


class FilePart(Message, method="part"):
    offset: Size


class FileEnds(Message, method="end"):
    is_whole: bool  # False if it was rewritten while it was read


PARCEL_FRAMES = Schema(1, FileBegins, FilePart, FileEnds)


def _blocks(file: int, size: int) -> Iterator[tuple[int, int, bytes]]:
    """Yield the start, end and digest of each block in the first `size` bytes of a file."""
    length = max(_SMALLEST_BLOCK, 1 << (size // _MOST_BLOCKS).bit_length())
    for start in range(0, size, length):
        block = os.pread(file, min(length, size - start), start)
        yield start, min(start + length, size), hashlib.sha256(block).digest()[:_DIGEST_SIZE]


def block_digests(folder: NoFollowFolder, path: str) -> BlockDigests:
    """Describe the receiver's form of a file, unless sending it anew costs no more."""
    parent, _, name = path.rpartition("/")
    with unless_gone(), folder.folder(parent) as descriptor:
        file, status = open_plain(descriptor, name)
        with open(file, "rb", 0):
            if status.st_size >= _SMALLEST_BLOCK:
                return status.st_size, b"".join(digest for _, _, digest in _blocks(file, status.st_size))
    return NO_BLOCKS


def frames_of(area: Area, folder: NoFollowFolder, path: str, had: BlockDigests) -> Iterator[Frame]:
    """Yield the frames of one file, folder or link. There are none if it is gone or cannot be read."""
    parent, _, name = path.rpartition("/")
    with contextlib.ExitStack() as stack:
        file, text = None, b""
        with contextlib.suppress(PermissionError), unless_gone(), folder.folder(parent) as descriptor:
            if stat.S_ISLNK((status := os.lstat(name, dir_fd=descriptor)).st_mode):
                text = os.fsencode(os.readlink(name, dir_fd=descriptor))
            elif not stat.S_ISDIR(status.st_mode):
                file, status = open_plain(descriptor, name)
                stack.callback(os.close, file)
            begins = FileBegins(area, path, *status_of(status)[:3], bool(had[0]))
            if file is None:
                yield begins, text
        if file is not None:
            yield from content_frames(begins, file, status, had)


def content_frames(
    begins: FileBegins, file: int, status: os.stat_result, had: BlockDigests
) -> Iterator[Frame]:
    yield begins, b""
    (old_size, digests), size = had, begins.size
    differing = (
        (start, end)
        for number, (start, end, digest) in enumerate(_blocks(file, old_size))
        if digest != digests[number * _DIGEST_SIZE : (number + 1) * _DIGEST_SIZE]
    )
    for start, end in (*differing, (old_size, size)):
        for offset in range(start, stop := min(end, size), _LARGEST_PART):
            if part := os.pread(file, min(_LARGEST_PART, stop - offset), offset):
                yield FilePart(offset), part
    after = os.fstat(file)
    yield (
        FileEnds(after.st_size > size or (after.st_size, after.st_mtime_ns) == (size, status.st_mtime_ns)),
        b"",
    )


def pack(frames: Iterable[Frame]) -> Iterator[tuple[bytes, bool]]:
    """Yield each parcel, and whether it is the last."""
    parcel = io.BytesIO()
    for frame in frames:
        protocol.send(parcel, PARCEL_FRAMES, *frame)
        if parcel.tell() >= PARCEL_SIZE:
            yield zlib.compress(parcel.getbuffer(), 1), False
            parcel = io.BytesIO()
    yield zlib.compress(parcel.getbuffer(), 1), True


class Unpacker:
    """Writes what parcels hold, through no link. Each file is replaced at once, when all of it has come."""

    def __init__(
        self,
        areas: Mapping[Area, NoFollowFolder],
        admit: Callable[[FileBegins], None] = lambda _: None,
        arrived: Callable[[FileBegins], None] = lambda _: None,
    ) -> None:
        """`admit` raises BadMessage for a file that must not be written."""
        self._areas, self._admit, self._arrived = areas, admit, arrived
        self._open = contextlib.ExitStack()
        self._begun: FileBegins | None = None
        self._draft = self._root = self._written = 0

    def unpack(self, parcel: bytes, *, is_last: bool) -> None:
        data = decompress(parcel, PARCEL_SIZE + 2 * _LARGEST_PART)
        if not is_last and len(data) < PARCEL_SIZE:  # or else the parcels need never end
            raise BadMessage("a parcel is too small")
        for message, payload in iter(partial(protocol.receive, io.BytesIO(data), PARCEL_FRAMES), None):
            if isinstance(message, FileBegins) and not self._begun:
                self._admit(message)
                self._begin(message, payload)
            elif isinstance(message, FilePart) and self._begun:
                self._write(self._begun, message.offset, payload)
            elif isinstance(message, FileEnds) and self._begun:
                if message.is_whole:
                    os.fchmod(self._draft, stat.S_IMODE(self._begun.mode))
                    os.utime(self._draft, ns=(self._begun.modified, self._begun.modified))
                    self._put_in_place(self._begun)
                self.close()
            else:
                raise BadMessage("a parcel's frames are out of order")

    def close(self) -> None:
        """Drop the file that has begun, if any."""
        self._begun = None
        self._open.close()

    def _begin(self, file: FileBegins, text: bytes) -> None:
        area = self._areas[file.area]
        if stat.S_ISDIR(file.mode):
            with area.folder(file.path, make=True) as descriptor:
                os.fchmod(descriptor, stat.S_IMODE(file.mode))
            self._arrived(file)
            return
        self._root = self._open.enter_context(area.folder("", write=True))
        self._remove_draft()
        self._open.callback(self._remove_draft)
        if stat.S_ISLNK(file.mode):
            if not 0 < len(text) <= _LONGEST_LINK or b"\0" in text:
                raise BadMessage("a link's text is not valid")
            os.symlink(text, TEMPORARY_NAME, dir_fd=self._root)
            self._put_in_place(file)
            self.close()
            return
        self._draft = os.open(TEMPORARY_NAME, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._root)
        self._open.callback(os.close, self._draft)
        self._begun, self._written = file, 0
        if file.is_patch:
            parent, _, name = file.path.rpartition("/")
            with area.folder(parent) as descriptor:
                old, status = open_plain(descriptor, name)
            with open(old, "rb", 0):
                copy_data(old, self._draft, min(status.st_size, file.size))
        os.ftruncate(self._draft, file.size)

    def _write(self, file: FileBegins, offset: int, part: bytes) -> None:
        if not self._written <= offset < offset + len(part) <= file.size:
            raise BadMessage("a part lies outside its file")
        self._written = offset + len(part)
        if os.pwrite(self._draft, part, offset) < len(part):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), file.path)

    def _put_in_place(self, file: FileBegins) -> None:
        parent, _, name = file.path.rpartition("/")
        with self._areas[file.area].folder(parent, make=True) as descriptor:
            for ending in DATABASE_FILES if file.is_database else ():
                with contextlib.suppress(OSError):
                    os.unlink(name + ending, dir_fd=descriptor)
            clear_folder(name, descriptor)
            os.rename(TEMPORARY_NAME, name, src_dir_fd=self._root, dst_dir_fd=descriptor)
        self._arrived(file)

    def _remove_draft(self) -> None:
        clear_folder(TEMPORARY_NAME, self._root)
        with unless_gone():
            os.unlink(TEMPORARY_NAME, dir_fd=self._root)
