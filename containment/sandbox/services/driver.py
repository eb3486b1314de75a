"""The process that runs a session's services. Its stdin is a channel to the supervisor.

If that closes, it exits at once. The holders then end, and the group's claim has the rest removed.
"""

import asyncio
import contextlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor

from containment.errors import ContainmentError
from containment.inside.channel import Channel
from containment.inside.messages import Message
from containment.sandbox.async_channel import readable
from containment.sandbox.choice import NoBackend
from containment.sandbox.containers.claims import clear_groups
from containment.sandbox.containers.engine import Engine
from containment.sandbox.containers.images import find_local_engine
from containment.sandbox.services import images, messages
from containment.sandbox.services.group import ContainerGroup
from containment.sandbox.services.service import RunningService, ServiceContext, explained

_THREADS = 128  # each running service keeps one waiting for its end


class ServiceDriver:
    def __init__(self, stream: socket.socket, settings: messages.DriverSettings) -> None:
        self._sender = Channel(stream, messages.FROM_DRIVER)
        self._settings = settings
        self._engine: Engine | None = None
        self._context: ServiceContext | None = None
        self._services: dict[str, RunningService] = {}
        self._requests: dict[int, asyncio.Task[None]] = {}
        self._connecting, self._preparing = asyncio.Lock(), asyncio.Lock()

    def take(self, message: Message) -> None:
        match message:
            case messages.DriverRequest():
                self._requests[message.id] = asyncio.create_task(self._answer(message))
                self._requests[message.id].add_done_callback(lambda _: self._requests.pop(message.id))
            case messages.CancelRequest() if message.id in self._requests:
                self._requests[message.id].cancel()
            case messages.StopAll():
                self._stopping = asyncio.create_task(self._stop_all())

    async def _answer(self, request: messages.DriverRequest) -> None:
        reply = messages.DriverReply(request.id)
        try:
            match request:
                case messages.FindEngine():
                    reply.engine = (await self._connected()).name
                case messages.InspectImage():
                    engine = await self._connected()
                    reply.image = await asyncio.to_thread(images.describe, engine, request.reference)
                case messages.PullImage():
                    await self._pull(request.reference)
                case messages.StartService():
                    await (await self._started(request)).wait_for(request.condition)
                case messages.StopService():
                    await self._stop(request.name)
                case messages.DialService():
                    with await self._dial(request) as stream:
                        self._tell(messages.DriverReply(request.id, has_socket=True), stream.fileno())
                    return
        except Exception as error:
            failure = explained(error)
            reply.error = failure.cause, failure.fix
        self._tell(reply)

    async def _connected(self) -> Engine:
        async with self._connecting:
            self._engine = self._engine or await asyncio.to_thread(_connect, self._settings.backend)
            return self._engine

    async def _pull(self, reference: str) -> None:
        pull = images.ImagePull(await self._connected(), reference)
        try:
            await asyncio.to_thread(pull.run)
        finally:
            pull.cancel()

    async def _started(self, request: messages.StartService) -> RunningService:
        async with self._preparing:
            if not self._context:
                group = await asyncio.to_thread(ContainerGroup, await self._connected())
                self._context = ServiceContext(group, self._settings, self._tell)
        last = self._services.get(name := request.spec.name)
        if not (last and last.can_be_awaited):
            self._services[name] = RunningService(self._context, request.spec, last.life if last else None)
        elif last.spec != request.spec:
            raise ContainmentError(f"{name} is running with other settings.", "Revoke it, and ask again.")
        return self._services[name]

    async def _dial(self, request: messages.DialService) -> socket.socket:
        if request.name not in self._services:
            raise ConnectionRefusedError("it is not running")
        return await self._services[request.name].holder.dial(request.port)

    async def _stop(self, name: str) -> None:
        async with self._preparing:  # a start that was asked for earlier comes first
            service = self._services.get(name)
        if service:
            service.stopping.set()
            await asyncio.wait([service.life])

    async def _stop_all(self) -> None:
        try:
            await self._preparing.acquire()
            for service in self._services.values():
                service.stopping.set()
            await asyncio.gather(*(each.life for each in self._services.values()), return_exceptions=True)
            if self._context:
                await asyncio.to_thread(self._context.group.close)
        finally:
            os._exit(0)

    def _tell(self, message: Message, *descriptors: int) -> None:
        with contextlib.suppress(OSError):  # the supervisor has gone, which `_serve` sees too
            self._sender.send(message, descriptors)


def _connect(backend: str) -> Engine:
    try:
        engine = find_local_engine(backend)
    except NoBackend as error:
        raise ContainmentError(
            " ".join(
                [
                    "Services need Docker or Podman on this machine.",
                    *(each.cause for each in error.failures.values()),
                ]
            ),
            "\n".join(each.fix for each in error.failures.values()),
        ) from None
    clear_groups(engine)
    engine.facts  # noqa: B018  # asked here, so that the event loop never waits for it
    return engine


async def _serve(stream: socket.socket) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    channel = Channel(stream, messages.TO_DRIVER)
    settings = channel.receive()
    assert isinstance(settings, messages.DriverSettings)
    driver = ServiceDriver(stream, settings)
    while True:
        while message := channel.buffered():
            driver.take(message)
        await readable(stream.fileno())
        if not channel.fill():
            os._exit(0)  # without waiting for the threads


def main() -> None:
    stream = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # no child may keep the channel open
    asyncio.run(_serve(stream))
