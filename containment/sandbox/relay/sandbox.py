"""The base of the container and microVM sandboxes. A backend adds isolation, `attach` and `take_down`."""

import asyncio
import contextlib
import errno
import ipaddress
import os
import socket
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.init_messages import CommandExited, Configure
from containment.inside.messages import BadMessage, Message
from containment.inside.mux import Mux, Unwrap
from containment.inside.relay_messages import (
    Accepted,
    Dial,
    DnsPacket,
    Listen,
    RelayAction,
    RelayReady,
    Unlisten,
)
from containment.inside.wire import BadFrame
from containment.policy.plan import Plan
from containment.sandbox.async_channel import first_of
from containment.sandbox.base import Arrival, Process, Sandbox, TerminalSize, Undo, Usage
from containment.sandbox.commands import KILLED
from containment.sandbox.layers import ShownLayers
from containment.sandbox.relay.connection import RelayConnection
from containment.sandbox.relay.process import RelayedProcess

KILLED_FOR_MEMORY = Usage(0, 0, 0, {"memory": 1 << 30})  # more often than was known before
_MEASURE_TIMEOUT, _LISTEN_TIMEOUT = 3, 60


class RelayedSandbox(Sandbox):
    """A sandbox that is run through `inside.relay`. It owns `wire`, the socket to the relay.

    Make one, await `configure`, and set `strength`. `connection.ended` tells when the wire has ended, and
    holds the error if the relay broke the protocol. `attached` is as for `RelayedProcess`.
    """

    process: RelayedProcess
    _layers: ShownLayers | None = None
    _mux_class: type[Mux] = Mux

    def __init__(
        self,
        wire: socket.socket | None,
        plan: Plan,
        size: TerminalSize | None,
        unwrap: Unwrap = memoryview,
        attached: int | None = None,
    ) -> None:
        self.plan = plan
        self._is_frozen = False  # by the backend, and the relay with the rest: requests wait for the thaw
        self._is_ready = asyncio.Event()
        self._running: dict[int, RelayedProcess] = {}
        self._listeners: dict[int, tuple[int, Callable[[Arrival], None]]] = {}
        self._answer_dns: Callable[[bytes], bytes | None] = lambda _: None
        self.connection = RelayConnection(wire, self._on_event, unwrap, self._mux_class)
        self._loop = asyncio.get_running_loop()
        self._watch = asyncio.create_task(self._await_loss())
        self.process = self._new_process(size, attached)

    @abstractmethod
    async def take_down(self) -> None:
        """End all that is behind the wire, without the relay's help, and return when it is gone."""

    async def explain_loss(self) -> ContainmentError | None:
        """Why the wire ended under the command, for `process.wait` to raise. With None it reports a kill."""
        return None

    def finish(self, process: RelayedProcess, status: int) -> None:
        """Called once a command has ended, and what it sent over the wire has been delivered."""
        process.end(status)

    async def configure(
        self, landlock: Mapping[str, int], rlimits: Mapping[str, int], seccomp: bytes = b""
    ) -> int:
        """Wait for the relay, and have it restrict itself and all it starts. Returns the Landlock version.

        Raises OSError if the wire ends first, or the filter cannot be loaded. It waits without limit.
        """
        await first_of(self._is_ready.wait(), asyncio.shield(self.connection.ended))
        request = Configure(next(self.connection.numbers), landlock, rlimits, seccomp)
        return (await self.connection.ask(request)).landlock

    async def start(self) -> None:
        await self.process.start(self.plan.command, self.plan)

    async def exec(self, command: Sequence[str], size: TerminalSize | None) -> Process:
        process = self._new_process(size)
        try:
            await process.start(command, self.plan)
        except (ContainmentError, asyncio.CancelledError):
            for stream in process.streams:
                os.close(stream)
            raise
        return process

    async def listen(self, address: str, port: int, accept: Callable[[Arrival], None]) -> Undo:
        number = next(self.connection.numbers)
        self._listeners[number] = (port, accept)

        async def undo() -> None:
            # It waits for no answer: a door shuts whether or not the relay agrees.
            if self._listeners.pop(number, None):
                self.connection.mux.send(Unlisten(number))

        try:
            async with asyncio.timeout(_LISTEN_TIMEOUT):
                await self._open_listener(Listen(number, number, address, port))
        except BaseException:  # a late success must open nothing
            await undo()
            raise
        return undo

    async def _open_listener(self, request: Listen) -> None:
        if self._is_frozen:
            request.id = 0
            self.connection.mux.send(request)
        else:
            await self.connection.ask(request)

    async def serve_dns(self, answer: Callable[[bytes], bytes | None]) -> None:
        self._answer_dns = answer
        await self.connection.act("serve_dns")

    async def dial(self, port: int) -> socket.socket:
        try:
            return await self._dial("127.0.0.1", port)
        except ConnectionError as refusal:
            with contextlib.suppress(OSError):
                return await self._dial("::1", port)
            raise refusal

    async def _dial(self, address: str, port: int) -> socket.socket:
        mux, number = self.connection.mux, next(self.connection.numbers)
        if mux.is_full:
            raise OSError(errno.EMFILE, "The sandbox has too many connections")
        theirs, ours = _socket_pair()

        def join() -> None:
            if ours.fileno() < 0:  # the caller has given up
                mux.refuse(number)
            else:
                mux.join(number, ours.detach())

        with ours, theirs:
            await self.connection.ask(Dial(number, address, port), join)
            return theirs.dup()

    async def show_layers(self, layers: Sequence[Path]) -> None:
        if not self._layers:
            await super().show_layers(layers)
        elif self.connection.mux.is_open:  # otherwise the sandbox has gone, and its packages with it
            await self._layers.show(layers)

    @contextlib.asynccontextmanager
    async def _releasing_layers(self) -> AsyncIterator[None]:
        """Around a thaw: the commands stay stopped until the changes that the freeze has held are made."""
        if not self._layers:
            yield
            return
        if has_changes := self._layers.has_held_changes:
            self.connection.mux.send(RelayAction(0, "freeze"))
        yield
        await self._layers.release()
        if has_changes:
            self.connection.mux.send(RelayAction(0, "thaw"))

    def _end_with(self, error: ContainmentError) -> None:
        if self.connection.mux.is_open:
            self.process.end(error)
            self.connection.mux.close()

    async def freeze(self) -> None:
        await self.connection.act("freeze")

    async def thaw(self) -> None:
        await self.connection.act("thaw")

    async def close(self) -> None:
        self._watch.cancel()
        self.connection.mux.close()
        self._end_all()
        await self.take_down()
        if self._layers:
            await self._layers.close()

    def usage(self) -> Usage | None:
        """The usage that the relay reports: good for a display, and not to be trusted with more."""
        measuring = asyncio.run_coroutine_threadsafe(self.connection.act("measure"), self._loop)
        with contextlib.suppress(OSError):
            if used := measuring.result(_MEASURE_TIMEOUT).usage:
                hits = {"memory": used.memory_hits, "pids": used.pids_hits}
                return Usage(used.memory, used.pids, used.cpu_ms / 1000, hits)
        return None

    async def _await_loss(self) -> None:
        error = await asyncio.shield(self.connection.ended)
        if self.process.number in self._running:
            broken = ContainmentError(
                f"The sandbox was ended, because its relay broke the protocol: {error}.",
                "The work is kept. Review it with care.",
            )
            is_broken = isinstance(error, BadFrame | BadMessage)
            self.process.end((broken if is_broken else await self.explain_loss()) or KILLED)
        self._end_all()

    def _new_process(self, size: TerminalSize | None, attached: int | None = None) -> RelayedProcess:
        process = RelayedProcess(self.connection, size, attached)
        self._running[process.number] = process
        return process

    def _end_all(self) -> None:
        while self._running:
            self._running.popitem()[1].end(KILLED)

    def _on_event(self, message: Message) -> None:
        match message:
            case RelayReady():
                self._is_ready.set()
            case CommandExited() if process := self._running.pop(message.id, None):
                self.finish(process, message.status)
            case DnsPacket() if reply := self._answer_dns(message.packet):
                self.connection.mux.send(DnsPacket(reply, message.client))
            case Accepted():
                self._on_accepted(message)

    def _on_accepted(self, message: Accepted) -> None:
        mux, listener = self.connection.mux, self._listeners.get(message.listener)
        if message.stream in mux.streams:
            raise BadMessage("a stream's number is in use")
        if not listener or mux.is_full:
            mux.refuse(message.stream)
            return
        try:
            theirs, ours = _socket_pair()
        except OSError:
            mux.refuse(message.stream)
            return
        port, accept = listener  # the port is the one that was opened, whatever the relay says
        mux.join(message.stream, ours.detach())
        accept(Arrival(theirs, str(ipaddress.ip_address(message.address)), port, message.peer_port))


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    theirs, ours = socket.socketpair()
    theirs.setblocking(False)
    return theirs, ours
