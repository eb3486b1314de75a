"""The host's side of `inside.init`: starts commands, signals them and learns how they ended."""

import asyncio
import contextlib
import errno
import os
import signal
import socket
import termios
from collections.abc import Mapping, Sequence

from containment.errors import NOT_FOUND, ContainmentError
from containment.inside.channel import Channel
from containment.inside.init_messages import (
    FROM_INIT,
    CommandExited,
    Configure,
    InitReply,
    SendSignal,
    Spawn,
    StreamsKind,
)
from containment.policy.plan import Plan
from containment.sandbox.async_channel import AsyncChannel
from containment.sandbox.base import Process, TerminalSize

KILLED = 128 + signal.SIGKILL
_CANNOT_RUN = 126


def cannot_run(program: str, code: int, image: str | None = None) -> ContainmentError:
    """The error for a command whose exec failed with this errno."""
    if code in (errno.ENOENT, errno.ENOTDIR) and image and "/" not in program:
        return ContainmentError(
            f"There is no {program!r} in the sandbox, whose programs come from the image {image}.",
            "Check the name, or use another --image.\n"
            f"To add an agent: containment image build AGENT --base {image}",
            NOT_FOUND,
        )
    if code in (errno.ENOENT, errno.ENOTDIR):
        return ContainmentError(
            f"There is no {program!r} in the sandbox, or no interpreter for it.",
            "Check the name. `containment explain` shows what is inside, and --mount PATH adds to it.",
            NOT_FOUND,
        )
    fix = "Check that it is an executable file with a #! line, or built for this machine."
    if code in (errno.EACCES, errno.ENOEXEC):
        return ContainmentError(f"{program!r} cannot be run: {os.strerror(code)}.", fix, _CANNOT_RUN)
    return ContainmentError(f"{program!r} did not start: {os.strerror(code)}.", "Check the session's limits.")


class LocalProcess(Process):
    """A command that init runs. `started` gets the errno of its exec, and `ended` its status."""

    def __init__(self, channel: AsyncChannel, number: int, streams: tuple[int, ...]) -> None:
        self._channel = channel
        self.number = number
        self.started: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.ended: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._terminal: int | None = None
        self.adopt(streams)

    def adopt(self, streams: tuple[int, ...]) -> None:
        self.streams = streams
        if len(streams) == 1:
            self._terminal = os.dup(streams[0])

    def end(self, status: int) -> None:
        if not self.started.done():
            self.started.set_result(errno.ESRCH)
        self.ended.set_result(status)
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None

    async def resize(self, size: TerminalSize) -> None:
        if self._terminal is not None:
            termios.tcsetwinsize(self._terminal, (size.rows, size.columns))

    async def signal(self, number: int) -> None:
        with contextlib.suppress(OSError):  # the sandbox is gone
            await self._channel.send(SendSignal(self.number, number))

    async def wait(self) -> int:
        return await asyncio.shield(self.ended)


class InitClient:
    """The supervisor's end of init's channel."""

    def __init__(self, stream: socket.socket, plan: Plan) -> None:
        self._channel = AsyncChannel(Channel(stream, FROM_INIT, limit=4096))
        self._plan = plan
        self._running: dict[int, LocalProcess] = {}
        self._count = 0
        self._listener: asyncio.Task[None] | None = None

    async def is_up(self) -> bool:
        """Wait for init, and so for the sandbox's mounts. Only before `configure`."""
        return await self._set({}, {}) is not None

    async def configure(self, landlock: Mapping[str, int], rlimits: Mapping[str, int]) -> int | None:
        """Restrict init. Returns the Landlock version in force, or None if init never came up."""
        version = await self._set(landlock, rlimits)
        self._listener = asyncio.create_task(self._listen())
        return version

    async def _set(self, landlock: Mapping[str, int], rlimits: Mapping[str, int]) -> int | None:
        try:
            await self._channel.send(Configure(0, landlock, rlimits))
            answer = await self._channel.receive()
        except OSError:
            return None
        return answer.landlock if isinstance(answer, InitReply) else None

    def new(self, streams: tuple[int, ...] = ()) -> LocalProcess:
        self._count += 1
        command = self._running[self._count] = LocalProcess(self._channel, self._count, streams)
        return command

    async def start(
        self, command: LocalProcess, words: Sequence[str], size: TerminalSize | None = None
    ) -> None:
        """Run the command: on init's own streams if it has streams already, otherwise on new ones."""
        plan = self._plan
        streams: StreamsKind = "own" if command.streams else "terminal" if size else "pipes"
        await self._channel.send(
            Spawn(command.number, words, str(plan.directory), plan.environment, streams, size)
        )
        if code := await command.started:
            raise cannot_run(words[0], code)

    async def close(self) -> None:
        if self._listener:
            self._listener.cancel()
            await asyncio.wait([self._listener])
        self._end_all()
        self._channel.close()

    async def _listen(self) -> None:
        try:
            with contextlib.suppress(OSError, KeyError, asyncio.InvalidStateError):
                while message := await self._channel.receive():
                    match message:
                        case CommandExited():
                            self._running.pop(message.id).end(message.status)
                        case InitReply():
                            command = self._running[message.id]
                            if not command.streams:
                                command.adopt(self._channel.channel.take_descriptors(3))
                            command.started.set_result(message.errno)
                            if message.errno:
                                self._running.pop(message.id).end(NOT_FOUND)
        finally:
            self._end_all()

    def _end_all(self) -> None:
        while self._running:
            self._running.popitem()[1].end(KILLED)
