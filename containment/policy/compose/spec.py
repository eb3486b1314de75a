"""The checked description of a service: all that the engine is asked to run, and all that the person sees.

No field can name a file, a variable or a namespace of the host. These are messages, so they pass between
processes as they are.
"""

from collections.abc import Mapping
from typing import Literal

from containment.inside.messages import Message

Condition = Literal["service_started", "service_healthy", "service_completed_successfully"]


class ServicePort(Message):
    """A TCP port of the container. It is never opened on the host."""

    target: int
    published: int | None = None  # where it answers on the sandbox's localhost


class ServiceVolume(Message):
    """A folder of the container whose content belongs to the session."""

    target: str  # absolute and normalised, and never "/"
    name: str = ""  # the Compose file's name for it, which services may share; empty if it is anonymous
    read_only: bool = False


class ServiceTmpfs(Message):
    target: str
    size: int | None = None  # bytes
    mode: int | None = None


class ServiceFile(Message):
    """A config whose content is written in the Compose file."""

    target: str
    content: str
    mode: int = 0o444
    uid: int = 0
    gid: int = 0


class ServiceHealthCheck(Message):
    """Times are in seconds. None, or an empty `test`, keeps the image's own value."""

    test: tuple[str, ...] = ()  # in the engine's form: ("CMD", …), ("CMD-SHELL", text) or ("NONE",)
    interval: float | None = None
    timeout: float | None = None
    start_period: float | None = None
    retries: int | None = None


class ServiceSpec(Message):
    """Two specs that are equal describe the same container."""

    name: str  # as in the Compose file: [A-Za-z0-9][A-Za-z0-9._-]*
    image: str  # a valid reference, as written; see `images.py`
    command: tuple[str, ...] | None = None  # None keeps the image's
    entrypoint: tuple[str, ...] | None = None
    environment: Mapping[str, str] = {}
    user: str = ""
    working_dir: str = ""
    hostname: str = ""
    ports: tuple[ServicePort, ...] = ()  # from `ports` and `expose`
    volumes: tuple[ServiceVolume, ...] = ()
    tmpfs: tuple[ServiceTmpfs, ...] = ()
    files: tuple[ServiceFile, ...] = ()
    healthcheck: ServiceHealthCheck | None = None
    depends_on: Mapping[str, Condition] = {}
    aliases: tuple[str, ...] = ()  # its other host names, in lower case
    shm_size: int | None = None  # bytes
    memory: int | None = None  # bytes; it can only lower the session's own limit
    read_only: bool = False
    stop_signal: str = ""

    @property
    def host_names(self) -> tuple[str, ...]:
        return (self.name.lower(), *self.aliases)


class ServiceSelection(Message, method="selection"):
    """A service with its dependencies, in the order that they start: the asked one is last."""

    specs: tuple[ServiceSpec, ...]
    remarks: tuple[str, ...] = ()


def clash_between(one: ServiceSpec, other: ServiceSpec) -> str:
    """Why two services, or one by itself, cannot answer at all of their names and ports; or ""."""
    is_same = one.name == other.name
    for name in () if is_same else one.host_names:
        if name in other.host_names:
            return f"{one.name} and {other.name} are both called {name}."
    for port in one.ports:
        if port.published and any(
            each.published == port.published and not (is_same and each == port) for each in other.ports
        ):
            return f"Port {port.published} is published by {other.name} already."
    return ""
