"""The supervisor's interface to a session's services. The driver does the work, in a process of its own."""

import asyncio
import contextlib
import itertools
import os
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

from containment import code_snapshot
from containment.errors import ContainmentError
from containment.inside.channel import Channel
from containment.inside.messages import Message
from containment.policy.compose.spec import Condition, ServiceSpec
from containment.policy.plan import Limits
from containment.sandbox.async_channel import AsyncChannel
from containment.sandbox.services import messages

MAX_MEMORY, MAX_PIDS, MAX_DATA = 4 << 30, 2048, 4 << 30  # for each service, unless the session's are lower
_ANSWER_TIMEOUT, _DIAL_TIMEOUT, _START_TIMEOUT, _PULL_TIMEOUT, _SAVE_TIMEOUT = 60, 20, 900, 1800, 180
_IDLE_SECONDS = 20
_Answer = tuple[messages.DriverReply, socket.socket | None]


class ServiceRunner:
    """Starts, reaches and stops services. Every failure but `dial`'s is a ContainmentError.

    `data` keeps their volumes between two starts. The engine is `backend`'s, if that has one. `on_end` gets
    the name of a service that ends unasked, and a sentence on why. `on_notice` gets what the person should
    know, such as data that could not be saved.
    """

    def __init__(
        self,
        data: Path,
        scratch: Path,
        limits: Limits,
        backend: str,
        on_end: Callable[[str, str], None],
        on_notice: Callable[[str], None],
    ) -> None:
        self.settings = messages.DriverSettings(
            backend=backend,
            data=str(data),
            scratch=str(scratch),
            memory=min(limits.memory or MAX_MEMORY, MAX_MEMORY),
            pids=min(limits.pids or MAX_PIDS, MAX_PIDS),
            cpus=limits.cpus,
            disk=min(limits.disk or MAX_DATA, MAX_DATA),
        )
        self._on_end, self._on_notice = on_end, on_notice
        self._ids = itertools.count(1)
        self._channel: AsyncChannel | None = None
        self._waiting: dict[int, asyncio.Future[_Answer]] = {}
        self._running: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._idle: asyncio.TimerHandle | None = None

    async def engine(self) -> str:
        """The engine's name, "docker" or "podman". The error says why there is none."""
        return (await self._ask(messages.FindEngine(0), _ANSWER_TIMEOUT))[0].engine

    async def image(self, reference: str) -> messages.ServiceImage:
        reply, _ = await self._ask(messages.InspectImage(0, reference), _ANSWER_TIMEOUT)
        assert reply.image
        return reply.image

    async def pull(self, reference: str) -> None:
        """Have the engine fetch an image, with none of the person's logins."""
        await self._ask(messages.PullImage(0, reference), _PULL_TIMEOUT)

    async def start(self, spec: ServiceSpec, condition: Condition = "service_started") -> None:
        """Start it unless it runs, and wait until it is ready, or has completed if `condition` says so.

        Ready means that a port accepts connections, and that its health check passes, if it has either.
        It pulls nothing. Call `stop` afterwards, even if this fails or is cancelled.
        """
        self._running.add(spec.name)
        await self._ask(messages.StartService(0, spec, condition), _START_TIMEOUT)

    async def dial(self, name: str, port: int) -> socket.socket:
        """Connect to a TCP port of a service. Raises OSError, like any connect."""
        if name not in self._running:
            raise ConnectionRefusedError(f"{name} is not running")
        try:
            _, stream = await self._ask(messages.DialService(0, name, port), _DIAL_TIMEOUT)
        except ContainmentError as error:
            raise ConnectionRefusedError(error.cause) from None
        if not stream:
            raise ConnectionRefusedError("too many files are open")
        return stream

    def stop(self, name: str) -> None:
        """Begin to stop it and save its data. A later `start` waits for that, and so does `close`."""

        def report(answer: asyncio.Future[_Answer]) -> None:
            if error := answer.result()[0].error:
                self._on_notice(f"{error[0]} The latest data of {name} may not have been saved.")

        if name in self._running:
            self._running.remove(name)
            self._send(messages.StopService(number := next(self._ids), name))
            self._expect(number).add_done_callback(report)

    async def close(self) -> None:
        """Stop every service, and wait until its data is saved and nothing is left in the engine."""
        self._running.clear()
        self._send(messages.StopAll())
        self._channel = None
        if self._tasks and (await asyncio.wait(self._tasks, timeout=_SAVE_TIMEOUT))[1]:
            self._on_notice("The services took too long to stop, so their latest data was not saved.")
            for task in self._tasks:
                task.cancel()

    async def _ask(self, request: messages.DriverRequest, timeout: float) -> _Answer:
        if not self._channel:
            self._start_driver()
        request.id = next(self._ids)
        self._send(request)
        try:
            async with asyncio.timeout(timeout):
                reply, stream = await self._expect(request.id)
        except (TimeoutError, asyncio.CancelledError) as error:
            self._send(messages.CancelRequest(request.id))
            if isinstance(error, asyncio.CancelledError):
                raise
            raise ContainmentError(
                f"The container engine did not answer within {timeout} seconds.", "Check it, and try again."
            ) from None
        if reply.error:
            raise ContainmentError(*reply.error)
        return reply, stream

    def _expect(self, number: int) -> asyncio.Future[_Answer]:
        def forget(_: object) -> None:
            del self._waiting[number]
            if self._idle:
                self._idle.cancel()
            if not (self._waiting or self._running):
                self._idle = loop.call_later(_IDLE_SECONDS, self._end_idle_driver)

        loop = asyncio.get_running_loop()
        answer = self._waiting[number] = loop.create_future()
        answer.add_done_callback(forget)
        return answer

    def _end_idle_driver(self) -> None:
        if not (self._waiting or self._running):
            self._send(messages.StopAll())
            self._channel = None

    def _send(self, message: Message) -> None:
        async def send(channel: AsyncChannel) -> None:
            with contextlib.suppress(OSError):  # `_receive` reports that the driver has gone
                await channel.send(message)

        if self._channel:  # in a task, so that a cancelled caller cannot leave half a line
            self._keep(asyncio.create_task(send(self._channel)))

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _start_driver(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                process = subprocess.Popen(
                    code_snapshot.python_command("containment.sandbox.services.driver"),
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,
                )
            except OSError as error:
                ours.close()
                raise ContainmentError.of(error) from None
        self._channel = AsyncChannel(Channel(ours, messages.FROM_DRIVER))
        self._send(self.settings)
        self._keep(asyncio.create_task(self._receive(self._channel, process)))

    async def _receive(self, channel: AsyncChannel, process: subprocess.Popen[bytes]) -> None:
        with contextlib.closing(channel), contextlib.suppress(OSError):
            while message := await channel.receive():
                match message:
                    case messages.DriverReply():
                        self._deliver(message, channel.channel.take_descriptors(message.has_socket))
                    case messages.ServiceEnded() if message.name in self._running:
                        self._on_end(message.name, message.text)
                    case messages.DriverNotice():
                        self._on_notice(message.text)
        if was_in_use := channel is self._channel:
            self._channel = None
            cause = "The process that runs the services has ended."
            for number in list(self._waiting):
                self._deliver(messages.DriverReply(number, (cause, "Ask for the service again.")), ())
            lost, self._running = self._running, set()
            for name in sorted(lost):
                self._on_end(name, f"{cause} What {name} wrote since it started is lost.")
        if await asyncio.to_thread(process.wait) and not was_in_use:
            self._on_notice("The process that runs the services was killed. Their data may not be saved.")

    def _deliver(self, reply: messages.DriverReply, descriptors: tuple[int, ...]) -> None:
        if (answer := self._waiting.get(reply.id)) and not answer.done():
            answer.set_result((reply, socket.socket(fileno=descriptors[0]) if descriptors else None))
        elif descriptors:
            os.close(descriptors[0])
