"""Remembers each run's containers until they are removed, so that those of a crashed run are found."""

import contextlib
import fcntl
import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from containment.directories import state_directory
from containment.sandbox.remote.containers import RemoteContainers

_FORMAT = 1
_KINDS = {"kubernetes": ("kubernetes.pod", "Pod"), "ssh": ("ssh.containers", "SshContainers")}


def _folder() -> Path:
    return state_directory() / "remote"


class RemoteClaim:
    """A file that names the containers. Whoever uses them holds its lock."""

    def __init__(self, file: IO[str], containers: RemoteContainers, session: str) -> None:
        self._file = file
        self.key, self.containers, self.session = Path(file.name).stem, containers, session

    @classmethod
    def make(cls, containers: RemoteContainers, session: str) -> "RemoteClaim":
        """Call it before the containers are made. Their address has a "kind" and a unique "name"."""
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        file = open(_folder() / f"{containers.address['name']}.json", "x")  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)
        print(
            json.dumps({"format": _FORMAT, "session": session, **containers.address}), file=file, flush=True
        )
        return cls(file, containers, session)

    @classmethod
    def take(cls, key: str) -> "RemoteClaim | None":
        """Lock a claim that nobody holds. None if it is held, gone, damaged or newer."""
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError), contextlib.ExitStack() as undo:
            file = undo.enter_context(open(_folder() / f"{key}.json"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (address := dict(json.load(file))).pop("format") == _FORMAT:
                session, (module, name) = address.pop("session"), _KINDS[address["kind"]]
                containers = getattr(importlib.import_module(f"containment.sandbox.{module}"), name)(address)
                undo.pop_all()
                return cls(file, containers, session)
        return None

    def remove_containers(self) -> None:
        """Remove them, and the claim. If that raises, the claim is left for `prune`."""
        if not self._file.closed:
            with self._file:
                self.containers.remove()
                Path(self._file.name).unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()


def unheld_claims() -> Iterator[RemoteClaim]:
    for file in sorted(_folder().glob("*.json")):
        if claim := RemoteClaim.take(file.stem):
            with contextlib.closing(claim):
                yield claim
