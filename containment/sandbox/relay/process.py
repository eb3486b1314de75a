"""A command behind the relay."""

import asyncio
import os
import socket
from collections.abc import Sequence

from containment.errors import ContainmentError
from containment.policy.plan import Plan
from containment.sandbox.base import Process, TerminalSize
from containment.sandbox.commands import cannot_run
from containment.sandbox.relay.connection import RelayConnection


class RelayedProcess(Process):
    """Its terminal is inside. The host's end of that is a socket, which ends as a pipe does.

    `attached` is such a socket that leads to the relay's own terminal, past the wire.
    """

    def __init__(
        self, connection: RelayConnection, size: TerminalSize | None, attached: int | None = None
    ) -> None:
        self._connection = connection
        self._size = size
        self._status: asyncio.Future[int | ContainmentError] = asyncio.get_running_loop().create_future()
        self._unjoined: list[int] = []
        if attached is not None:
            self._kind, self.streams = "own", (attached,)
        elif size:
            theirs, ours = (end.detach() for end in socket.socketpair())
            self._kind, self.streams, self._unjoined = "terminal", (theirs,), [ours]
        else:
            (stdin, feed), (results, stdout), (remarks, stderr) = os.pipe(), os.pipe(), os.pipe()
            self._kind, self.streams, self._unjoined = (
                "pipes",
                (feed, results, remarks),
                [stdin, stdout, stderr],
            )
        self._numbers = [next(connection.numbers) for _ in self.streams]
        self.number = self._numbers[0]

    async def start(self, words: Sequence[str], plan: Plan) -> None:
        if self._size and self._kind == "own":
            await self.resize(self._size)
        try:
            await self._connection.ask(
                "spawn",
                self.number,
                self._join,
                command=list(words),
                directory=str(plan.directory),
                environment=dict(plan.environment),
                streams=self._kind,
                numbers=self._numbers,
                **(self._size._asdict() if self._size else {}),
            )
        except OSError as error:
            failure = cannot_run(words[0], error.errno or 0)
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
            self._connection.tell(
                "resize", stream=0 if self._kind == "own" else self.number, **size._asdict()
            )

    async def signal(self, number: int) -> None:
        self._connection.tell("signal", signal=self.number, number=number)

    async def wait(self) -> int:
        if isinstance(status := await asyncio.shield(self._status), ContainmentError):
            raise status
        return status
