"""The host's side of a holder (`inside/service_holder.py`), and the network that the holders make."""

import asyncio
import contextlib
import itertools
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from containment.errors import ContainmentError
from containment.inside import service_messages as messages
from containment.inside.messages import Message
from containment.inside.mux import INWARD, OUTWARD, Mux
from containment.policy.compose.spec import ServiceSpec
from containment.policy.plan import Mount
from containment.sandbox.containers.attached import OutputSplitter
from containment.sandbox.services.group import ContainerGroup

MAX_SERVICES = 16
_ANSWER_TIMEOUT, _START_TIMEOUT = 30, 120
_MAX_MESSAGE = 4096
# To make links, to read containment's code, which is the person's, and to take ids that no service has.
_CAPABILITIES = ("NET_ADMIN", "DAC_OVERRIDE", "SETGID")
_Answer = tuple[messages.HolderReply, socket.socket | None]


class ServiceHolder:
    """One holder. Its requests raise ConnectionError if they fail, or if it has gone."""

    def __init__(self, group: ContainerGroup, name: str, spec: ServiceSpec, number: int) -> None:
        self.name, self.number = name, number
        self.hostname = (spec.hostname or spec.name)[:63]
        self.host_names = dict.fromkeys((*spec.host_names, self.hostname))
        self.details: dict[str, Any] = {}  # as the engine describes its container
        self._group = group
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[_Answer]] = {}
        self._splitter = OutputSplitter()
        self._stack = contextlib.ExitStack()
        self._handover: socket.socket | None = None
        self._mux: Mux | None = None

    async def start(self, scratch: Path) -> None:
        with contextlib.ExitStack() as stack:
            # An engine in a virtual machine cannot pass sockets out, so there the bytes go over the stream.
            is_local = self._group.engine.facts.shares_host
            path, listener = stack.enter_context(_listening(scratch)) if is_local else (None, None)
            mounts = [Mount(path, Path(messages.HANDOVER))] if path else []
            stream = await asyncio.to_thread(self._run, mounts)
            wire, loop = (stream.fileno(), stream.fileno()), asyncio.get_running_loop()
            windows = INWARD, OUTWARD
            self._mux = Mux(loop, wire, self, messages.FROM_HOLDER, _MAX_MESSAGE, windows, self._splitter)
            self._stack.callback(self._mux.close)
            try:
                ready, _ = await self._answer(0, _START_TIMEOUT)
            except ConnectionError as error:
                raise self._group.engine.failure(self._splitter.stderr[-500:] or str(error)) from None
            if listener and ready.passes_socket:
                self._handover = self._stack.enter_context(listener.accept()[0])
                self._handover.setblocking(False)

    def _run(self, mounts: list[Mount]) -> socket.socket:
        command = ["service_holder", str(self.number)]
        links = self._group.links, messages.LINKS
        config = self._group.helper_config(command, _CAPABILITIES, links, *mounts)
        # Only so does the engine make an /etc/hosts that the holder can write. Its network is still "none".
        config |= {"NetworkDisabled": False, "Hostname": self.hostname}
        config["HostConfig"]["ReadonlyRootfs"] = False
        self._group.create(self.name, config)
        stream = self._stack.enter_context(self._group.start(self.name, stdin=True))
        with self._group.engine.translating_errors():
            self.details = self._group.engine.api.inspect_container(self.name)
        return stream

    def close(self) -> None:
        self._stack.close()

    async def ask(self, request: messages.HolderRequest) -> messages.HolderReply:
        request.id = next(self._ids)
        self._open_mux().send(request)
        return (await self._answer(request.id, _ANSWER_TIMEOUT))[0]

    async def dial(self, port: int) -> socket.socket:
        mux, number = self._open_mux(), next(self._ids)
        with contextlib.ExitStack() as undo:
            if not self._handover:
                if mux.is_full:
                    raise ConnectionError("too many connections are open")
                near, far = socket.socketpair()
                undo.enter_context(near)
                undo.callback(mux.refuse, number)
                undo.callback(mux.join(number, far.detach()).close)
            mux.send(messages.DialPort(number, port))
            _, passed = await self._answer(number, _ANSWER_TIMEOUT)
            if self._handover and not passed:
                raise ConnectionError("too many files are open")
            undo.pop_all()
        return passed or near

    def _open_mux(self) -> Mux:
        if not (self._mux and self._mux.is_open):
            raise ConnectionError("it is not running")
        return self._mux

    async def _answer(self, number: int, timeout: float) -> _Answer:
        self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            self._open_mux()
            async with asyncio.timeout(timeout):
                reply, stream = await self._waiting[number]
        except TimeoutError:
            raise ConnectionError("it does not answer") from None
        finally:
            del self._waiting[number]
        if reply.error:
            raise ConnectionError(reply.error)
        return reply, stream

    def received(self, message: Message) -> None:
        assert isinstance(message, messages.HolderReply)
        passed = socket.recv_fds(self._handover, 1, 1)[1] if self._handover and message.passes_socket else []
        stream = socket.socket(fileno=passed[0]) if passed else None
        if (answer := self._waiting.get(message.id)) and not answer.done():
            answer.set_result((message, stream))
        elif stream:
            stream.close()

    def lost(self, error: OSError | None) -> None:
        for number in self._waiting:
            self.received(messages.HolderReply(number, "it has ended"))


class ServiceNetwork:
    """Links each holder to every other, and tells each the names of all."""

    def __init__(self, group: ContainerGroup, scratch: Path) -> None:
        self._group, self._scratch = group, scratch
        self._numbers: dict[str, int] = {}  # a service keeps its own, since its peers remember its address
        self._members: list[ServiceHolder] = []
        self._lock = asyncio.Lock()

    def new_holder(self, name: str, spec: ServiceSpec) -> ServiceHolder:
        return ServiceHolder(self._group, name, spec, self._numbers.setdefault(spec.name, len(self._numbers)))

    async def add(self, holder: ServiceHolder) -> None:
        async with self._lock:
            if len(self._members) >= MAX_SERVICES:
                raise ContainmentError(
                    f"A session can run {MAX_SERVICES} services at a time.", "Revoke one that is not needed."
                )
            await holder.start(self._scratch)
            try:
                await holder.ask(messages.JoinPeers(0, [each.number for each in self._members]))
            except ConnectionError as error:
                raise ContainmentError(
                    f"The services could not be linked to each other: {error}.",
                    "The engine's kernel needs the veth module: sudo modprobe veth",
                ) from None
            self._members.append(holder)
            await self._tell_names()

    async def remove(self, holder: ServiceHolder) -> None:
        holder.close()
        if holder in self._members:
            self._members.remove(holder)
            await self._tell_names()

    async def _tell_names(self) -> None:
        lines = ["127.0.0.1 localhost", "::1 localhost"]
        for each in self._members:
            lines += [f"{messages.address_of(each.number)} {name}" for name in each.host_names]
        text = "\n".join([*lines, ""])
        told = (each.ask(messages.SetHosts(0, text)) for each in self._members)
        await asyncio.gather(*told, return_exceptions=True)  # one that has ended is removed by its service


@contextlib.contextmanager
def _listening(scratch: Path) -> Iterator[tuple[Path, socket.socket]]:
    """A listener in a private folder, for a holder to connect to as whichever user it is on the host."""
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder, socket.socket(socket.AF_UNIX) as listener:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            listener.bind(f"/proc/self/fd/{descriptor}/socket")  # the true path may be too long for a socket
        finally:
            os.close(descriptor)
        (path := Path(folder, "socket")).chmod(0o666)
        listener.listen()
        listener.setblocking(False)
        yield path, listener
