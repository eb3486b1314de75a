"""The interface of a backend that keeps a running session's areas on another machine."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from containment.errors import ContainmentError
from containment.policy.plan import Area

if TYPE_CHECKING:
    from containment.sandbox.base import Helper


class Unreachable(ContainmentError):
    """The other machine does not answer, or no longer takes the person's login. It may do so again."""


class RemoteEnded(ContainmentError):
    """What ran on the other machine has ended, and will not come back."""


class RemoteOutOfMemory(RemoteEnded):
    """The container was killed at its memory limit."""


class Storage(ABC):
    """One run's areas on another machine. They start empty. Methods block, each for a limited time."""

    key: str  # by which `remote.storage.find_storage` finds it after a crash
    where: str  # for messages, as in "pod x of namespace y"
    mount_points: Collection[Path] = ()  # places within the areas that must be neither replaced nor removed

    @abstractmethod
    def place(self, area: Area) -> Path:
        """Where the helper finds the area."""

    @abstractmethod
    def start_helper(self) -> "Helper":
        """Start the confined helper there, once the storage is ready. Raises Unreachable or RemoteEnded."""

    @abstractmethod
    def release(self) -> bool:
        """Delete it, with all that runs on it. False if that is left to `prune`."""

    @abstractmethod
    def close(self) -> None:
        """Leave it to `prune`."""
