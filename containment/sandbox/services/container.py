"""A service's own container: its output, its health check, its size and its end."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any, TypeVar

from containment.sandbox.base import Unavailable
from containment.sandbox.containers.attached import OutputSplitter, take_socket
from containment.sandbox.services.config import HealthProbe
from containment.sandbox.services.group import ContainerGroup
from containment.text import plain

T = TypeVar("T")

_MAX_LINES = 15
_READ_SIZE, _READ_PAUSE = 1 << 20, 0.02  # so that a flood of output cannot keep a core busy
_LAST_OUTPUT_SECONDS = 2


class ServiceOutput:
    """Reads an attached stream to its end, and keeps the last lines."""

    def __init__(self, stream: socket.socket) -> None:
        self._splitter = OutputSplitter(stdout_too=True)
        self.reading = asyncio.create_task(self._read(stream))

    def __str__(self) -> str:
        lines = list(filter(str.strip, self._splitter.stderr.splitlines()))[-_MAX_LINES:]
        return "\n".join(f"  {plain(line.expandtabs(2))}" for line in lines)

    async def _read(self, stream: socket.socket) -> None:
        with stream, contextlib.suppress(OSError):
            stream.setblocking(False)
            while data := await asyncio.get_running_loop().sock_recv(stream, _READ_SIZE):
                self._splitter(data)
                await asyncio.sleep(_READ_PAUSE)


class ServiceContainer:
    output: ServiceOutput
    ended: asyncio.Task[str]  # "" if it exited with status 0, or else how it ended

    def __init__(self, group: ContainerGroup, name: str) -> None:
        self._group, self._name, self._api = group, name, group.engine.api

    async def start(self, request: dict[str, Any], files: bytes | None) -> None:
        await asyncio.to_thread(self._group.create, self._name, request)
        if files:
            await self._call(lambda: self._copy_in(files))
        self.output = ServiceOutput(await asyncio.to_thread(self._group.start, self._name, stdin=False))
        self.ended = asyncio.create_task(self._wait())

    def _copy_in(self, archive: bytes) -> None:
        """Not `put_archive`, with which Podman gives the files to the container's user."""
        address = f"{self._api.base_url}/v{self._api.api_version}/containers/{self._name}/archive"
        options = {"path": "/", "copyUIDGID": "false"}
        answer = self._api.put(address, params=options, data=archive, timeout=self._api.timeout)
        if not answer.ok:
            raise self._group.engine.failure(answer.text)

    async def _wait(self) -> str:
        try:
            status = (await self._call(lambda: self._api.wait(self._name)))["StatusCode"]
            state = (await self._call(lambda: self._api.inspect_container(self._name)))["State"]
        except Unavailable:
            return f"was removed, or {self._group.engine.name} has stopped"
        await asyncio.wait([self.output.reading], timeout=_LAST_OUTPUT_SECONDS)
        if status and state.get("OOMKilled"):
            return "was killed at its memory limit"
        return f"exited with status {status}" if status else ""

    async def check_health(self, probe: HealthProbe) -> str | None:
        """None if the check passes, or else what it printed."""
        try:
            run = await self._call(lambda: self._api.exec_create(self._name, probe.command))
            output = ServiceOutput(
                await self._call(lambda: take_socket(self._api.exec_start(run, socket=True)))
            )
            async with asyncio.timeout(probe.timeout):
                await output.reading
                while (result := await self._call(lambda: self._api.exec_inspect(run)))["Running"]:
                    await asyncio.sleep(_READ_PAUSE)
        except Unavailable as error:
            return f"  {error.cause}"
        except TimeoutError:
            return f"  (no answer within {probe.timeout:g} seconds)"
        return str(output) if result["ExitCode"] else None

    async def written(self) -> int:
        """The bytes that it has written outside its volumes."""

        def ask() -> int:
            address = f"{self._api.base_url}/v{self._api.api_version}/containers/{self._name}/json"
            answer = self._api.get(address, params={"size": "true"}, timeout=self._api.timeout)
            return int(answer.json().get("SizeRw") or 0) if answer.ok else 0

        return await self._call(ask)

    async def stop(self, signal: str, patience: float) -> None:
        """Ask it to end, and wait a while. Removing it does the rest."""
        if not self.ended.done():
            with contextlib.suppress(Unavailable):
                await self._call(lambda: self._api.kill(self._name, signal))
                await asyncio.wait([self.ended], timeout=patience)

    async def _call(self, function: Callable[[], T]) -> T:
        with self._group.engine.translating_errors():
            return await asyncio.to_thread(function)
