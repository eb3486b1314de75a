"""File locks between processes. Nobody waits for one without a limit, since its holder may be suspended."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from containment.errors import ContainmentError

_TIMEOUT = 30
_RETRY = 0.01


class LockTaken(ContainmentError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} is in use by another containment command.",
            "Let that finish, and try again. If you suspended it, bring it back with `fg` or end it.",
        )


@contextmanager
def locked(path: Path, what: str, *, timeout: float = _TIMEOUT, shared: bool = False) -> Iterator[int]:
    """Hold a file lock, and yield its descriptor. `what` names the thing that it guards, for the error."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + timeout
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            if time.monotonic() >= deadline:
                raise LockTaken(what)
            time.sleep(_RETRY)
        yield descriptor
    finally:
        os.close(descriptor)
