"""The TUI of `containment replay`. The recording's bell, title and copies are not forwarded."""

import asyncio
import time

from textual.app import ComposeResult
from textual.content import Content

from containment.terminal.keys import decode
from containment.terminal.player import Player
from containment.terminal.tokenizer import Keystroke, Token
from containment.tui.base import BaseApp
from containment.tui.formatting import chip, hint, text
from containment.tui.pane import Pane
from containment.tui.status import BarItem, StatusBar

_SKIP = 10
_MIN_SPEED, _MAX_SPEED = 0.25, 64
_MIN_STEP, _MAX_STEP = 1 / 60, 0.5
_HINTS = (("space", "pause"), ("left", "back"), ("right", "on"), ("+", "faster"), ("-", "slower"))


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


class ReplayApp(BaseApp[None]):
    def __init__(self, name: str, player: Player, speed: float) -> None:
        super().__init__()
        self._session_name, self._player, self._speed = name, player, speed
        self._pane, self._bar = Pane(player.emulator), StatusBar(self._press)
        self._paused = False
        self._last_step = 0.0
        self._next_step: asyncio.TimerHandle | None = None

    def compose(self) -> ComposeResult:
        yield self._pane
        yield self._bar

    def on_ready(self) -> None:
        self._last_step = time.monotonic()
        self._step()

    def on_resize(self) -> None:
        self.call_next(self._show_status)

    def finish_frame(self, drawn: str) -> str:
        return self._pane.finish_frame(drawn)

    def _step(self, skip: float = 0) -> None:
        player, now = self._player, time.monotonic()
        player.seek(player.time + skip + (0 if self._paused else (now - self._last_step) * self._speed))
        self._last_step = now
        if self._next_step:
            self._next_step.cancel()
        if not self._paused and player.next_time is not None:
            wait = min(max((player.next_time - player.time) / self._speed, _MIN_STEP), _MAX_STEP)
            self._next_step = asyncio.get_running_loop().call_later(wait, self._step)
        self._pane.changed()
        self._show_status()

    def _show_status(self) -> None:
        player = self._player
        state = "ended" if player.next_time is None else "paused" if self._paused else f"{self._speed:g}×"
        columns, rows = player.emulator.size
        cropped = columns > self.size.width or rows >= self.size.height
        items = [
            BarItem(chip(f"replay {self._session_name}", "$primary"), 2),
            BarItem(
                Content.assemble(f"{_clock(player.time)} / {_clock(player.length)}  ", (state, "bold")), 0
            ),
            BarItem(text(f"! cropped: needs {columns}×{rows + 1}" if cropped else "", "$warning"), 1),
            BarItem(text(player.marker, "$warning", 60), 2),
            *(BarItem(hint(key, words), 3, right=True) for key, words in _HINTS),
            BarItem(hint("q", "quit "), 1, right=True),
        ]
        self._bar.show([item for item in items if item.content])

    def route(self, token: Token) -> None:
        if isinstance(token, Keystroke):
            self._press(decode(token.data).name)
        else:
            super().route(token)

    def _press(self, key: str) -> None:
        if key in ("q", "escape", "ctrl+c"):
            return self.exit()
        if not self._last_step:
            return None
        length = self._player.length
        self._step({"left": -_SKIP, "right": _SKIP, "home": -2 * length, "end": length}.get(key, 0))
        self._paused ^= key == "space"
        factor = {"+": 2, "=": 2, "-": 0.5}.get(key)
        self._speed = max(_MIN_SPEED, min(self._speed * factor, _MAX_SPEED)) if factor else self._speed
        self._player.emulator.scroll({"up": -1, "down": 1, "pageup": -20, "pagedown": 20}.get(key, 0))
        return self._step()
