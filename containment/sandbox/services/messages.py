"""The messages between the supervisor and the driver."""

from containment.inside.messages import Message, Schema
from containment.policy.compose.spec import Condition, ServiceSpec


class DriverSettings(Message, method="settings"):
    """The first message. Each limit applies to one service."""

    backend: str
    data: str  # the folder for saved volumes
    scratch: str
    memory: int
    pids: int
    cpus: float | None
    disk: int


class DriverRequest(Message):
    id: int


class FindEngine(DriverRequest, method="engine"):
    pass


class InspectImage(DriverRequest, method="image"):
    reference: str


class PullImage(DriverRequest, method="pull"):
    reference: str


class StartService(DriverRequest, method="start"):
    spec: ServiceSpec
    condition: Condition


class DialService(DriverRequest, method="dial"):
    """Its reply comes with the connected socket."""

    name: str
    port: int


class StopService(DriverRequest, method="stop"):
    name: str


class CancelRequest(Message, method="cancel"):
    id: int


class StopAll(Message, method="stop_all"):
    """Save every volume, and exit. If the channel just closes, nothing is saved."""


class ServiceImage(Message):
    id: str | None  # None if the engine does not have it
    ports: tuple[int, ...]  # the TCP ports that it exposes
    registry: str  # the host that a pull would contact


class DriverReply(Message, method="reply"):
    id: int
    error: tuple[str, str] | None = None  # its cause and its fix
    engine: str = ""
    image: ServiceImage | None = None
    has_socket: bool = False


class ServiceEnded(Message, method="ended"):
    """A service that had started has ended unasked."""

    name: str
    text: str


class DriverNotice(Message, method="notice"):
    text: str


_REQUESTS = FindEngine, InspectImage, PullImage, StartService, DialService, StopService
TO_DRIVER = Schema(1, DriverSettings, *_REQUESTS, CancelRequest, StopAll)
FROM_DRIVER = Schema(TO_DRIVER.version, DriverReply, ServiceEnded, DriverNotice)
