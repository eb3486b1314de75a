"""The messages between the supervisor and the syscall proxy."""

from collections.abc import Mapping, Sequence

from ..messages import Message, Schema


class ProxySettings(Message, method="settings"):
    """The supervisor's first message: the sandbox to build."""

    version: int  # the newest Landlock to use
    rights: dict[str, int]  # Landlock's, by path
    writable: Sequence[str]
    granted: Mapping[str, str]  # the folders of granted sockets, by the path that the agent is told
    links: Mapping[str, str]  # folders to fill with links to what another folder holds
    filter: bytes  # the seccomp filter that every backend has
    addresses: Sequence[str]  # see `loopback`
    program: str  # runs in place of init, unless empty


class SetDoors(Message, method="doors"):
    """The addresses and ports whose connections go to the supervisor."""

    doors: Sequence[tuple[str, int]]


class ProxyStarted(Message, method="started"):
    child: int  # the pid of init, or of the program


class ProxyFailed(Message, method="failed"):
    cause: str


class DoorConnection(Message, method="connection"):
    """Comes with the descriptor of a connection to a door."""

    address: str
    port: int
    peer_port: int
    process: int


TO_PROXY = Schema(1, ProxySettings, SetDoors)
FROM_PROXY = Schema(TO_PROXY.version, ProxyStarted, ProxyFailed, DoorConnection)
