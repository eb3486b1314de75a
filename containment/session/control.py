"""The control socket, from the caller's side. One call a connection: `{method, params}`, then the answer."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from containment.errors import ContainmentError
from containment.inside.channel import Channel, Message

_LONGEST_SOCKET_PATH = 100
_DESCRIPTORS = "/proc/self/fd"
ANSWER_TIMEOUT = 5.0  # for `status`, which a supervisor answers whatever else it is doing
_MOST_WAITS_AT_ITS_END = 12


class NotRunning(ContainmentError):
    def __init__(self, name: str) -> None:
        super().__init__(f"Session {name} is not running.", f"Start it again with: containment resume {name}")


class NotAnswering(ContainmentError):
    def __init__(self, name: str, pid: int | None) -> None:
        wake = f"Let it go on with `kill -CONT {pid}`, or end" if pid else "End"
        super().__init__(
            f"Session {name} does not answer: its supervisor is suspended or stuck.",
            f"{wake} it and keep its work: containment stop {name}",
        )
        self.pid = pid


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for the socket at `path` that fits in a socket address, however deep the state folder is."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield str(path)
        return
    with (_by_descriptor if os.path.isdir(_DESCRIPTORS) else _by_link)(path.parent) as folder:
        yield f"{folder}/{path.name}"


@contextmanager
def _by_descriptor(folder: Path) -> Iterator[str]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"{_DESCRIPTORS}/{descriptor}"
    finally:
        os.close(descriptor)


@contextmanager
def _by_link(folder: Path) -> Iterator[str]:
    """For macOS, which has no /proc. Changing directory instead would mislead the other threads."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="containment-", dir="/tmp") as private:  # $TMPDIR can be long
        os.symlink(folder.absolute(), link := f"{private}/to")
        yield link


def connect(path: Path) -> Channel:
    stream = socket.socket(socket.AF_UNIX)
    stream.settimeout(ANSWER_TIMEOUT)
    try:
        with socket_address(path) as address:
            stream.connect(address)
    except (FileNotFoundError, ConnectionRefusedError):
        stream.close()
        raise NotRunning(path.parent.name) from None
    except (BlockingIOError, TimeoutError):  # its queue is full
        stream.close()
        raise NotAnswering(path.parent.name, None) from None
    stream.settimeout(None)
    return Channel(stream)


def call(path: Path, method: str, params: Message, timeout: float = ANSWER_TIMEOUT) -> Any:
    """A call may take any time, as long as the supervisor answers `status` meanwhile."""
    name, waits_at_its_end = path.parent.name, 0
    with closing(connect(path)) as channel:
        channel.stream.settimeout(timeout)
        with suppress(ConnectionError, TimeoutError):  # the missing answer says it
            channel.send({"method": method, "params": params})
        while True:
            with suppress(TimeoutError):
                return result_of(channel.receive(), name)
            if method == "status" or waits_at_its_end > _MOST_WAITS_AT_ITS_END:
                raise NotAnswering(name, _pid_of(channel.stream))
            try:
                call(path, "status", {})
            except NotRunning:
                waits_at_its_end += 1


def _pid_of(stream: socket.socket) -> int | None:
    if not hasattr(socket, "SO_PEERCRED"):
        return None
    return int(struct.unpack("3i", stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]) or None


def failure(error: ContainmentError) -> Message:
    return {"error": {"cause": error.cause, "fix": error.fix, "status": error.status}}


def result_of(answer: Message | None, name: str) -> Any:
    if answer is None:
        raise NotRunning(name)
    if "error" in answer:
        raise ContainmentError(**answer["error"])
    return answer["result"]
