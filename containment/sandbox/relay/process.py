"""The host's handle on a command that the relay runs."""

import asyncio
import os
import signal
import socket
from collections.abc import Sequence

from containment.errors import ContainmentError
from containment.inside.init_messages import SendSignal, Spawn, StreamsKind
from containment.inside.relay_messages import Resize
from containment.policy.plan import Plan
from containment.sandbox.base import Process, TerminalSize
from containment.sandbox.commands import cannot_run
from containment.sandbox.relay.connection import RelayConnection

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGKILL, signal.SIGTERM)


class RelayedProcess(Process):
    """A command behind the relay. Its terminal is inside, and the host's end of that is a socket.

    `attached` is a socket that leads straight to the relay's own terminal, for a command that runs there.
    """

    def __init__(
        self, connection: RelayConnection, size: TerminalSize | None, attached: int | None = None
    ) -> None:
        self._connection = connection
        self._size = size
        self._status: asyncio.Future[int | ContainmentError] = asyncio.get_running_loop().create_future()
        self._unjoined: list[int] = []
        self._kind: StreamsKind = "own" if attached is not None else "terminal" if size else "pipes"
        if attached is not None:
            self.streams = (attached,)
        elif size:
            theirs, ours = (end.detach() for end in socket.socketpair())
            self.streams, self._unjoined = (theirs,), [ours]
        else:
            stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
            self.streams, self._unjoined = (stdin[1], stdout[0], stderr[0]), [stdin[0], stdout[1], stderr[1]]
        self._numbers = [next(connection.numbers) for _ in self.streams]
        self.number = self._numbers[0]

    async def start(self, words: Sequence[str], plan: Plan) -> None:
        if self._size and self._kind == "own":
            await self.resize(self._size)
        directory, environment = str(plan.directory), plan.environment
        request = Spawn(self.number, words, directory, environment, self._kind, self._size, self._numbers)
        try:
            await self._connection.ask(request, self._join)
        except OSError as error:
            failure = cannot_run(words[0], error.errno or 0, plan.image)
            self.end(failure.status)
            raise failure from None

    def _join(self) -> None:
        for index, (number, descriptor) in enumerate(zip(self._numbers, self._unjoined, strict=False)):
            self._connection.mux.join(
                number, descriptor, reads=index == 0, writes=index > 0 or bool(self._size)
            )
        self._unjoined = []

    def end(self, status: int | ContainmentError) -> None:
        while self._unjoined:
            os.close(self._unjoined.pop())
        if not self._status.done():
            self._status.set_result(status)

    async def resize(self, size: TerminalSize) -> None:
        if self._size:
            self._size = size
            self._connection.mux.send(Resize(0 if self._kind == "own" else self.number, size))

    async def signal(self, number: int) -> None:
        self._connection.mux.send(SendSignal(self.number, number))
        if self._connection.mux.is_open and not self._connection.mux.is_attached and number in _ENDING:
            self.end(128 + number)  # the wire is cut, and whoever sent it must not wait for that to mend

    async def wait(self) -> int:
        if isinstance(status := await asyncio.shield(self._status), ContainmentError):
            raise status
        return status
