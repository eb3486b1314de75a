"""The interfaces that a backend implements and a session uses."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from containment.errors import ContainmentError
from containment.policy.backends import Capabilities, capabilities_of
from containment.policy.plan import Plan
from containment.policy.policy import Policy
from containment.sandbox.relocation import Relocation
from containment.sandbox.storage import Storage

Undo = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Strength:
    """The protections that are really in force, and those that are missing, as short phrases."""

    enforced: tuple[str, ...]
    lacking: tuple[str, ...] = ()

    def __add__(self, other: "Strength") -> "Strength":
        return Strength(self.enforced + other.enforced, self.lacking + other.lacking)


class Usage(NamedTuple):
    memory: int
    pids: int  # processes and threads
    cpu_seconds: float  # so far
    hits: Mapping[str, int]  # how often "memory" has killed, and "pids" has refused, so far


class TerminalSize(NamedTuple):
    columns: int
    rows: int


@dataclass(frozen=True)
class Arrival:
    """A TCP connection made from inside. The receiver must close `stream`, which is non-blocking."""

    stream: socket.socket
    address: str  # the address and port that were dialled
    port: int
    peer_port: int = 0


class Process(ABC):
    """A command that runs in a sandbox."""

    # The host's ends, which the caller owns: one for a terminal, or stdin, stdout and stderr.
    streams: tuple[int, ...]

    @abstractmethod
    async def resize(self, size: TerminalSize) -> None: ...

    @abstractmethod
    async def signal(self, number: int) -> None:
        """Signal the command's process group."""

    @abstractmethod
    async def wait(self) -> int:
        """The exit status as a shell gives it: 128 + N after signal N."""


class ConnectionWatcher(Protocol):
    """Follows the connection to a sandbox on another machine. Its commands wait while there is none."""

    def disconnected(self, why: ContainmentError) -> None:
        """Called again whenever more is known."""

    async def before_reconnecting(self) -> None:
        """Nothing more is taken from the sandbox until this returns."""

    def reconnected(self) -> None: ...


class Sandbox(ABC):
    """One running plan. It is created isolated but idle, so that listeners can be added before `start`."""

    strength: Strength
    notices: tuple[str, ...] = ()
    shares_sockets = True  # whether a unix socket in a mounted folder can be reached from inside
    has_udp = True  # without, the session answers DNS over TCP
    barred_sockets: tuple[Path, ...] = ()  # those that control the sandbox, and are never granted
    process: Process  # the plan's command; its streams exist before `start`
    connection_watcher: ConnectionWatcher | None = None  # set by the session

    @abstractmethod
    async def start(self) -> None:
        """Run the plan's command. Raises with status 127 if there is no such command."""

    @abstractmethod
    async def exec(self, command: Sequence[str], size: TerminalSize | None) -> Process:
        """Run one more command in this sandbox, on a terminal if given a size."""

    @abstractmethod
    async def listen(self, address: str, port: int, accept: Callable[[Arrival], None]) -> Undo:
        """Hand over the TCP connections made to this address inside; "0.0.0.0" is every one."""

    @abstractmethod
    async def serve_dns(self, answer: Callable[[bytes], bytes | None]) -> None: ...

    @abstractmethod
    async def dial(self, port: int) -> socket.socket:
        """Connect to a port of the loopback inside, IPv4 or IPv6. Raises OSError if nothing listens."""

    @abstractmethod
    async def attach(self, descriptor: int, slot: str, name: str, writable: bool) -> Undo:
        """Show the file or folder behind an O_PATH descriptor at /grants/SLOT/NAME, over an empty one.

        After the undo, nothing inside can read or write it. A backend that cannot do this raises, and names
        the nearest thing that it can do.
        """

    @abstractmethod
    async def freeze(self) -> None: ...

    @abstractmethod
    async def thaw(self) -> None: ...

    @abstractmethod
    async def close(self) -> None:
        """End every process inside, and return when all are gone."""

    async def show_layers(self, layers: Sequence[Path]) -> None:
        """Show exactly these folders of unpacked packages among the system's files, read-only.

        The system's own files win. Once a layer is left out, nothing inside can use it any longer.
        """
        raise ContainmentError("This backend cannot add a package.", "Install it on this machine instead.")

    async def refresh_grants(self) -> None:  # noqa: B027
        """Show the grants folder as the session has just left it, if the sandbox has only a copy."""

    def usage(self) -> Usage | None:
        """Measure resource use. Called in a worker thread, 1 to 5 times a second and once at the end."""
        return None

    def process_behind(self, arrival: Arrival) -> str | None:
        """The command line that made a connection, where the backend can tell."""
        return None


Creating = Coroutine[Any, Any, Sandbox]


class Helper(Protocol):
    """A confined helper process, as a subset of `subprocess.Popen`. It must exit when its stdin ends."""

    @property
    def stdin(self) -> IO[bytes] | None: ...
    @property
    def stdout(self) -> IO[bytes] | None: ...
    def kill(self) -> None: ...
    def wait(self, timeout: float | None = None) -> int: ...


class Confine(Protocol):
    """Run `containment.inside.PROGRAM` with Python, git and the given folders, each at its host path."""

    def __call__(self, program: str, *, readable: Sequence[Path], writable: Sequence[Path]) -> Helper: ...


class Backend(ABC):
    """One way to isolate commands, such as bubblewrap or Docker."""

    name: str
    has_mounts = True  # a subclass may set it; read `capabilities.mounts`
    storage: Storage | None = None  # set by `create`, if the plan's areas are to lie on another machine

    def __init__(self, policy: Policy | None = None) -> None:
        self.policy = policy or Policy()
        self.progress: Callable[[str], None] = lambda text: None  # tells the person why `create` is slow

    @property
    def capabilities(self) -> Capabilities:
        return capabilities_of(self.name)._replace(mounts=self.has_mounts)

    @property
    def destination(self) -> str:
        """The other machine or the cluster that its sessions go to, if any. It contacts nobody."""
        return ""

    def on_this_machine(self) -> "Backend":
        """Itself, or its local counterpart if its engine is on another machine."""
        return self

    def relocate(self, files: dict[str, bytes], moves: Mapping[Path, Path]) -> dict[str, bytes]:
        """Make the paths in these files work inside. `moves` maps mount targets to their host paths."""
        if self.capabilities.mounts:
            return files
        relocation = Relocation(moves)
        return {name: relocation.content(content) for name, content in files.items()}

    def start_probe(self) -> None:  # noqa: B027
        """Begin the trial of the next `probe`, if that can run unattended."""

    @abstractmethod
    def probe(self) -> Strength:
        """Check by a real trial that the backend works here. Raises with the cause and the fix if not."""

    def examine(self) -> Strength:
        """The same for `doctor`, which has time for checks that would slow each start."""
        return self.probe()

    @abstractmethod
    def create(self, plan: Plan, size: TerminalSize | None, scratch: Path) -> Creating:
        """Create a sandbox, with a terminal if given a size. `scratch` is an empty folder for this run.

        A slow backend starts work in the call itself, which needs no event loop.
        """

    @abstractmethod
    def confine(self, program: str, *, readable: Sequence[Path], writable: Sequence[Path]) -> Helper:
        """Start a confined helper, as `Confine` describes. It may be called from any thread."""


class Unavailable(ContainmentError):
    """This backend cannot work on this machine as it is."""
