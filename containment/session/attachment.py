"""A command inside a sandbox, as a front end holds it."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.inside.channel import Channel, Message


class Ending(NamedTuple):
    status: int
    reason: str  # exited, stopped, timeout, or the limit that ended it


class Attachment:
    """When it closes, or the front end dies, the command ends. If that was the agent, the session is kept."""

    name: str  # of the session
    streams: tuple[int, ...]  # a terminal's master side; or stdin, stdout and stderr
    notices: list[str]

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def wait_until_started(self, progress: Callable[[str], None] = lambda text: None) -> None:
        while "progress" in (message := self._next()):
            progress(message["progress"])
        self.name, self.notices = message["name"], message["notices"]
        self.streams = self._channel.take_descriptors(message["streams"])

    def wait(self) -> Ending:
        """Blocks until the command has ended. For the agent: until its work is saved and the lock is free."""
        return Ending(**self._next()["ending"])

    def resize(self, columns: int, rows: int) -> None:
        self._tell({"resize": [columns, rows]})

    def signal(self, number: int) -> None:
        self._tell({"signal": number})

    def stop(self) -> None:
        self._tell({"stop": True})

    def close(self) -> None:
        self._channel.close()

    def _tell(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # the command has ended, and `wait` says how
            self._channel.send(message)

    def _next(self) -> Message:
        message = self._channel.receive()
        if message is None:
            raise ContainmentError(
                "The session's supervisor died, and the sandbox with it.",
                "The work is kept: `containment ls` lists it, and `containment resume` goes on.",
            )
        if "error" in message:
            raise ContainmentError(**message["error"])
        return message
