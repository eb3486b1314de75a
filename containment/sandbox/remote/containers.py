"""The interface by which a remote backend makes, reaches and removes one run's two containers."""

import io
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from containment.sandbox.remote.layout import RemoteLayout
from containment.sandbox.storage import RemoteEnded

ContainerName = Literal["sandbox", "helper"]


class RemoteStream(ABC):
    """A command's stdin and stdout. If the command cannot be started, the stream just ends."""

    socket: socket.socket  # blocking
    unwrap: Callable[[memoryview], bytes | memoryview] = memoryview  # strips what an engine adds to stdout

    @abstractmethod
    def stderr(self) -> str:
        """The end of what the command and its carrier have complained of. It is not to be trusted."""

    @abstractmethod
    def close(self) -> None:
        """End the stream at once, waking whoever waits on it. The command may live on."""


class StreamReader(io.RawIOBase):
    """A stream's stdout, as a file."""

    def __init__(self, stream: RemoteStream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while data := self._stream.socket.recv(len(buffer)):
            if output := self._stream.unwrap(memoryview(data)):
                buffer[: len(output)] = output
                return len(output)
        return 0


class RemoteContainers(ABC):
    """One run's containers. Making the object contacts nobody.

    Methods block, each for a limited time, and any thread may call them. Each raises `Unreachable` if the
    other machine does not answer or refuses the login.
    """

    # All that the class needs to find them again, whatever the person's settings are by then. No secrets.
    address: Mapping[str, str]
    where: str  # for messages, as in "container x on y"

    @abstractmethod
    def __init__(self, address: Mapping[str, str]) -> None: ...

    @abstractmethod
    def start_helper_container(self, layout: RemoteLayout) -> None:
        """Return once commands can run in it. Raises with the cause and the fix if they never will."""

    @abstractmethod
    def start_sandbox_container(self, layout: RemoteLayout) -> None:
        """The same for the sandbox's container. It is called after the upload."""

    @abstractmethod
    def run(self, container: ContainerName, command: Sequence[str]) -> RemoteStream:
        """Run one more command in a container."""

    @abstractmethod
    def why_ended(self, container: ContainerName) -> RemoteEnded | None:
        """Why the container has ended: deleted, evicted, out of memory, or by itself. None if it runs."""

    @abstractmethod
    def remove(self) -> None:
        """Remove both containers and the volume, or what there is of them."""
