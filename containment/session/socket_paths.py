"""Names a socket whose path is too long for a socket address."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_MAX_SOCKET_PATH = 100
_DESCRIPTORS = "/proc/self/fd"


@contextmanager
def socket_address(path: str | os.PathLike[str]) -> Iterator[str]:
    """A name for the socket at `path` that fits in a socket address, however deep the state folder is."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        yield os.fspath(path)
        return
    parent, name = os.path.split(path)
    with (_by_descriptor if os.path.isdir(_DESCRIPTORS) else _by_link)(parent) as folder:
        yield f"{folder}/{name}"


@contextmanager
def _by_descriptor(folder: str) -> Iterator[str]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"{_DESCRIPTORS}/{descriptor}"
    finally:
        os.close(descriptor)


@contextmanager
def _by_link(folder: str) -> Iterator[str]:
    """A short path to `folder` on macOS, which has no /proc. A `chdir` would affect the other threads."""
    import tempfile  # late: see loading.py

    with tempfile.TemporaryDirectory(prefix="containment-", dir="/tmp") as private:  # $TMPDIR can be long
        os.symlink(os.path.realpath(folder), link := f"{private}/to")
        yield link
