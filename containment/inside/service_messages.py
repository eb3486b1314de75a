"""The messages between the process that drives the services and a service's holder."""

from .messages import Message, Schema

DOOR = "/run/containment-door"  # a unix socket of the host, through which the holder passes sockets out
LINKS = "/run/containment-links"  # a folder that all of a session's holders share, and no service


class HolderRequest(Message):
    id: int


class JoinPeers(HolderRequest, method="join"):
    """Make a link to each of these holders."""

    peers: list[int]


class SetHosts(HolderRequest, method="hosts"):
    text: str


class DialPort(HolderRequest, method="dial"):
    """Connect to the service. Without a door, the request's id becomes the stream's number."""

    port: int


class MeasureService(HolderRequest, method="measure"):
    pass


class HolderReply(Message, method="reply"):
    """The first one has the id 0, and says that the holder is ready."""

    id: int
    error: str = ""
    uses_door: bool = False
    memory: int = 0
    pids: int = 0
    disk: int = 0


TO_HOLDER = Schema(1, JoinPeers, SetHosts, DialPort, MeasureService)
FROM_HOLDER = Schema(TO_HOLDER.version, HolderReply)
