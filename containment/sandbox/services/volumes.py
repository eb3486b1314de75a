"""A service's volumes: in the engine while a service uses them, and otherwise archives of the session's."""

import asyncio
import contextlib
import hashlib
import io
import os
import socket
from collections.abc import Callable
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.service_keeper import PIECE, VOLUME
from containment.sandbox.containers.attached import OutputSplitter, StdoutReader
from containment.sandbox.services.group import ContainerGroup
from containment.text import plain
from containment.units import format_size

_FORMAT = 1
_ANSWER_TIMEOUT = 120
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID")  # to read and make files of any owner


class VolumeKeeper:
    """The host's side of `inside/service_keeper.py`. Every method blocks, and raises OSError if it fails."""

    def __init__(self, group: ContainerGroup, name: str, volume: str) -> None:
        group.create(name, group.helper_config(["service_keeper"], _CAPABILITIES, (volume, VOLUME)))
        self._stream = group.start(name, stdin=True)
        self._stream.settimeout(_ANSWER_TIMEOUT)
        self._output = io.BufferedReader(StdoutReader(self._stream, OutputSplitter()), PIECE)

    def measure(self) -> int:
        self._stream.sendall(b"measure\n")
        return self._number()

    def unpack(self, archive: Path) -> bool:
        """False if the archive is damaged."""
        with archive.open("rb") as file:
            self._stream.sendall(b"unpack %d\n" % os.fstat(file.fileno()).st_size)
            while piece := file.read(PIECE):
                self._stream.sendall(piece)
        return self._answer() == "ok"

    def pack(self, archive: Path, limit: int) -> None:
        archive.parent.mkdir(mode=0o700, exist_ok=True)
        draft = archive.with_suffix(".draft")
        self._stream.sendall(b"pack\n")
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                while size := self._number():
                    if file.tell() + size > limit:
                        raise OSError(f"it is larger than {format_size(limit)}")
                    file.write(self._output.read(size))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(archive)
        finally:
            draft.unlink(missing_ok=True)

    def close(self) -> None:
        with contextlib.suppress(OSError), self._stream:
            self._stream.shutdown(socket.SHUT_RDWR)

    def _number(self) -> int:
        if not (answer := self._answer()).isdecimal():
            raise OSError("its container's answer makes no sense")
        return int(answer)

    def _answer(self) -> str:
        line = self._output.readline(200).decode(errors="replace")
        if line.startswith("!") or not line.endswith("\n"):
            raise OSError(plain(line[1:].strip()) or "its container has gone")
        return line.strip()


class SessionVolume:
    """One volume, which several services may use. `title` tells it from the session's others."""

    def __init__(
        self, group: ContainerGroup, title: str, folder: Path, limit: int, notify: Callable[[str], None]
    ) -> None:
        self.archive = folder / f"{_FORMAT}-{hashlib.sha256(title.encode()).hexdigest()[:24]}.tar"
        self.name = ""  # the engine's, while it is in use
        self.is_worth_saving = False  # a half-made database would keep the service from ever starting
        self._group, self._title, self._limit, self._notify = group, plain(title), limit, notify
        self._keeper: VolumeKeeper | None = None
        self._prefix = ""
        self._users = 0
        self._lock = asyncio.Lock()

    async def take(self) -> None:
        """Put it in the engine, with what was saved. Call `release` even if this fails."""
        self._users += 1
        async with self._lock:
            if not self.name:
                await asyncio.to_thread(self._restore)

    async def release(self) -> None:
        async with self._lock:
            self._users -= 1
            if not self._users:
                await asyncio.to_thread(self._save_and_remove)

    async def measure(self) -> int:
        async with self._lock:
            return await asyncio.to_thread(lambda: self._kept().measure())

    def _kept(self) -> VolumeKeeper:
        """Started late: the engine fills a new volume from the image of the first container to use it."""
        if not self._keeper:
            self._keeper = VolumeKeeper(self._group, f"{self._prefix}keeper", f"{self._prefix}volume")
        return self._keeper

    def _restore(self) -> None:
        self._prefix = self._group.new_prefix()
        name = self._group.create_volume(f"{self._prefix}volume")
        try:
            is_damaged = self.archive.exists() and not self._kept().unpack(self.archive)
        except OSError as error:
            raise ContainmentError(
                f"The saved data of {self._title} could not be restored: {error.strerror or error}.",
                f"Try again, or delete {self.archive} to start without it.",
            ) from None
        if is_damaged:
            aside = self.archive.replace(self.archive.with_suffix(".damaged"))
            self._notify(f"The saved data of {self._title} is damaged, so it starts anew. It is in {aside}.")
            self._remove()
            self._restore()
        else:
            self.name = name

    def _save_and_remove(self) -> None:
        try:
            if self.is_worth_saving:
                self._kept().pack(self.archive, self._limit)
        except (OSError, ContainmentError) as error:
            why = error.cause if isinstance(error, ContainmentError) else getattr(error, "strerror", None)
            self._notify(
                f"The data of {self._title} was not saved: {str(why or error).rstrip('.')}. "
                "What was written there since its service started is lost."
            )
        finally:
            self._remove()

    def _remove(self) -> None:
        if self._keeper:
            self._keeper.close()
        if self._prefix:
            self._group.remove(self._prefix)
        self._keeper, self._prefix, self.name, self.is_worth_saving = None, "", "", False
