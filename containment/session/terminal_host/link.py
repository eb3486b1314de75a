"""A TUI's link to a terminal host. It keeps an emulator of its own equal to the host's."""

import asyncio
import contextlib
import dataclasses
from typing import Self

from containment.errors import ContainmentError
from containment.inside.channel import Channel
from containment.inside.messages import Message
from containment.session import control
from containment.session.attachment import Ending
from containment.session.handle import Session
from containment.session.links import Changed, Ended, Link
from containment.session.messages import CommandEnded, Failure, ResizeCommand, SignalCommand, StopCommand
from containment.session.record import Folder
from containment.session.shown_notices import StartReport
from containment.session.terminal_host import client, messages
from containment.session.terminal_host.direct_keys import DirectKeys
from containment.session.terminal_host.message_stream import MessageStream
from containment.terminal import snapshots
from containment.terminal.emulator import Emulator
from containment.terminal.outer import Traits

_REPORT_DELAY = 0.003  # the host hears of a key after its echo, with which that would compete


class HostLink(Link):
    """Closing it leaves the session running."""

    def __init__(
        self, name: str, channel: Channel, size: tuple[int, int], keys: DirectKeys, report: StartReport
    ) -> None:
        self.name, self.report, self._keys = name, report, keys
        self.emulator = Emulator(*size)  # its replies go nowhere: the host's emulator answers
        self._channel = channel
        self._stream: MessageStream | None = None
        self._shown = messages.ShowView(None, False)
        self._is_open = False
        self._unreported: list[tuple[bytes, bool]] = []

    @classmethod
    def connect(cls, session: Session) -> Self:
        """Open a view of a running session. The link's emulator has its screen when this returns."""
        channel, screen = client.ask(session, messages.OpenView(snapshots.FORMAT))
        assert isinstance(screen, messages.WholeScreen)
        link = cls(
            session.name, channel, screen.size, DirectKeys(*channel.take_descriptors(1)), StartReport()
        )
        link._is_open = True
        link.emulator.restore(snapshots.ScreenState(**vars(screen)))
        return link

    def start(self, changed: Changed, ended: Ended) -> None:
        self._changed, self._ended = changed, ended
        self._stream = MessageStream(self._channel, self._take, self._lose_host)
        if not self._is_open:
            self._send(messages.OpenView(snapshots.FORMAT))
        self._stream.start()

    def _take(self, received: list[Message]) -> None:
        size = 0
        for message in received:
            match message:
                case messages.Output(data=data):
                    self.emulator.feed(data)
                    size += len(data)
                case messages.InputWritten():
                    self._keys.host_has_written()
                case ResizeCommand(columns=columns, rows=rows):
                    self.emulator.resize(columns, rows)
                case messages.WholeScreen():
                    self.emulator.restore(snapshots.ScreenState(**vars(message)))
                case CommandEnded(status=status, reason=reason):
                    return self._end(Ending(status, reason))
                case Failure():
                    return self._end(message.to_error())
        return self._changed(size)

    def _lose_host(self) -> None:
        self._end(
            ContainmentError(
                f"The terminal host of session {self.name} has ended, and the session with it.",
                "The work is kept: `containment ls` lists it, and `containment resume` goes on.",
            )
        )

    def _end(self, ending: Ending | ContainmentError) -> None:
        self.close()
        self._changed(0)
        self._ended(ending)

    def set_traits(self, traits: Traits) -> None:
        self.emulator.set_traits(
            dataclasses.replace(traits, modes={})
        )  # the host decides how text is laid out
        self._send(messages.SetTraits.of(traits))

    def show(self, size: tuple[int, int] | None, focused: bool = True) -> None:
        fitted = (
            (min(size[0], messages.MAX_SIDE), min(size[1], messages.MAX_SIDE)) if size and all(size) else None
        )
        if (shown := messages.ShowView(fitted, focused)) != self._shown:
            self._shown = shown
            self._send(shown)

    def send(self, data: bytes, typed: bool = True) -> None:
        written = self._keys.write(data)
        if written < len(data):
            return self._send(messages.SendInput(data, typed, written))
        if not self._unreported:
            asyncio.get_running_loop().call_later(_REPORT_DELAY, self._report_keys)
        return self._unreported.append((data, typed))

    def _report_keys(self) -> None:
        keys, self._unreported = self._unreported, []
        for data, typed in keys:
            self._send(messages.SendInput(data, typed, len(data)))

    def signal(self, number: int) -> None:
        self._send(SignalCommand(number))

    def stop(self) -> None:
        """Ask for the stop in a way that arrives even if this process exits next."""
        if self._stream and self._stream.is_closed:  # the name may stand for a later run by now
            return
        folder = Folder(self.name)
        self._send(StopCommand())
        if self._stream and self._stream.bytes.backlog:
            with (
                contextlib.suppress(ContainmentError, OSError),
                contextlib.closing(control.connect(folder.terminal)) as channel,
            ):
                channel.stream.sendall(messages.TO_HOST.encode(StopCommand()))
        control.continue_listener(folder.terminal)
        control.continue_listener(folder.control)

    def close(self) -> None:
        self._keys.close()
        self._stream.close() if self._stream else self._channel.close()

    def _send(self, message: Message) -> None:
        if self._unreported:
            self._report_keys()
        if self._stream:
            self._stream.send(message)
        else:
            with contextlib.suppress(OSError):  # the host has ended, which `start` finds out
                self._channel.send(message)
