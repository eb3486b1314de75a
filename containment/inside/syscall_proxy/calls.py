"""Receives the system calls that seccomp has paused, reads their arguments and answers them."""

import contextlib
import ctypes
import enum
import errno
import fcntl
import os
import struct
from collections.abc import Callable, Iterator

from .. import procfs

_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_CONTINUE = 1
_MAX_PATH = 4096
AT_FDCWD = -100


class Disposition(enum.Enum):
    """What a handler returns in place of a result."""

    CONTINUE = enum.auto()  # only where the verdict rests on registers alone, which the caller cannot change
    DEFERRED = enum.auto()  # a thread answers later


Handler = Callable[["Caller"], int | Disposition | None]


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class SeccompListener:
    """The descriptor on which the sandbox's paused calls arrive."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def receive(self) -> "Caller | None":
        """The next paused call, or None if its thread has given up."""
        try:
            raw = fcntl.ioctl(self.descriptor, _RECEIVE, bytes(_NOTIFICATION.size))
        except (FileNotFoundError, InterruptedError):
            return None
        call, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(raw)
        return Caller(self.descriptor, call, thread, number, arguments)


class Caller:
    """A thread that is paused in a system call."""

    def __init__(self, listener: int, call: int, thread: int, number: int, arguments: list[int]) -> None:
        self._listener = listener
        self._call = call
        self.thread = thread
        self.number = number
        self.arguments = arguments
        self._is_answered = False

    def integer(self, index: int) -> int:
        """An argument as the kernel reads an int."""
        return ctypes.c_int(self.arguments[index]).value

    def read(self, index: int, size: int) -> bytes:
        if len(data := self._read(index, size)) < size:
            raise failure(errno.EFAULT)
        return data

    def path(self, index: int) -> bytes:
        path, end, _ = self._read(index, _MAX_PATH).partition(b"\0")
        if not end:
            raise failure(errno.ENAMETOOLONG)
        return path

    def _read(self, index: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            self._confirm()
            return os.pread(memory, size, self.arguments[index])
        except (OSError, OverflowError):
            raise failure(errno.EFAULT) from None
        finally:
            os.close(memory)

    def _confirm(self) -> None:
        """Raise unless the caller still waits, since otherwise its number in /proc may be another's."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._call))

    def status(self, field: str) -> str:
        return procfs.read(f"/proc/{self.thread}/status").partition(f"\n{field}:")[2].split()[0]

    @contextlib.contextmanager
    def folder_and_umask(self) -> Iterator[None]:
        """Take on the caller's, so that a file is made as it would have made it."""
        umask = os.umask(int(self.status("Umask"), 8))
        try:
            os.chdir(f"/proc/{self.thread}/cwd")
            yield
        finally:
            os.umask(umask)
            os.chdir("/")

    def pin(self, folder: int, path: bytes = b"", *, follow: bool = True) -> int:
        """An O_PATH descriptor of what the path means to the caller; with no path, of `folder` itself."""
        flags = os.O_PATH | (0 if follow else os.O_NOFOLLOW)
        if path.startswith(b"/"):
            return os.open(self.own(path), flags)
        link = "cwd" if folder == AT_FDCWD else f"fd/{folder}"
        try:
            start = os.open(f"/proc/{self.thread}/{link}", os.O_PATH)
        except FileNotFoundError:
            raise failure(errno.EBADF) from None
        if not path:
            return start
        try:
            return os.open(path, flags, dir_fd=start)
        finally:
            os.close(start)

    def own(self, path: bytes) -> bytes:
        """Make /proc/self mean the caller, not the proxy. The C library reaches descriptors through it."""
        for alias, within in ((b"/proc/self/", b""), (b"/proc/thread-self/", b""), (b"/dev/fd/", b"fd/")):
            if path.startswith(alias):
                return b"/proc/%d/%s%s" % (self.thread, within, path[len(alias) :])
        return path

    def install_descriptor(self, descriptor: int, flags: int) -> int:
        """Put a copy into the caller's table, and return its number there."""
        request = bytearray(struct.pack("QIIII", self._call, 0, descriptor, 0, flags & os.O_CLOEXEC))
        return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request))

    def answer(self, handler: Handler) -> None:
        value = code = flags = 0
        try:
            result = handler(self)
        except OSError as error:
            code = error.errno or errno.EIO
        except (ValueError, OverflowError, IndexError, struct.error):
            code = errno.EINVAL
        else:
            if result is Disposition.DEFERRED:
                return
            value, flags = (0, _CONTINUE) if result is Disposition.CONTINUE else (result or 0, 0)
        self.release(code, value, flags)

    def release(self, code: int, value: int = 0, flags: int = 0) -> None:
        """Let the call return. Only the first answer counts."""
        if not self._is_answered:
            self._is_answered = True
            with contextlib.suppress(FileNotFoundError):  # it was killed meanwhile
                fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._call, value, -code, flags))
