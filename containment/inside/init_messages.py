"""The messages between the supervisor and `init`. The relay takes them too, and adds its own."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from .messages import Message, Schema

Count = Annotated[int, range(1 << 62)]
StreamsKind = Literal["own", "terminal", "pipes"]  # init's own streams, or new ones


class InitRequest(Message):
    """Answered by an `InitReply` with the same id. The relay does not answer id 0."""

    id: int


class Configure(InitRequest, method="configure"):
    """Restrict init and all that it starts."""

    landlock: Mapping[str, int]  # rights, by path
    rlimits: Mapping[str, int]
    seccomp: bytes = b""


class Spawn(InitRequest, method="spawn"):
    """Start a command. The host's ends of new streams come with the reply."""

    command: Sequence[str]
    directory: str
    environment: Mapping[str, str]
    streams: StreamsKind
    size: tuple[int, int] | None  # a terminal's columns and rows
    stream_ids: Sequence[int] = ()  # for the relay, which cannot pass descriptors


class SendSignal(Message, method="signal"):
    command: int  # the id of its Spawn
    number: int


class Measurement(Message):
    """What a sandbox uses, and how often it has met its cgroup's limits."""

    memory: Count
    pids: Count
    cpu_ms: Count
    memory_hits: Count
    pids_hits: Count


class InitReply(Message, method="reply"):
    id: int
    errno: Annotated[int, range(4096)] = 0
    landlock: Annotated[int, range(256)] = 0  # the version in force, after Configure
    usage: Measurement | None = None  # after the relay's "measure"


class CommandExited(Message, method="exited"):
    id: int
    status: Annotated[int, range(256)]


TO_INIT = Schema(1, Configure, Spawn, SendSignal)
FROM_INIT = Schema(TO_INIT.version, InitReply, CommandExited)
