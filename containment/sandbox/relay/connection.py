"""The host's end of the wire: requests to the relay, and its replies. A breach of the protocol ends it."""

import asyncio
import errno
import itertools
import os
import socket
from collections.abc import Callable

from containment.inside.init_messages import InitReply, InitRequest
from containment.inside.messages import BadMessage, Message
from containment.inside.mux import INWARD, MAX_BUFFERED, OUTWARD, Mux, Unwrap
from containment.inside.relay_messages import FROM_RELAY, ActionName, RelayAction

WIRE_BUFFER = 512 << 10  # keeps an engine fed while the supervisor waits for a core
_MAX_MESSAGE = 16 << 10


class RelayConnection:
    """Matches replies to requests. `on_event` takes every other message of the relay's."""

    def __init__(
        self, wire: socket.socket | None, on_event: Callable[[Message], None], unwrap: Unwrap, kind: type[Mux]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._wire = wire
        self._on_event = on_event
        self._pending: dict[int, tuple[asyncio.Future[InitReply], Callable[[], object]]] = {}
        self.numbers = itertools.count(1, 2)  # for requests and streams; the relay's are even
        self.ended: asyncio.Future[OSError | None] = self._loop.create_future()
        ends = (wire.fileno(), wire.fileno()) if wire else None
        self.mux = kind(self._loop, ends, self, FROM_RELAY, _MAX_MESSAGE, (INWARD, OUTWARD), unwrap)
        self.mux.max_buffered = MAX_BUFFERED

    async def ask(self, request: InitRequest, then: Callable[[], object] = tuple) -> InitReply:
        """Raises the OSError that the relay met. On success `then` runs before any later frame is read."""
        if not self.mux.is_open:
            raise OSError(errno.ENOTCONN, os.strerror(errno.ENOTCONN))
        waiting: asyncio.Future[InitReply] = self._loop.create_future()
        self._pending[request.id] = (waiting, then)
        self.mux.send(request)
        if (reply := await waiting).errno:
            raise OSError(reply.errno, os.strerror(reply.errno))
        return reply

    async def act(self, name: ActionName) -> InitReply:
        return await self.ask(RelayAction(next(self.numbers), name))

    def received(self, message: Message) -> None:
        if not isinstance(message, InitReply):
            self._on_event(message)
            return
        if message.id not in self._pending:
            raise BadMessage("a reply answers no request")
        waiting, then = self._pending[message.id]
        if not message.errno:
            then()
        del self._pending[message.id]
        if not waiting.done():
            waiting.set_result(message)

    def lost(self, error: OSError | None) -> None:
        if self._wire:
            self._wire.close()
        for number in list(self._pending):
            self.received(InitReply(number, errno.ENOTCONN))
        self.ended.set_result(error)
