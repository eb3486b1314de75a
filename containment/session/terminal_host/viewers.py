"""Keeps each viewer's emulator equal to the host's, without ever waiting for a viewer."""

from collections.abc import Sequence

from containment.inside.messages import Message
from containment.session.terminal_host import messages
from containment.session.terminal_host.message_stream import MessageStream
from containment.terminal.emulator import Emulator
from containment.terminal.outer import Traits

# With more than this unread, a whole screen is quicker, and what the viewer shows is not seconds old.
_MAX_UNREAD = 1 << 20


class Viewer:
    def __init__(self, stream: MessageStream, emulator: Emulator) -> None:
        self.stream = stream
        self.snapshots: str | None = None  # the format that it reads, once it has opened a view
        self.size: tuple[int, int] | None = None  # None while it is hidden
        self.traits: Traits | None = None
        self.is_focused = False
        self._emulator = emulator
        self._is_behind, self._awaits_drain = True, False
        self._allowance = 0  # for the last whole screen, which may be larger than the limit

    def send_screen(self, descriptors: Sequence[int] = ()) -> None:
        if self.snapshots is not None and not self.stream.bytes.ended:
            state = self._emulator.save(self.snapshots)
            self.stream.send(messages.WholeScreen(*state), descriptors)
            self._allowance = self.stream.bytes.backlog
            # After a repaint, the rest of an unfinished sequence would show as text.
            self._is_behind = not (state.is_exact or self._emulator.is_between_sequences)

    def _catch_up(self) -> None:
        self._awaits_drain = False
        if self._is_behind:
            self.send_screen()

    def follow(self, line: bytes) -> None:
        """Pass on an encoded change that the host's emulator has just taken."""
        if self.snapshots is None:
            return
        backlog = self.stream.bytes.backlog
        if self._is_behind or backlog > _MAX_UNREAD + self._allowance:
            self._is_behind = True
            if not self._awaits_drain and (backlog or self._emulator.is_between_sequences):
                self._awaits_drain = True
                self.stream.bytes.when_drained(self._catch_up)
        else:
            self._allowance = min(self._allowance, backlog)
            self.stream.bytes.send(line)

    def send_last(self, ending: Message) -> None:
        if self._is_behind:
            self.send_screen()
        if self.snapshots is not None:
            self.stream.send(ending)
