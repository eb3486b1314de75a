"""The messages between the process that drives the services and a service's holder."""

from .messages import Message, Schema

HANDOVER = "/run/containment-handover"  # a unix socket of the host, to which the holder passes sockets
LINKS = "/run/containment-links"  # a folder that all of a session's holders share, and no service


def address_of(number: int) -> str:
    """The address of the service whose holder has this number."""
    high, low = divmod(number, 250)
    return f"10.213.{high}.{low + 2}"


class HolderRequest(Message):
    id: int


class JoinPeers(HolderRequest, method="join"):
    """Make a link to each of these holders."""

    peers: list[int]


class SetHosts(HolderRequest, method="hosts"):
    text: str


class DialPort(HolderRequest, method="dial"):
    """Connect to the service. If the socket is not passed out, the request's id numbers its stream."""

    port: int


class MeasureService(HolderRequest, method="measure"):
    pass


class HolderReply(Message, method="reply"):
    """The first one has the id 0, and says that the holder is ready."""

    id: int
    error: str = ""
    passes_socket: bool = False
    memory: int = 0
    pids: int = 0
    disk: int = 0


TO_HOLDER = Schema(1, JoinPeers, SetHosts, DialPort, MeasureService)
FROM_HOLDER = Schema(TO_HOLDER.version, HolderReply)
