"""A run's volume as a `Storage`, with the confined helper in the container beside the sandbox's."""

import io
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO

from containment.errors import ContainmentError
from containment.policy.plan import Area
from containment.sandbox.base import Helper
from containment.sandbox.remote.claims import RemoteClaim
from containment.sandbox.remote.containers import RemoteStream, StreamReader
from containment.sandbox.remote.layout import CONTACT, HELPERS_PROGRAMS, PLACES, PYTHON, UPLOADED_AREAS
from containment.sandbox.storage import Storage


class RemoteStorage(Storage):
    """`await_upload` returns once containment's programs are there, or raises why they never will be."""

    def __init__(
        self, claim: RemoteClaim, await_upload: Callable[[], object] = tuple, points: Collection[Path] = ()
    ) -> None:
        self._claim = claim
        self._await_upload = await_upload
        self._may_have_ended = not points  # otherwise they have only just started
        self.key, self.where, self.mount_points = claim.key, claim.containers.where, points

    def place(self, area: Area) -> Path:
        return PLACES[area]

    def start_helper(self) -> Helper:
        self._await_upload()
        containers, may_have_ended = self._claim.containers, self._may_have_ended
        self._may_have_ended = True
        if may_have_ended and (ended := containers.why_ended("helper")):
            raise ended
        writable = (str(place) for area, place in PLACES.items() if area not in UPLOADED_AREAS)
        command = [*PYTHON, str(HELPERS_PROGRAMS), "remote_helper", str(CONTACT), *writable]
        return _RemoteHelper(containers.run("helper", command))

    def release(self) -> bool:
        try:
            self._claim.remove_containers()
        except ContainmentError:
            return False
        return True

    def close(self) -> None:
        self._claim.close()


def find_storage(key: str) -> Storage | None:
    """The storage of a run whose supervisor has died, unless it is known to be removed."""
    return RemoteStorage(claim) if (claim := RemoteClaim.take(key)) else None


class _RemoteHelper:
    def __init__(self, stream: RemoteStream) -> None:
        self.stdin: IO[bytes] = stream.socket.makefile("wb")
        self.stdout: IO[bytes] = io.BufferedReader(StreamReader(stream), 1 << 18)
        self.kill = stream.close

    def wait(self, timeout: float | None = None) -> int:
        return 0
