"""The part of an emulator's screen that a pane of another size shows: cropped, or filled up with blanks."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from containment.terminal.cells import Cursor, Row, Run, Style, crop, text_of
from containment.terminal.emulator import Emulator


class Window(NamedTuple):
    rows: Sequence[Row]
    cursor: Cursor
    origin: tuple[int, int]  # the emulator's cell that is in the top left corner


def window_of(emulator: Emulator | None, columns: int, rows: int) -> Window:
    """Return exactly `columns` by `rows` cells of the screen as it is now, with the cursor among them."""
    if not (emulator and columns and rows):
        return Window([_fitted((), 0, columns)] * rows if columns else [], Cursor(0, 0, False), (0, 0))
    viewport = emulator.viewport
    viewport.update()
    cursor = viewport.cursor
    if emulator.size == (columns, rows):
        return Window(viewport.rows, cursor, (0, 0))
    left = max(0, cursor.column + 1 - columns) if cursor.visible else 0
    used = max((y + 1 for y, row in enumerate(viewport.rows) if text_of(row).strip()), default=0)
    top = max(0, cursor.row + 1 - rows, min(cursor.row, used - rows))  # agents keep their prompt low
    above, below = emulator.position
    if below:  # or the first lines of the scrollback could not be reached
        top = min(above, max(0, emulator.size[1] - rows))
    shown = viewport.rows[top : top + rows]
    shown += [()] * (rows - len(shown))
    moved = cursor._replace(column=max(0, cursor.column - left), row=max(0, cursor.row - top))
    return Window([_fitted(row, left, columns) for row in shown], moved, (left, top))


@functools.lru_cache(maxsize=256)
def _fitted(row: Row, left: int, columns: int) -> Row:
    runs = []
    for column, width, text, style in crop(row, left + columns):
        if (cut := left - column) <= 0:
            runs.append(Run(-cut, width, text, style))
        elif cut < width:
            runs.append(Run(0, width - cut, text[cut:] if len(text) == width else " ", style))
    end = runs[-1].column + runs[-1].width if runs else 0
    return (*runs, Run(end, columns - end, " " * (columns - end), Style())) if end < columns else tuple(runs)
