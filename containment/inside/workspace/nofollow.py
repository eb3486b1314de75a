"""File operations under one folder that follow no link in any part of a path, even in a race."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from .entries import EXECUTABLE, FILE, LINK, MAX_DEPTH, MAX_FILE_SIZE, mode_of, parents_of
from .objects import CHUNK_SIZE, Content, chunks, size_of

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
TEMPORARY_NAME = ".containment-draft"


@contextlib.contextmanager
def permitted(name: str, parent: int | None, bits: int) -> Iterator[None]:
    """Restore permission bits that the agent removed, for the length of the block."""
    mode = os.lstat(name, dir_fd=parent).st_mode
    if mode & bits == bits:
        yield
        return
    os.chmod(name, stat.S_IMODE(mode) | bits, dir_fd=parent)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.chmod(name, stat.S_IMODE(mode), dir_fd=parent)


class NoFollowFolder:
    def __init__(self, root: str, below: str = "", *, may_unlock: bool = True) -> None:
        """Only a confined process `may_unlock` a live agent's folders: chmod follows a link put in a race."""
        self._may_unlock = may_unlock
        self.root = f"{root}/{below}" if below else root
        self._root_parts = root, *filter(None, below.split("/"))

    @contextlib.contextmanager
    def folder(self, path: str, *, write: bool = False, make: bool = False) -> Iterator[int]:
        """Open a folder, and yield its descriptor. `make` creates it, renaming whatever is in the way."""
        with contextlib.ExitStack() as stack:
            descriptor = None
            for name in (*self._root_parts, *filter(None, path.split("/"))):
                if make and descriptor is not None:
                    _make_folder(name, descriptor)
                if self._may_unlock:
                    stack.enter_context(permitted(name, descriptor, 0o700 if write or make else 0o500))
                descriptor = os.open(name, OPEN_FOLDER, dir_fd=descriptor)
                stack.callback(os.close, descriptor)
            assert descriptor is not None
            yield descriptor

    def list(self, path: str) -> dict[str, os.stat_result]:
        found = {}
        with unless_gone(), self.folder(path) as descriptor:
            for name in os.listdir(descriptor):
                try:
                    found[name] = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
        return found

    def status(self, path: str) -> os.stat_result | None:
        parent, _, name = path.rpartition("/")
        with unless_gone(), self.folder(parent) as descriptor:
            return os.lstat(name or ".", dir_fd=descriptor)
        return None

    def walk(self, path: str) -> Iterator[tuple[str, os.stat_result]]:
        pending = [path]
        while pending:
            folder = pending.pop()
            for name, status in self.list(folder).items():
                child = f"{folder}/{name}" if folder else name
                if stat.S_ISDIR(status.st_mode) and child.count("/") < MAX_DEPTH:
                    pending.append(child)
                yield child, status

    @contextlib.contextmanager
    def opened(self, path: str) -> Iterator[tuple[str, Content] | None]:
        """Yield the mode and content of a file, or of a link (its target). None for anything else."""
        parent, _, name = path.rpartition("/")
        found: tuple[str, Content] | None = None
        with contextlib.ExitStack() as stack:
            with unless_gone(), self.folder(parent) as descriptor:
                mode = mode_of(os.lstat(name, dir_fd=descriptor))
                if mode == LINK:
                    found = LINK, os.fsencode(os.readlink(name, dir_fd=descriptor))
                elif mode:
                    with permitted(name, descriptor, 0o400):
                        opened = os.open(name, OPEN_FILE, dir_fd=descriptor)
                    file = stack.enter_context(open(opened, "rb"))
                    if stat.S_ISREG((status := os.fstat(opened)).st_mode):
                        found = mode, file if status.st_size > CHUNK_SIZE else file.read(status.st_size)
            yield found

    def read(self, path: str, limit: int = MAX_FILE_SIZE) -> tuple[str, bytes] | None:
        """Like `opened`, but read into memory. Returns None for a file over the limit."""
        with self.opened(path) as found:
            return (found[0], b"".join(chunks(found[1]))) if found and size_of(found[1]) <= limit else None

    def write(self, path: str, content: Content, mode: str = FILE) -> None:
        parent, _, name = path.rpartition("/")
        with self.folder(parent, make=True) as descriptor:
            clear_folder(name, descriptor)
            with unless_gone():
                os.unlink(TEMPORARY_NAME, dir_fd=descriptor)
            if mode == LINK:
                os.symlink(os.fsdecode(next(chunks(content))), TEMPORARY_NAME, dir_fd=descriptor)
            else:
                flags, bits = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if mode == EXECUTABLE else 0o666
                with open(os.open(TEMPORARY_NAME, flags, bits, dir_fd=descriptor), "wb") as file:
                    file.writelines(chunks(content))
            os.rename(TEMPORARY_NAME, name, src_dir_fd=descriptor, dst_dir_fd=descriptor)

    def remove(self, path: str, *, prune: bool = True) -> None:
        """Delete a file, and the folders that this leaves empty."""
        for index, target in enumerate([path, *(parents_of(path) if prune else ())]):
            parent, _, name = target.rpartition("/")
            try:
                with self.folder(parent, write=True) as descriptor:
                    (os.rmdir if index else os.unlink)(name, dir_fd=descriptor)
            except OSError as error:
                if index or error.errno in GONE:
                    return
                raise


@contextlib.contextmanager
def unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in GONE:
            raise


def clear_folder(name: str, parent: int) -> None:
    """Make way for a file, if a folder has its name."""
    with unless_gone():
        if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            _put_aside(name, parent)


def _make_folder(name: str, parent: int) -> None:
    with unless_gone():
        mode = os.lstat(name, dir_fd=parent).st_mode
        if stat.S_ISDIR(mode):
            return
        _put_aside(name, parent)
    os.mkdir(name, dir_fd=parent)


def _put_aside(name: str, parent: int) -> None:
    """Rename what is in the way, since it may be the agent's work. Only an empty folder is deleted."""
    try:
        os.rmdir(name, dir_fd=parent)
    except OSError:
        aside = f"{name[:50]}.moved-{os.urandom(3).hex()}"
        os.rename(name, aside, src_dir_fd=parent, dst_dir_fd=parent)
