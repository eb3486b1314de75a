"""The caller's side of the control socket, through which commands reach a running session's supervisor."""

import os
import signal
import socket
import struct
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar, cast

from containment.errors import ContainmentError
from containment.inside.channel import Channel
from containment.inside.messages import WrongVersion
from containment.session.messages import Call, CallResult, Failure, GetStatus, from_supervisor
from containment.session.socket_paths import socket_address as socket_address

ANSWER_TIMEOUT = 5.0  # for `status`, which a supervisor answers whatever else it is doing
_MAX_WAITS_WHILE_STOPPING = 12

R = TypeVar("R")


class NotRunning(ContainmentError):
    def __init__(self, name: str) -> None:
        super().__init__(f"Session {name} is not running.", f"Start it again with: containment resume {name}")


class NotAnswering(ContainmentError):
    def __init__(self, name: str, pid: int | None, process: str = "supervisor") -> None:
        wake = f"Let it go on with `kill -CONT {pid}`, or end" if pid else "End"
        super().__init__(
            f"Session {name} does not answer: its {process} is suspended or stuck.",
            f"{wake} it and keep its work: containment stop {name}",
        )
        self.pid = pid


class OtherVersion(ContainmentError):
    def __init__(self, name: str, pid: int | None) -> None:
        end = f"with `kill {pid}`" if pid else "in its terminal"
        super().__init__(
            f"Session {name} runs on a version of containment that this one cannot talk to.",
            f"Stop it {end}, which keeps its work, then: containment resume {name}",
        )


def listen_at(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with socket_address(path) as address:
        listener.bind(address)
    listener.listen(socket.SOMAXCONN)  # callers queue up while the listening process is suspended
    return listener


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
    return Channel(stream, from_supervisor())


def call(path: Path, message: Call[R], timeout: float = ANSWER_TIMEOUT) -> R:
    """Make one call, and return its result. It may take any time while the supervisor answers `status`."""
    name, waits_while_stopping = path.parent.name, 0
    with closing(connect(path)) as channel:
        channel.stream.settimeout(timeout)
        with suppress(ConnectionError, TimeoutError):  # reported below, when no answer comes
            channel.send(message)
        while True:
            with suppress(TimeoutError):
                return cast(R, _receive_result(channel, name))
            if isinstance(message, GetStatus) or waits_while_stopping > _MAX_WAITS_WHILE_STOPPING:
                raise NotAnswering(name, peer_pid(channel))
            try:
                call(path, GetStatus())
            except NotRunning:
                waits_while_stopping += 1


def _receive_result(channel: Channel, name: str) -> object:
    try:
        answer = channel.receive()
    except WrongVersion:
        raise OtherVersion(name, peer_pid(channel)) from None
    if isinstance(answer, CallResult):
        return answer.value
    raise answer.to_error() if isinstance(answer, Failure) else NotRunning(name)


def continue_listener(path: Path) -> None:
    """Let the process that listens at `path` go on, in case it is suspended."""
    with suppress(ContainmentError, OSError), closing(connect(path)) as channel:
        if pid := peer_pid(channel):
            os.kill(pid, signal.SIGCONT)


def peer_pid(channel: Channel) -> int | None:
    """The process at the other end, where the system tells."""
    if not hasattr(socket, "SO_PEERCRED"):
        return None
    credentials = channel.stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("3i", credentials)[0]) or None
