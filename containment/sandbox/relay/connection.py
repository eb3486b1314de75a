"""Orders to the relay, and what it says back. Whatever breaks the protocol ends the connection."""

import asyncio
import errno
import itertools
import os
import socket
from collections.abc import Callable, Mapping
from typing import TypeVar

from containment.inside.channel import BadMessage, Message
from containment.inside.mux import INWARD, MAX_BUFFERED, OUTWARD, Mux

T = TypeVar("T")
Handler = Callable[[Message], None]
Unwrap = Callable[[memoryview], bytes | memoryview]
LONGEST_MESSAGE = 16 << 10


def field(message: Message, name: str, kind: type[T]) -> T:
    value = message.get(name)
    if type(value) is not kind:
        raise BadMessage(f"a message has no {name}")
    return value


def number_in(message: Message, name: str, limit: int) -> int:
    if not 0 <= (value := field(message, name, int)) < limit:
        raise BadMessage(f"a message's {name} is out of range")
    return value


class RelayConnection:
    """`handlers` take what the relay says unasked, by a key of the message."""

    def __init__(self, wire: socket.socket, handlers: Mapping[str, Handler], unwrap: Unwrap) -> None:
        self._loop = asyncio.get_running_loop()
        self._wire = wire
        self._handlers = handlers
        self._asked: dict[int, tuple[asyncio.Future[Message], Callable[[], object]]] = {}
        self.numbers = itertools.count(1, 2)  # for orders and streams; the relay's are even
        self.ended: asyncio.Future[OSError | None] = self._loop.create_future()
        ends = wire.fileno(), wire.fileno()
        self.mux = Mux(self._loop, ends, self, LONGEST_MESSAGE, (INWARD, OUTWARD), unwrap)
        self.mux.max_buffered = MAX_BUFFERED

    def tell(self, action: str, **fields: object) -> None:
        self.mux.send({"do": action, **fields})

    async def ask(
        self, action: str, number: int = 0, then: Callable[[], object] = tuple, /, **fields: object
    ) -> Message:
        """Raises the OSError that the relay met. On success `then` runs before any later frame is read."""
        if not self.mux.is_open:
            raise _error(errno.ENOTCONN)
        number, answer = number or next(self.numbers), self._loop.create_future()
        self._asked[number] = (answer, then)
        self.tell(action, id=number, **fields)
        message: Message = await answer
        if message["errno"]:
            raise _error(message["errno"])
        return message

    def received(self, message: Message) -> None:
        if "id" not in message:
            if not (key := next((key for key in self._handlers if key in message), None)):
                raise BadMessage("a message of no known kind")
            self._handlers[key](message)
            return
        number, code = field(message, "id", int), number_in(message, "errno", 4096)
        if number not in self._asked:
            raise BadMessage("an answer to no order")
        answer, then = self._asked[number]
        if not code:
            then()
        del self._asked[number]
        if not answer.done():
            answer.set_result(message)

    def lost(self, error: OSError | None) -> None:
        self._wire.close()
        while self._asked:
            if not (answer := self._asked.popitem()[1][0]).done():
                answer.set_result({"errno": errno.ENOTCONN})
        self.ended.set_result(error)


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
