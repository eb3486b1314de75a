"""What a view needs in order to show a command and type into it, wherever the command's PTY is held."""

import asyncio
import contextlib
import contextvars
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from containment.errors import ContainmentError
from containment.session.attachment import Attachment, Ending
from containment.session.shown_notices import StartReport
from containment.terminal.emulator import Emulator
from containment.terminal.outer import Traits
from containment.terminal.stream import PtyStream

Changed = Callable[[int], None]  # takes the number of bytes that the emulator was fed
Ended = Callable[[Ending | ContainmentError], None]


class Link(ABC):
    """A view's connection to one command's terminal. Call its methods on the event loop, `start` first."""

    name: str  # of the session
    report: StartReport
    emulator: Emulator  # kept up to date. Its size is the command's, which need not be the view's

    @abstractmethod
    def start(self, changed: Changed, ended: Ended) -> None: ...

    @abstractmethod
    def set_traits(self, traits: Traits) -> None:
        """Describe the person's terminal. A new command waits for this, so that its queries get the truth."""

    @abstractmethod
    def show(self, size: tuple[int, int] | None, focused: bool = True) -> None:
        """Say at which size the command is shown; None while it is hidden. A new size becomes its own."""

    @abstractmethod
    def send(self, data: bytes, typed: bool = True) -> None:
        """Send input. What is `typed`, unlike a focus report, gives the command this view's size."""

    @abstractmethod
    def signal(self, number: int) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Let go, with no call of `ended`. It may be called twice, and after the loop has ended."""


class DirectLink(Link):
    """Holds the PTY in this process, so closing it ends the command."""

    def __init__(self, attachment: Attachment, size: tuple[int, int]) -> None:
        self.name, self.report = attachment.name, attachment.report
        self.emulator = Emulator(*size, reply=self.send)
        self._attachment = attachment
        self._stream: PtyStream | None = None
        self._is_reading = self._is_closed = False

    def start(self, changed: Changed, ended: Ended) -> None:
        self._stream = PtyStream(self._attachment.streams[0], self.emulator.feed, changed)
        self._ended, self._context = ended, contextvars.copy_context()

    def set_traits(self, traits: Traits) -> None:
        self.emulator.set_traits(traits)
        if self._is_reading:
            self.emulator.report_scheme()
        elif self._stream and not self._is_closed:
            self._is_reading = True
            self._stream.start()
            threading.Thread(target=self._wait, args=(asyncio.get_running_loop(),), daemon=True).start()

    def _wait(self, loop: asyncio.AbstractEventLoop) -> None:
        ending: Ending | ContainmentError
        try:
            ending = self._attachment.wait()
        except ContainmentError as error:
            ending = error
        except OSError as error:  # it was closed
            ending = ContainmentError.of(error)
        with contextlib.suppress(RuntimeError):  # the loop has ended
            loop.call_soon_threadsafe(self._finish, ending, context=self._context)

    def _finish(self, ending: Ending | ContainmentError) -> None:
        if self._stream and not self._is_closed:
            self._stream.finish()
            self._ended(ending)

    def show(self, size: tuple[int, int] | None, focused: bool = True) -> None:
        if size and all(size) and size != self.emulator.size:
            self.emulator.resize(*size)
            self._attachment.resize(*size)

    def send(self, data: bytes, typed: bool = True) -> None:
        if self._stream:
            self._stream.send(data)

    def signal(self, number: int) -> None:
        self._attachment.signal(number)

    def stop(self) -> None:
        self._attachment.stop()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            if self._stream:
                self._stream.close()
            self._attachment.stop()  # closing alone would not end the read in `_wait`
            self._attachment.close()
            os.close(self._attachment.streams[0])
