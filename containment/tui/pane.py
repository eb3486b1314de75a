"""The widget that shows the emulator's screen.

Uncovered rows are painted straight to the terminal, which keeps typing quick. Rows under a notice or a
dialog take the slower way, through Textual.
"""

import asyncio
import functools
import re
import time
from collections.abc import Callable

from rich.cells import set_cell_size
from rich.color import Color
from rich.segment import Segment
from rich.style import Style as RichStyle
from textual import getters
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from containment.terminal.cells import Colour, Cursor, Row, Style, fit_cluster
from containment.terminal.emulator import Emulator
from containment.terminal.outer import SYNCHRONIZED
from containment.terminal.painter import PanePainter
from containment.terminal.window import Window, window_of
from containment.tui.base import BaseApp

# Above the rate that agents draw at, or a frame would always be waiting, and each echo would carry it.
_FRAME = 1 / 120
_FLOOD_FRAME, _FLOOD = 1 / 30, 1 << 16  # past this many bytes in a frame, nobody can read along
_SYNC_TIMEOUT = 0.15
_PAINTS_AFTER_KEY = 3  # an echo may come in a few writes, or just behind other output
_MOVE = re.compile(r"\x1b\[(\d+);(\d+)H(?!\Z)")  # each piece that Textual draws starts with one


def _rich_colour(colour: Colour) -> Color:
    if isinstance(colour, tuple):
        return Color.from_rgb(*colour)
    return Color.default() if colour is None else Color.from_ansi(colour)


@functools.lru_cache(maxsize=4096)
def _rich_style(style: Style) -> RichStyle:
    return RichStyle(
        color=_rich_colour(style.foreground),
        bgcolor=_rich_colour(style.background),
        bold=style.bold,
        dim=style.faint,
        italic=style.italic,
        underline=bool(style.underline),
        blink=style.blink,
        reverse=style.inverse,
        conceal=style.invisible,
        strike=style.strikethrough,
        overline=style.overline,
    )


@functools.lru_cache(maxsize=256)
def _strip(row: Row, width: int) -> Strip:
    segments = [
        Segment(
            set_cell_size(text if len(text) == cells else fit_cluster(text, cells), cells), _rich_style(style)
        )
        for _, cells, text, style in row
    ]
    return Strip(segments).adjust_cell_length(width, _rich_style(Style()))


class Pane(Widget):
    DEFAULT_CSS = "Pane { width: 1fr; height: 1fr; }"
    app = getters.app(BaseApp)

    def __init__(self, emulator: Emulator | None, size: tuple[int, int] = (0, 0)) -> None:
        """With a `size`, it can paint before Textual has laid it out."""
        super().__init__()
        self.emulator = emulator
        self.shows_cursor = True
        self.painted: Callable[[], None] = lambda: None
        self.resized: Callable[[], None] = lambda: None
        self._painter = PanePainter()
        self._timer: asyncio.TimerHandle | None = None
        self._last_paint = 0.0
        self._held_since: float | None = None
        self._eager_paints = self._unpainted = 0
        self._columns, self._rows = size
        self._window = Window([], Cursor(0, 0, False), (0, 0))
        self._covers: list[Region] = []
        self._covered: set[int] = set()
        self._rendered: dict[int, Row] = {}  # the covered rows, as Textual last had them

    def on_resize(self) -> None:
        self._take_size()
        self.resized()
        self.paint()

    def _take_size(self) -> None:
        if self.size and self.size != self.area:
            self._columns, self._rows = self.size
            self._read()

    @property
    def area(self) -> tuple[int, int]:
        return self._columns, self._rows

    @property
    def origin(self) -> tuple[int, int]:
        """The emulator's cell that is in the top left corner."""
        return self._window.origin

    @property
    def cropped(self) -> tuple[int, int] | None:
        """The emulator's size, if not all of it fits."""
        size = self.emulator.size if self.emulator else (0, 0)
        return size if size[0] > self._columns or size[1] > self._rows else None

    def _read(self) -> None:
        self._window = window_of(self.emulator, self._columns, self._rows)

    def is_open_at(self, column: int, row: int) -> bool:
        inside = column < self._columns and row < self._rows
        return inside and not any(cover.contains(column, row) for cover in self._covers)

    def expect_echo(self) -> None:
        self._eager_paints = _PAINTS_AFTER_KEY

    def changed(self, size: int = 0) -> None:
        """Schedule a paint: at once after a key or a pause, otherwise when a frame is due and complete."""
        now = time.monotonic()
        self._unpainted += size
        if self.emulator and self.emulator.mode(SYNCHRONIZED):
            self._held_since = self._held_since or now
            due = self._held_since + _SYNC_TIMEOUT
        elif self._eager_paints:
            due = now
        else:
            due = self._last_paint + (_FLOOD_FRAME if self._unpainted > _FLOOD else _FRAME)
        if due <= now:
            self.paint()
        elif not self._timer or abs(self._timer.when() - due) > 0.001:
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_at(due, self.paint)

    def paint(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._held_since = None
        self._unpainted = 0
        self._last_paint, self._eager_paints = time.monotonic(), max(0, self._eager_paints - 1)
        self._read()
        rows = self._window.rows
        if frame := self._frame(disturbed=False):
            self.app.terminal.send_frame(frame)
        for y in self._covered:
            if y < len(rows) and rows[y] != self._rendered.get(y):
                self.refresh(Region(0, y, self._columns, 1))
        self.painted()

    def finish_frame(self, drawn: str) -> str:
        """Append to a frame of Textual's a repaint of the rows that it touched, and the cursor."""
        if not self.is_attached:
            return drawn
        self._take_size()
        if self.screen.is_active:
            self._covers = [it.region for it in self.screen.query("Toast, .cover") if it.display]
        else:
            self._covers = [self.screen.region]
        overlaps = (cover.intersection(self.region) for cover in self._covers)
        self._covered = {y for overlap in overlaps if overlap.area for y in overlap.line_range}
        touched = (int(y) - 1 for y, x in _MOVE.findall(drawn) if int(x) <= self._columns)
        self._painter.forget(self._covered.union(touched))
        return f"\x1b[?25l{drawn}{self._frame(disturbed=True)}"

    def _frame(self, *, disturbed: bool) -> str:
        rows, cursor, _ = self._window
        text = self._painter.paint(rows, self._columns, self._covered)
        if not (self.shows_cursor and self.is_open_at(cursor.column, cursor.row)):
            cursor = cursor._replace(visible=False)
        return text + self._painter.place(cursor, disturbed=disturbed or bool(text))

    def render_lines(self, crop: Region) -> list[Strip]:
        """Render without Textual's cache, which knows nothing of the rows painted directly."""
        rows, strips = self._window.rows, []
        for y in crop.line_range:
            row = self._rendered[y] = rows[y] if y < len(rows) else ()
            strips.append(_strip(row, self.size.width).crop(crop.x, crop.right))
        return strips
