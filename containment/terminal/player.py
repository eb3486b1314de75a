"""Plays a recording into an emulator, to any moment of it."""

import bisect
from collections.abc import Iterable

from containment.terminal.emulator import Emulator
from containment.terminal.recording import CastEvent

_MAX_PAUSE = 2.0
_RESET = b"\x18\x1bc\x1b[3J"


class Player:
    """Its clock runs without the long pauses."""

    def __init__(self, frames: Iterable[CastEvent]) -> None:
        self._frames: list[CastEvent] = []
        self.length = before = 0.0
        for frame in frames:
            self.length += max(0, min(frame.time - before, _MAX_PAUSE))
            before = frame.time
            self._frames.append(frame._replace(time=self.length))
        self.emulator = Emulator(*self._frames[0].size or (80, 24))
        self.time, self.marker = 0.0, ""
        self._played = 0

    @property
    def next_time(self) -> float | None:
        return self._frames[self._played].time if self._played < len(self._frames) else None

    def seek(self, time: float) -> None:
        self.time = max(0, min(time, self.length))
        due = bisect.bisect_right(self._frames, self.time, key=lambda frame: frame.time)
        if due < self._played:  # a terminal cannot be run backwards
            self.emulator.feed(_RESET)
            self._played, self.marker = 0, ""
        for frame in self._frames[self._played : due]:
            if frame.size:
                self.emulator.resize(*frame.size)
            self.emulator.feed(frame.output)
            self.marker = frame.marker or self.marker
        self._played = due
