"""Reads the visible rows and the cursor out of libghostty-vt, a whole row at a time."""

import itertools
import re
import weakref
from typing import Any

from containment.terminal.cells import Colour, Cursor, Row, Run, Style
from containment.terminal.ghostty import ffi, init_sized, lib

# A cell is 64 bits, laid out as `ghostty_type_json` describes. A test holds these to that.
CONTENT_SHIFT, STYLE_SHIFT, WIDTH_SHIFT, LINK_SHIFT = 2, 26, 42, 45
_CODEPOINT = (1 << 21) - 1
_KIND = 3 | 0xFFFF << STYLE_SHIFT | 3 << WIDTH_SHIFT | 1 << LINK_SHIFT
_SELECTED = 1 << 63  # a spare bit
_COMBINED, _PALETTE_FILL, _RGB_FILL = 1, 2, 3
_WIDE, _WIDE_TAIL = 1, 2

# Controls, and what could reorder the text beside the pane in a terminal that knows bidi.
_UNSAFE = re.compile("[\x01-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
# A click on any other kind of link would open a host file or start a host program.
_SAFE_LINK = re.compile(rb"(?:https?://|mailto:)[!-~]+")
_MAX_LINK_BYTES = 2048
_MAX_CLUSTER_LENGTH = 32
_MAX_CACHED_STYLES = 4096
_SHAPES = {
    lib.GHOSTTY_RENDER_STATE_CURSOR_VISUAL_STYLE_BLOCK: 2,
    lib.GHOSTTY_RENDER_STATE_CURSOR_VISUAL_STYLE_UNDERLINE: 4,
    lib.GHOSTTY_RENDER_STATE_CURSOR_VISUAL_STYLE_BAR: 6,
}


def _colour(colour: Any) -> Colour:
    if colour.tag == lib.GHOSTTY_STYLE_COLOR_PALETTE:
        return int(colour.value.palette)
    if colour.tag == lib.GHOSTTY_STYLE_COLOR_RGB:
        return colour.value.rgb.r, colour.value.rgb.g, colour.value.rgb.b
    return None


class Viewport:
    def __init__(self, terminal: Any, handle: Any) -> None:
        self.rows: list[Row] = []
        self.cursor = Cursor(0, 0, True)
        self._terminal, self._handle = terminal, handle
        self._state = self._make("GhosttyRenderState", "render_state")
        self._row = self._make("GhosttyRenderStateRowIterator", "render_state_row_iterator")
        self._cells = self._make("GhosttyRenderStateRowCells", "render_state_row_cells")
        self._raw, self._number = ffi.new("GhosttyCellsView*"), ffi.new("uint16_t*")
        self._style = init_sized("GhosttyStyle")
        self._selection = init_sized("GhosttyRenderStateRowSelection")
        self._cursor, self._rgb = init_sized("GhosttyRenderStateCursor"), ffi.new("GhosttyColorRgb*")
        self._styles: dict[bytes, Style] = {}
        self._columns = self._codepoints = self._kinds = 0

    def _make(self, kind: str, name: str) -> Any:
        pointer = ffi.new(f"{kind}*")
        getattr(lib, f"ghostty_{name}_new")(ffi.NULL, pointer)
        weakref.finalize(self, getattr(lib, f"ghostty_{name}_free"), pointer[0])
        return pointer

    def update(self) -> None:
        """Bring `rows` and `cursor` up to date. A row that was not written to stays the same object."""
        state, number = self._state[0], self._number
        lib.ghostty_render_state_update(state, self._handle)
        lib.ghostty_render_state_get(state, lib.GHOSTTY_RENDER_STATE_DATA_ROWS, number)
        if number[0] != len(self.rows):
            self.rows = [()] * number[0]
        lib.ghostty_render_state_get(state, lib.GHOSTTY_RENDER_STATE_DATA_ROW_ITERATOR, self._row)
        while lib.ghostty_render_state_row_iterator_next_dirty(self._row[0], number):
            self.rows[number[0]] = self._read_row(number[0])
        lib.ghostty_render_state_clean(state)
        self.cursor = self._read_cursor()

    def _read_cursor(self) -> Cursor:
        cursor, rgb = self._cursor, self._rgb
        lib.ghostty_render_state_get(self._state[0], lib.GHOSTTY_RENDER_STATE_DATA_CURSOR, cursor)
        if not cursor.viewport_has_value:
            return self.cursor._replace(visible=False)
        shape = _SHAPES.get(cursor.visual_style, 0)
        unset = lib.ghostty_terminal_get(self._handle, lib.GHOSTTY_TERMINAL_DATA_COLOR_CURSOR, rgb)
        colour = None if unset else (rgb.r, rgb.g, rgb.b)
        shape = shape and shape - cursor.blinking
        return Cursor(cursor.viewport_x, cursor.viewport_y, cursor.visible, shape, colour)

    def _read_row(self, y: int) -> Row:
        row, get = self._row[0], lib.ghostty_render_state_row_get
        get(row, lib.GHOSTTY_RENDER_STATE_ROW_DATA_CELLS_RAW, self._raw)
        get(row, lib.GHOSTTY_RENDER_STATE_ROW_DATA_CELLS, self._cells)
        text, kinds = self._split(self._raw.len)
        if not get(row, lib.GHOSTTY_RENDER_STATE_ROW_DATA_SELECTION, self._selection):
            for x in range(self._selection.start_x, min(self._selection.end_x + 1, len(kinds))):
                kinds[x] |= _SELECTED
        runs: list[Run] = []
        start = 0
        for kind, cells in itertools.groupby(kinds):
            end = start + len(list(cells))
            if kind & 3 >= _PALETTE_FILL:
                runs += self._fills(start, end, kind)
            elif kind & (3 | 3 << WIDTH_SHIFT | 1 << LINK_SHIFT):
                self._add_one_by_one(runs, text, range(start, end), y, kind)
            else:
                runs.append(Run(start, end - start, text[start:end], self._style_at(start, kind)))
            start = end
        return tuple(runs)

    def _split(self, columns: int) -> tuple[str, list[int]]:
        """Return each cell's character and its other bits."""
        # Masking the row as one integer halves the 1.1 ms that reading a scrolled screen takes cell by cell.
        if columns != self._columns:
            each_cell = sum(1 << 64 * x for x in range(columns))
            self._columns, self._codepoints, self._kinds = columns, _CODEPOINT * each_cell, _KIND * each_cell
        size = 8 * columns
        cells = int.from_bytes(ffi.buffer(self._raw.ptr, size), "little")
        codepoints = (cells >> CONTENT_SHIFT & self._codepoints).to_bytes(size, "little")
        text = codepoints.decode("utf-32-le", "replace")[::2].replace("\0", " ")
        kinds = memoryview((cells & self._kinds).to_bytes(size, "little")).cast("Q").tolist()
        return text if text.isprintable() else _UNSAFE.sub("\ufffd", text), kinds

    def _fills(self, start: int, end: int, kind: int) -> list[Run]:
        """Read erased cells, which store their background colour in place of a character."""
        runs = []
        for cell, same in itertools.groupby(ffi.unpack(self._raw.ptr + start, end - start)):
            width, value = len(list(same)), cell >> CONTENT_SHIFT
            rgb = value & 255, value >> 8 & 255, value >> 16 & 255
            style = Style(background=rgb if kind & 3 == _RGB_FILL else rgb[0], inverse=bool(kind & _SELECTED))
            runs.append(Run(start, width, " " * width, style))
            start += width
        return runs

    def _add_one_by_one(self, runs: list[Run], text: str, columns: range, y: int, kind: int) -> None:
        shape = kind >> WIDTH_SHIFT & 3
        for x in columns:
            last = runs[-1] if runs else None
            if shape == _WIDE_TAIL and last and last.column + last.width > x:
                continue
            style = self._style_at(x, kind)
            if kind >> LINK_SHIFT & 1:
                style = style._replace(link=self._link_at(x, y))
            character = self._cluster_at(x) if kind & 3 == _COMBINED else text[x]
            run = Run(x, 2 if shape == _WIDE else 1, character, style)
            if last and x > columns.start and last.style == style and not shape and not kind & 3:
                runs[-1] = last._replace(width=last.width + 1, text=last.text + character)
            else:
                runs.append(run)

    def _style_at(self, x: int, kind: int) -> Style:
        cells, found = self._cells[0], self._style
        lib.ghostty_render_state_row_cells_select(cells, x)
        lib.ghostty_render_state_row_cells_get(cells, lib.GHOSTTY_RENDER_STATE_ROW_CELLS_DATA_STYLE, found)
        key = ffi.buffer(found)[:]
        if (style := self._styles.get(key)) is None:
            if len(self._styles) > _MAX_CACHED_STYLES:
                self._styles.clear()
            colours = _colour(found.fg_color), _colour(found.bg_color), _colour(found.underline_color)
            style = self._styles[key] = Style(*colours, *(getattr(found, n) for n in Style._fields[3:-1]))
        return style._replace(inverse=not style.inverse) if kind & _SELECTED else style

    def _cluster_at(self, x: int) -> str:
        cells, count, get = self._cells[0], ffi.new("uint32_t*"), lib.ghostty_render_state_row_cells_get
        lib.ghostty_render_state_row_cells_select(cells, x)
        get(cells, lib.GHOSTTY_RENDER_STATE_ROW_CELLS_DATA_GRAPHEMES_LEN, count)
        codepoints = ffi.new("uint32_t[]", count[0])
        get(cells, lib.GHOSTTY_RENDER_STATE_ROW_CELLS_DATA_GRAPHEMES_BUF, codepoints)
        cluster = ffi.buffer(codepoints)[: 4 * _MAX_CLUSTER_LENGTH].decode("utf-32-le", "replace")
        return _UNSAFE.sub("", cluster.replace("\0", " ")) or " "

    def _link_at(self, x: int, y: int) -> str:
        address, length = ffi.new("uint8_t[]", _MAX_LINK_BYTES), ffi.new("size_t*")
        place = self._terminal.ref(x, y, "viewport")
        if lib.ghostty_grid_ref_hyperlink_uri(place, address, _MAX_LINK_BYTES, length):
            return ""
        link: bytes = ffi.buffer(address, length[0])[:]
        return link.decode() if _SAFE_LINK.fullmatch(link) else ""
