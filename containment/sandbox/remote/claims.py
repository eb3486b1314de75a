"""Remembers each run's containers until they are removed, so that those of a crashed run are found."""

import contextlib
import fcntl
import importlib
import json
from pathlib import Path
from typing import IO

from containment.directories import remote_directory
from containment.sandbox.remote.containers import RemoteContainers

_FORMAT = 1
_KINDS = {"kubernetes": ("kubernetes.pod", "Pod"), "ssh": ("ssh.containers", "SshContainers")}


class RemoteClaim:
    """A file that names the containers. Whoever uses them holds its lock."""

    def __init__(self, file: IO[str], containers: RemoteContainers, session: str) -> None:
        self._file = file
        self.path, self.containers, self.session = Path(file.name), containers, session
        self.key = self.path.stem

    @classmethod
    def make(cls, containers: RemoteContainers, session: str) -> "RemoteClaim":
        """Call it before the containers are made. Their address has a "kind" and a unique "name"."""
        remote_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        file = open(remote_directory() / f"{containers.address['name']}.json", "x")  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)
        print(
            json.dumps({"format": _FORMAT, "session": session, **containers.address}), file=file, flush=True
        )
        return cls(file, containers, session)

    @classmethod
    def take(cls, key: str) -> "RemoteClaim | None":
        """Lock a claim that nobody holds. None if it is held, gone, damaged or newer."""
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError), contextlib.ExitStack() as undo:
            file = undo.enter_context(open(remote_directory() / f"{key}.json"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            claim = cls(file, *_read(file))
            undo.pop_all()
            return claim
        return None

    def remove_containers(self) -> None:
        """Remove them, and the claim. If that raises, the claim is left for `prune`."""
        if not self._file.closed:
            with self._file:
                self.containers.remove()
                self.path.unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()


def _read(file: IO[str]) -> tuple[RemoteContainers, str]:
    """The containers that a claim names, and their session."""
    if (address := dict(json.load(file))).pop("format") != _FORMAT:
        raise ValueError("another format")
    session, (module, name) = address.pop("session"), _KINDS[address["kind"]]
    return getattr(importlib.import_module(f"containment.sandbox.{module}"), name)(address), session


def containers_of(key: str) -> RemoteContainers:
    """The containers of a running session, whose supervisor keeps the claim."""
    with open(remote_directory() / f"{key}.json") as file:
        return _read(file)[0]


def claim_keys() -> list[str]:
    return sorted(file.stem for file in remote_directory().glob("*.json"))
