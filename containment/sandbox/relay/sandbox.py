"""All of a sandbox that the relay can do. A backend adds the walls, `attach` and `take_down`."""

import asyncio
import contextlib
import errno
import ipaddress
import os
import signal
import socket
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence

from containment.errors import ContainmentError
from containment.inside.channel import BadMessage, Message
from containment.inside.wire import BadFrame
from containment.policy.plan import Plan
from containment.sandbox.async_channel import first_of
from containment.sandbox.base import Arrival, Process, Sandbox, TerminalSize, Undo, Usage
from containment.sandbox.relay.connection import RelayConnection, Unwrap, field, number_in
from containment.sandbox.relay.process import RelayedProcess

_VERSION = 1
_KILLED = 128 + signal.SIGKILL
_PORTS = 1 << 16
_MEASURE_TIMEOUT, _LISTEN_TIMEOUT = 3, 60


class RelayedSandbox(Sandbox):
    """`wire` leads to the stdin and stdout of `inside.relay`, and is the sandbox's to close.

    Make one, await `configure`, and set `strength`. `connection.ended` tells when the wire has ended, and
    holds the error if the relay broke the protocol. `attached` is as for `RelayedProcess`.
    """

    process: RelayedProcess

    def __init__(
        self,
        wire: socket.socket,
        plan: Plan,
        size: TerminalSize | None,
        unwrap: Unwrap = memoryview,
        attached: int | None = None,
    ) -> None:
        self.plan = plan
        self._is_frozen = False  # by the backend, and the relay with the rest: orders wait for the thaw
        self._greeted = asyncio.Event()
        self._running: dict[int, RelayedProcess] = {}
        self._listeners: dict[int, tuple[int, Callable[[Arrival], None]]] = {}
        self._answer_dns: Callable[[bytes], bytes | None] = lambda _: None
        handlers = {
            "relay": self._on_greeting,
            "exited": self._on_exit,
            "arrived": self._on_arrival,
            "query": self._on_query,
        }
        self.connection = RelayConnection(wire, handlers, unwrap)
        self._loop = asyncio.get_running_loop()
        self._watch = asyncio.create_task(self._await_loss())
        self.process = self._new_process(size, attached)

    @abstractmethod
    async def take_down(self) -> None:
        """End all that is behind the wire, without the relay's help, and return when it is gone."""

    async def explain_loss(self) -> ContainmentError | None:
        """The wire has ended under the command. `process.wait` raises this; with None it reports a kill."""
        return None

    def finish(self, process: RelayedProcess, status: int) -> None:
        """A command has ended, and what it sent over the wire has been delivered."""
        process.end(status)

    async def configure(
        self, landlock: Mapping[str, int], rlimits: Mapping[str, int], seccomp: bytes = b""
    ) -> int:
        """Wait for the relay, and have it bind itself and all it starts. Returns the Landlock version.

        Raises OSError if the wire ends first, or the filter cannot be loaded. It waits without limit.
        """
        await first_of(self._greeted.wait(), asyncio.shield(self.connection.ended))
        answer = await self.connection.ask(
            "configure", landlock=dict(landlock), rlimits=dict(rlimits), seccomp=seccomp.hex()
        )
        return number_in(answer, "landlock", 256)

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
                self.connection.tell("unlisten", listener=number)

        if self._is_frozen:
            self.connection.tell("listen", listener=number, address=address, port=port)
            return undo
        try:
            async with asyncio.timeout(_LISTEN_TIMEOUT):
                await self.connection.ask("listen", number, listener=number, address=address, port=port)
        except BaseException:  # a late yes must open nothing
            await undo()
            raise
        return undo

    async def serve_dns(self, answer: Callable[[bytes], bytes | None]) -> None:
        self._answer_dns = answer
        await self.connection.ask("serve_dns")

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
            await self.connection.ask("dial", number, join, address=address, port=port)
            return theirs.dup()

    async def freeze(self) -> None:
        await self.connection.ask("freeze")

    async def thaw(self) -> None:
        await self.connection.ask("thaw")

    async def close(self) -> None:
        self._watch.cancel()
        self.connection.mux.close()
        self._end_all()
        await self.take_down()

    def usage(self) -> Usage | None:
        """As the relay tells it: good for a display, and not to be trusted with more."""
        measuring = asyncio.run_coroutine_threadsafe(self.connection.ask("measure"), self._loop)
        with contextlib.suppress(OSError):
            answer = measuring.result(_MEASURE_TIMEOUT)
            memory, pids, cpu_ms, kills, refusals = (
                number_in(answer, name, 1 << 62)
                for name in ("memory", "pids", "cpu_ms", "memory_hits", "pids_hits")
            )
            return Usage(memory, pids, cpu_ms / 1000, {"memory": kills, "pids": refusals})
        return None

    async def _await_loss(self) -> None:
        error = await asyncio.shield(self.connection.ended)
        if self.process.number in self._running:
            broken = ContainmentError(
                f"The sandbox was ended, because its relay broke the protocol: {error}.",
                "The work is kept. Review it with care.",
            )
            is_broken = isinstance(error, BadFrame | BadMessage)
            self.process.end((broken if is_broken else await self.explain_loss()) or _KILLED)
        self._end_all()

    def _new_process(self, size: TerminalSize | None, attached: int | None = None) -> RelayedProcess:
        process = RelayedProcess(self.connection, size, attached)
        self._running[process.number] = process
        return process

    def _end_all(self) -> None:
        while self._running:
            self._running.popitem()[1].end(_KILLED)

    def _on_greeting(self, message: Message) -> None:
        if message["relay"] != _VERSION:
            raise BadMessage("the relay is of another version")
        self._greeted.set()

    def _on_exit(self, message: Message) -> None:
        status = number_in(message, "status", 256)
        if process := self._running.pop(field(message, "exited", int), None):
            self.finish(process, status)

    def _on_arrival(self, message: Message) -> None:
        mux, number = self.connection.mux, number_in(message, "arrived", 1 << 32)
        if number % 2 or number in mux.streams:
            raise BadMessage("a stream's number is not the relay's to give")
        try:
            address = str(ipaddress.ip_address(field(message, "address", str).partition("%")[0]))
        except ValueError:
            raise BadMessage("a connection was made to something that is no address") from None
        peer_port = number_in(message, "peer_port", _PORTS)
        listener = self._listeners.get(field(message, "listener", int))
        if not listener or mux.is_full:
            mux.refuse(number)
            return
        try:
            theirs, ours = _socket_pair()
        except OSError:
            mux.refuse(number)
            return
        port, accept = listener  # the port is the one that was opened, whatever the relay says
        mux.join(number, ours.detach())
        accept(Arrival(theirs, address, port, peer_port))

    def _on_query(self, message: Message) -> None:
        try:
            packet = bytes.fromhex(field(message, "query", str))
        except ValueError:
            raise BadMessage("a query is not hexadecimal") from None
        sender = field(message, "sender", str)
        if reply := self._answer_dns(packet):
            self.connection.tell("reply", packet=reply.hex(), sender=sender)


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    theirs, ours = socket.socketpair()
    theirs.setblocking(False)
    return theirs, ours
