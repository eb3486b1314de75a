"""The control socket, from the caller's side. One call a connection: `{method, params}`, then the answer."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from containment.errors import ContainmentError
from containment.inside.channel import Channel, Message

_LONGEST_SOCKET_PATH = 100


class NotRunning(ContainmentError):
    def __init__(self, name: str) -> None:
        super().__init__(f"Session {name} is not running.", f"Start it again with: containment resume {name}")


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for the socket at `path` that fits in a socket address, however deep the state folder is."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def connect(path: Path) -> Channel:
    stream = socket.socket(socket.AF_UNIX)
    try:
        with socket_address(path) as address:
            stream.connect(address)
    except (FileNotFoundError, ConnectionRefusedError):
        stream.close()
        raise NotRunning(path.parent.name) from None
    return Channel(stream)


def failure(error: ContainmentError) -> Message:
    return {"error": {"cause": error.cause, "fix": error.fix, "status": error.status}}


def result_of(answer: Message | None, name: str) -> Any:
    if answer is None:
        raise NotRunning(name)
    if "error" in answer:
        raise ContainmentError(**answer["error"])
    return answer["result"]
