"""Handles the mouse and the scrollback keys in the pane. A program that tracks the mouse gets its events."""

import asyncio
import time
from collections.abc import Callable

from containment.terminal import mouse
from containment.terminal.emulator import Emulator, Point
from containment.terminal.keys import Key
from containment.terminal.tokenizer import Mouse
from containment.tui.pane import Pane

_WHEEL_ROWS = 3
_CLICK_GAP = 0.4
_EDGE_STEP = 0.05
_WHEEL_AS_ARROWS = 1007
_ALL = 1 << 30


class Pointer:
    """Selects and scrolls in the pane. While it is `browsing` the scrollback, it is the key target."""

    def __init__(
        self,
        pane: Pane,
        emulator: Emulator,
        send: Callable[[bytes, bool], None],
        copy: Callable[[str], None],
        changed: Callable[[], None],
    ) -> None:
        self._pane, self._emulator = pane, emulator
        self._send, self._copy, self._changed = send, copy, changed
        self.browsing = False  # the keys scroll, and the mouse selects whatever the program wants
        self.dragging = False
        self._awaits_press = True  # until then, a drag or a release began somewhere else
        self._moved = False  # scrolled back, or with a selection
        self._anchor: Point | None = None
        self._clicks, self._last_click = 0, (0.0, (0, 0))
        self._edge_timer: asyncio.TimerHandle | None = None

    def let_go(self) -> None:
        """End any drag, since the pane is about to show something else."""
        self.dragging, self._awaits_press, self._anchor = False, True, None
        if self._edge_timer:
            self._edge_timer.cancel()

    def handle(self, event: Mouse) -> None:
        emulator, (left, top) = self._emulator, self._pane.origin
        columns, rows = map(min, emulator.size, self._pane.area)
        edge = 1 if event.row >= rows else -1 if event.row == 0 else 0
        column, row = left + min(event.column, columns - 1), top + min(event.row, rows - 1)
        is_motion = bool(event.code & mouse.MOTION)
        if is_motion and event.code & mouse.BUTTON == mouse.BUTTON:
            self.dragging = False  # it was let go outside the window
        elif self._awaits_press and (is_motion or event.released):
            return
        elif not event.code & (mouse.MOTION | mouse.WHEEL):
            self.dragging, self._awaits_press = not event.released, False
        if mouse.is_tracked(emulator.mode) and not self.browsing and not self._anchor:
            self._send(
                mouse.encode(Mouse(event.code, column, row, event.released), emulator.mode), not is_motion
            )
        elif event.code & mouse.WHEEL:
            self._wheel(event.code & mouse.BUTTON)
        elif event.code & mouse.BUTTON == 0:
            self._select(event, column, row, edge)

    def _wheel(self, direction: int) -> None:
        if direction > 1:  # sideways
            return
        if not self._emulator.on_alternate_screen:
            self._scroll(_WHEEL_ROWS if direction else -_WHEEL_ROWS)
        elif self._emulator.mode(_WHEEL_AS_ARROWS):
            lead = b"\x1bO" if self._emulator.key_modes.application_cursor else b"\x1b["
            self._send((lead + (b"B" if direction else b"A")) * _WHEEL_ROWS, True)

    def _select(self, event: Mouse, column: int, row: int, edge: int) -> None:
        if self._edge_timer:
            self._edge_timer.cancel()
        point = column, self._emulator.position[0] + row
        if event.released:
            if self._anchor and (selected := self._emulator.selected_text()):
                self._copy(selected)
            self._anchor = None
        elif not event.code & mouse.MOTION:
            self._start_selecting(point)
        elif self._anchor and self.dragging:
            self._emulator.select(self._anchor, point)
            if edge and point[1] != self._anchor[1]:
                self._scroll(edge)
                again = asyncio.get_running_loop().call_later
                self._edge_timer = again(_EDGE_STEP, self._select, event, column, row, edge)
        self._moved = True
        self._pane.changed()

    def _start_selecting(self, point: Point) -> None:
        now, (then, where) = time.monotonic(), self._last_click
        self._clicks = self._clicks % 3 + 1 if where == point and now - then < _CLICK_GAP else 1
        self._anchor, self._last_click = point, (now, point)
        if self._clicks == 1:
            self._emulator.clear_selection()
        else:
            self._emulator.select_around(point, line=self._clicks == 3)

    def _scroll(self, rows: int) -> None:
        self._emulator.scroll(rows)
        self._moved = True
        self._pane.changed()
        self._changed()

    def browse(self) -> None:
        self.browsing = self._moved = True
        self._changed()

    def return_to_prompt(self) -> None:
        if self._moved:
            self._emulator.clear_selection()
            self.browsing, self._anchor = False, None
            self._scroll(_ALL)
            self._moved = False

    def press(self, key: Key) -> None:
        page = min(self._emulator.size[1], self._pane.area[1]) - 1
        steps = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -page, "b": -page, "pagedown": page}
        steps |= {"space": page, "home": -_ALL, "g": -_ALL, "end": _ALL, "G": _ALL}
        if key.name in steps:
            self._scroll(steps[key.name])
        elif key.name in ("escape", "q", "enter", "ctrl+c"):
            self.return_to_prompt()

    def paste(self, text: str) -> None:
        """Ignore a paste while the person is in the scrollback."""
