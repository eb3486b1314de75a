"""Draws the emulator's rows on the outer terminal, with escape sequences for only what has changed.

It assumes that the pane lies in the top left corner, and that the outer terminal does not wrap.
"""

import functools
from collections.abc import Container, Iterable, Sequence

from containment.terminal.cells import Colour, Cursor, Row, Style, crop, fit_cluster

_FLAGS = {
    1: "bold",
    2: "faint",
    3: "italic",
    5: "blink",
    7: "inverse",
    8: "invisible",
    9: "strikethrough",
    53: "overline",
}
_END_LINK = "\x1b]8;;\x1b\\"


def _colour(colour: Colour, base: int) -> str:
    if colour is None:
        return ""
    if isinstance(colour, tuple):
        form = ";58:2::{1}:{2}:{3}" if base == 50 else ";{0};2;{1};{2};{3}"
        return form.format(base + 8, *colour)
    if base == 50:
        return f";58:5:{colour}"
    return f";{base + colour % 8 + colour // 8 * 60}" if colour < 16 else f";{base + 8};5;{colour}"


@functools.lru_cache(maxsize=4096)
def _style_sequence(style: Style) -> str:
    flags = "".join(f";{code}" for code, name in _FLAGS.items() if getattr(style, name))
    underline = ("", ";4")[style.underline] if style.underline < 2 else f";4:{style.underline}"
    colours = _colour(style.foreground, 30) + _colour(style.background, 40)
    link = f"\x1b]8;;{style.link}\x1b\\" if style.link else ""
    return f"\x1b[0{flags}{underline}{colours}{_colour(style.underline_colour, 50)}m{link}"


class PanePainter:
    def __init__(self) -> None:
        self._shown: dict[int, Row] = {}
        self._cursor = Cursor(0, 0, False)

    def forget(self, rows: Iterable[int]) -> None:
        """Repaint these rows in full next time, since something else has drawn on them."""
        for y in rows:
            self._shown.pop(y, None)

    def paint(self, rows: Sequence[Row], columns: int, covered: Container[int] = ()) -> str:
        parts: list[str] = []
        for y, row in enumerate(rows):
            shown = self._shown.get(y, ())
            if row is shown or y in covered:
                continue
            self._shown[y] = row
            unchanged, at = set(shown), -1
            for run in row if row[-1].column + row[-1].width <= columns else crop(row, columns):
                if run in unchanged:
                    continue
                column, width, text, style = run
                move = f"\x1b[{y + 1};{column + 1}H"
                parts += ("" if column == at else move, _style_sequence(style))
                if len(text) == width and (width > 2 or text.isascii()):
                    at = column + width
                else:  # terminals differ on how wide this is, so clear its cells and trust nothing after
                    parts += (" " * width, move)
                    at, text = -1, fit_cluster(text, columns - column)
                parts += (text, _END_LINK) if style.link else (text,)
        return "".join(("\x1b[?25l", *parts, "\x1b[0m")) if parts else ""

    def place(self, cursor: Cursor, *, disturbed: bool) -> str:
        """Set the cursor. `disturbed` means that drawing has moved and hidden it since the last call."""
        old, self._cursor = self._cursor, cursor
        if cursor == old and not disturbed:
            return ""
        text = f"\x1b[{cursor.row + 1};{cursor.column + 1}H"
        if cursor.shape != old.shape:
            text += f"\x1b[{cursor.shape} q"
        if cursor.colour != old.colour:
            text += f"\x1b]12;#{bytes(cursor.colour).hex()}\x1b\\" if cursor.colour else "\x1b]112\x1b\\"
        return text + ("\x1b[?25h" if cursor.visible else "\x1b[?25l")
