"""The control socket, from the supervisor's side. It lies in a folder that no sandbox sees."""

import asyncio
import contextlib
import os
import select
import signal
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any

from containment.errors import ContainmentError
from containment.inside.channel import Channel, Message
from containment.sandbox import listeners
from containment.sandbox.async_channel import AsyncChannel, first_of
from containment.sandbox.base import Process, TerminalSize
from containment.session.control import failure, socket_address
from containment.session.journal import Journal

if TYPE_CHECKING:
    from containment.session.control_handler import ControlHandler


async def forward_controls(front: AsyncChannel, process: Process) -> None:
    """Pass a front end's wishes on to its command, until it says stop or goes away."""
    with contextlib.suppress(OSError):
        while (message := await front.receive()) and "stop" not in message:
            if "resize" in message:
                await process.resize(TerminalSize(*message["resize"]))
            elif "signal" in message:
                await process.signal(message["signal"])


def _has_left(caller: AsyncChannel) -> bool:
    """A caller that gave up on a suspended supervisor was told that nothing had been done."""
    poll = select.poll()
    poll.register(caller.channel.stream, select.POLLHUP)
    return bool(poll.poll(0))


class ControlServer:
    def __init__(self, path: Path, handler: "ControlHandler", journal: Journal) -> None:
        self._path = path
        self._handler = handler
        self._journal = journal
        self._tasks: set[asyncio.Task[None]] = set()
        self._accepting: asyncio.Task[None] | None = None
        self._watchers: set[socket.socket] = set()
        self._closing = asyncio.Event()

    async def __aenter__(self) -> "ControlServer":
        return self

    def open(self) -> None:
        self._path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with socket_address(self._path) as address:
            listener.bind(address)
        listener.listen(socket.SOMAXCONN)  # each caller of a suspended supervisor takes a place
        self._accepting = asyncio.create_task(listeners.accept_streams(listener, self._accept))
        self._journal.on_growth = self._wake_watchers

    async def __aexit__(self, *_: object) -> None:
        self._path.unlink(missing_ok=True)
        if self._accepting:
            await listeners.cancel(self._accepting)
        self._closing.set()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)

    def _wake_watchers(self) -> None:
        """From any thread. A watcher that has not read the last nudge needs no other."""
        for watcher in tuple(self._watchers):
            with contextlib.suppress(OSError):
                watcher.send(b"\n")

    def _accept(self, stream: socket.socket) -> None:
        task = asyncio.create_task(self._serve(AsyncChannel(Channel(stream, descriptors=False))))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, caller: AsyncChannel) -> None:
        with contextlib.closing(caller), contextlib.suppress(ConnectionError):
            if (message := await caller.receive()) is None or _has_left(caller):
                return
            try:
                await self._dispatch(caller, message)
            except ContainmentError as error:
                await caller.send(failure(error))
            except OSError as error:
                await caller.send(failure(ContainmentError.of(error)))

    async def _dispatch(self, caller: AsyncChannel, message: Message) -> None:
        method, params = message.get("method"), message.get("params")
        if not isinstance(method, str) or not isinstance(params, dict):
            raise ContainmentError(
                "That is not a call.", "Use the version of containment that started the session."
            )
        if method == "watch":
            await self._watch(caller)
        elif method == "exec":
            await self._exec(caller, **params)
        else:
            result = await self._handler.call(method, params)
            if method == "stop":
                await self._closing.wait()
            await caller.send({"result": result})

    async def _watch(self, caller: AsyncChannel) -> None:
        self._watchers.add(caller.channel.stream)
        try:
            self._wake_watchers()
            await first_of(caller.receive(), self._closing.wait())
        finally:
            self._watchers.discard(caller.channel.stream)

    async def _exec(self, caller: AsyncChannel, command: list[str], size: Any) -> None:
        process = await self._handler.exec(command, size and TerminalSize(*size))
        try:
            started = {"name": self._path.parent.name, "notices": [], "streams": len(process.streams)}
            await caller.send(started, process.streams)
        finally:
            for stream in process.streams:
                os.close(stream)
        if await first_of(process.wait(), forward_controls(caller, process)) is None:
            await process.signal(signal.SIGHUP)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 2)
            await process.signal(signal.SIGKILL)
        await caller.send({"ending": {"status": await process.wait(), "reason": "exited"}})
