"""Keeps each viewer's emulator equal to the host's, without ever waiting for a viewer."""

import math
import time
from collections.abc import Sequence

from containment.inside.messages import Message
from containment.session.terminal_host import messages
from containment.session.terminal_host.message_stream import MessageStream
from containment.terminal.emulator import Emulator
from containment.terminal.outer import Traits

# With more than this unread, a whole screen is quicker, and what the viewer shows is not seconds old.
_MAX_UNREAD = 1 << 20
# A viewer spends as much CPU on output as the host has, and may show other sessions meanwhile. A few bytes
# can cost a lot: a flood of `CSI 65535 b` delayed each key in another session by 2 s.
_MAX_BURST_SECONDS = 0.02  # beyond this, a whole screen is quicker
_HIDDEN_SHARE, _HIDDEN_SECONDS = 0.05, 0.1  # of a core, and at one go. Then a hidden view waits to be shown


class Viewer:
    def __init__(self, stream: MessageStream, emulator: Emulator) -> None:
        self.stream = stream
        self.snapshots: str | None = None  # the format that it reads, once it has opened a view
        self.size: tuple[int, int] | None = None  # None while it is hidden
        self.traits: Traits | None = None
        self.is_focused = False
        self._emulator = emulator
        self._is_behind, self._awaits_drain = True, False
        self._is_exact = False  # the last whole screen, so that the next need not wait for a sequence to end
        self._allowance = 0  # for the last whole screen, which may be larger than the limit
        self._busy_until = 0.0  # when a hidden view's share will have paid for its output

    def send_screen(self, descriptors: Sequence[int] = ()) -> None:
        if self.snapshots is not None and not self.stream.bytes.ended:
            state = self._emulator.save(self.snapshots)
            self.stream.send(messages.WholeScreen(*state), descriptors)
            self._allowance, self._is_exact = self.stream.bytes.backlog, state.is_exact
            # After a repaint, the rest of an unfinished sequence would show as text.
            self._is_behind = not (state.is_exact or self._emulator.is_between_sequences)

    def _catch_up(self) -> None:
        self._awaits_drain = False
        if self._is_behind:
            self.send_screen()

    def _catch_up_soon(self) -> None:
        if not self._awaits_drain:
            self._awaits_drain = True
            self.stream.bytes.when_drained(self._catch_up)

    def show(self, size: tuple[int, int] | None, focused: bool) -> None:
        self.size, self.is_focused = size, focused
        if size:
            self._busy_until = 0
            self._catch_up_soon()

    def _is_over_its_share(self, cost: float) -> bool:
        now = time.monotonic()
        self._busy_until = max(self._busy_until, now) + cost / _HIDDEN_SHARE
        if self._busy_until > now + _HIDDEN_SECONDS / _HIDDEN_SHARE:
            self._busy_until = math.inf
        return self._busy_until == math.inf

    def follow(self, line: bytes, cost: float = 0) -> None:
        """Pass on an encoded change that the host's emulator has just taken, in `cost` seconds of CPU."""
        if self.snapshots is None:
            return
        backlog = self.stream.bytes.backlog
        if not self.size and self._is_over_its_share(cost):
            self._is_behind = True
        elif self._is_behind or cost > _MAX_BURST_SECONDS or backlog > _MAX_UNREAD + self._allowance:
            self._is_behind = True
            if backlog or self._emulator.is_between_sequences or self._is_exact:
                self._catch_up_soon()
        else:
            self._allowance = min(self._allowance, backlog)
            self.stream.bytes.send(line)

    def send_last(self, ending: Message) -> None:
        if self._is_behind:
            self.send_screen()
        if self.snapshots is not None:
            self.stream.send(ending)
