"""Replays a recording into an emulator."""

import bisect
from collections.abc import Iterable
from pathlib import Path

from containment.terminal.emulator import Emulator
from containment.terminal.recording import CastEvent, read_events

_MAX_PAUSE = 2.0
_RESET = b"\x18\x1bc\x1b[3J"


class Player:
    """Seeks to any time in a recording. Long pauses are shortened on its clock."""

    def __init__(self, events: Iterable[CastEvent]) -> None:
        self._events: list[CastEvent] = []
        self.length = before = 0.0
        for event in events:
            self.length += max(0, min(event.time - before, _MAX_PAUSE))
            before = event.time
            self._events.append(event._replace(time=self.length))
        self.emulator = Emulator(*self._events[0].size or (80, 24))
        self.time, self.marker = 0.0, ""
        self._played = 0

    @property
    def next_time(self) -> float | None:
        return self._events[self._played].time if self._played < len(self._events) else None

    def seek(self, time: float) -> None:
        self.time = max(0, min(time, self.length))
        due = bisect.bisect_right(self._events, self.time, key=lambda event: event.time)
        if due < self._played:  # a terminal cannot be run backwards
            self.emulator.feed(_RESET)
            self._played, self.marker = 0, ""
        for event in self._events[self._played : due]:
            if event.size:
                self.emulator.resize(*event.size)
            self.emulator.feed(event.output)
            self.marker = event.marker or self.marker
        self._played = due


def last_screen(recording: Path) -> str:
    player = Player(read_events(recording))
    player.seek(player.length)
    return player.emulator.text()
