"""The messages between the supervisor and the relay, in a container or a microVM, beyond those of `init`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from .init_messages import FROM_INIT, TO_INIT, Count, InitRequest
from .layer_change import LayerChange
from .messages import Message, Schema

Port = Annotated[int, range(1 << 16)]
ActionName = Literal["serve_dns", "measure", "freeze", "thaw", "sync", "end", "build_wall"]
Share = Literal["fixed", "live", "grants"]


class Resize(Message, method="resize"):
    stream: int  # 0 is the relay's own terminal
    size: tuple[int, int]


class Listen(InitRequest, method="listen"):
    listener: int
    address: str
    port: Port


class Unlisten(Message, method="unlisten"):
    listener: int


class Dial(InitRequest, method="dial"):
    """Connect to a server inside. The request's id becomes the stream's number."""

    address: str
    port: Port


class RelayAction(InitRequest, method="action"):
    """A request that has no arguments."""

    name: ActionName


class GuestLayout(Message):
    """The file system, account and limits that a microVM's guest gives itself."""

    binds: Sequence[tuple[Share, str]]
    links: Mapping[str, str]
    hostname: str
    uid: int
    gid: int
    memory: int
    pids: int | None
    time: float
    takes_layers: bool = False


class SetUpGuest(InitRequest, method="set_up_guest"):
    layout: GuestLayout


class ReleaseFolder(InitRequest, method="release_folder"):
    """Kill whatever holds something in a folder of the guest, so that the host can take it away."""

    folder: str


class ChangeLayers(InitRequest, method="change_layers"):
    change: LayerChange
    modules: Sequence[bytes]  # what the guest's kernel must load first


class RelayReady(Message, method="ready"):
    """The relay's first message."""


class Accepted(Message, method="accepted"):
    """A program inside has connected to a listener."""

    stream: Annotated[int, range(0, 1 << 32, 2)]  # the odd numbers are the host's
    listener: int
    address: Annotated[bytes, lambda packed: len(packed) in (4, 16)]
    peer_port: Port


class DnsPacket(Message, method="dns"):
    """A query from the relay, or its answer from the host."""

    packet: bytes
    client: tuple[str, Port]


class Acknowledge(Message, method="acknowledge"):
    """How many bytes of a resumable wire have arrived. It is also that wire's heartbeat."""

    count: Count


class GoOn(Message, method="go_on"):
    """Let the commands run again after a cut, unless this attempt's connection has been cut too."""

    attempt: int


_REQUESTS = Resize, Listen, Unlisten, Dial, RelayAction, SetUpGuest, ReleaseFolder, ChangeLayers, GoOn
_BOTH_WAYS = DnsPacket, Acknowledge
TO_RELAY = Schema(2, *TO_INIT.accepted.values(), *_REQUESTS, *_BOTH_WAYS)
FROM_RELAY = Schema(TO_RELAY.version, *FROM_INIT.accepted.values(), RelayReady, Accepted, *_BOTH_WAYS)
