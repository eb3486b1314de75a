"""The values that describe a terminal's screen: styles, rows of text and the cursor."""

import unicodedata
from typing import NamedTuple

Rgb = tuple[int, int, int]
# None is the terminal's default and a number is a place in its palette, so the person's own colours show.
Colour = int | Rgb | None


class Style(NamedTuple):
    foreground: Colour = None
    background: Colour = None
    underline_colour: Colour = None
    underline: int = 0  # 1 single, 2 double, 3 curly, 4 dotted, 5 dashed
    bold: bool = False
    faint: bool = False
    italic: bool = False
    blink: bool = False
    inverse: bool = False
    invisible: bool = False
    strikethrough: bool = False
    overline: bool = False
    link: str = ""


class Run(NamedTuple):
    """Adjacent cells of one style: one character in each, or a single wide or combined character."""

    column: int
    width: int
    text: str
    style: Style


Row = tuple[Run, ...]  # its runs cover it exactly


class Cursor(NamedTuple):
    column: int
    row: int
    visible: bool
    shape: int = 0  # as in DECSCUSR, where 0 is the person's own
    colour: Rgb | None = None


def text_of(row: Row) -> str:
    return "".join(run.text for run in row)


def fit_cluster(cluster: str, room: int) -> str:
    """Cut a joined emoji to its first part if it could overflow `room`: many terminals draw every part."""
    if 2 * len(cluster) <= room:
        return cluster
    drawn = (it for it in cluster if unicodedata.category(it) not in ("Mn", "Me", "Cf"))
    fits = sum(1 + (unicodedata.east_asian_width(it) in "WF") for it in drawn) <= room
    return cluster if fits else cluster[0]


def crop(row: Row, columns: int) -> Row:
    """Return the part of a row that fits in `columns`."""
    kept = [run for run in row if run.column < columns]
    if kept and (room := columns - kept[-1].column) < kept[-1].width:
        last = kept[-1]
        kept[-1] = last._replace(width=room, text=last.text[:room] if len(last.text) == last.width else " ")
    return tuple(kept)
