"""A command inside a sandbox, as a front end holds it."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.inside.channel import Channel, Message


class Ending(NamedTuple):
    status: int
    reason: str  # exited, stopped, timeout, or the limit that ended it


class StartReport(NamedTuple):
    """What a start has for the person."""

    notices: Sequence[str] = ()
    unchanged: Sequence[str] = ()  # notices that an earlier start has said
    left_out: str = ""  # the line that counts them, unless that has been said
    explain: str = ""  # the command that lists them
    said_file: str = ""  # where `marks` are to be stored, unless they are there already
    marks: Sequence[str] = ()

    def lines(self, key: str = "") -> list[str]:
        """What is to be said. `key` opens the list of what is left out."""
        pointer = f"Press {key} to see why." if key else f"To see why: {self.explain}"
        return [*self.notices, *([f"{self.left_out} {pointer}"] if self.left_out else [])]

    def mark_shown(self) -> None:
        """Only for when the person has had it before their eyes."""
        if self.said_file:
            from containment.session import shown_notices

            shown_notices.save(self.said_file, self.marks)

    def mark_printed(self) -> None:
        """It went to stderr, which may lead nowhere."""
        with contextlib.suppress(OSError):
            if not self.lines() or not os.path.samestat(os.fstat(sys.stderr.fileno()), os.stat(os.devnull)):
                self.mark_shown()


class Attachment:
    """When it closes, or the front end dies, the command ends. If that was the agent, the session is kept."""

    name: str  # of the session
    streams: tuple[int, ...]  # a terminal's master side; or stdin, stdout and stderr
    report: StartReport

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def wait_until_started(self, progress: Callable[[str], None] = lambda text: None) -> None:
        while "progress" in (message := self._next()):
            progress(message["progress"])
        self.name = message["name"]
        self.report = StartReport(**{name: message[name] for name in StartReport._fields if name in message})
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
        message: Message | None = self._channel.receive()
        if message is None:
            raise ContainmentError(
                "The session's supervisor died, and the sandbox with it.",
                "The work is kept: `containment ls` lists it, and `containment resume` goes on.",
            )
        if "error" in message:
            raise ContainmentError(**message["error"])
        return message
