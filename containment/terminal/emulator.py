"""A typed terminal emulator on libghostty-vt. Only this package uses that library."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from containment import __version__
from containment.terminal import snapshots
from containment.terminal.ghostty import Terminal, ffi, handle_of, init_sized, lib, read_buf, scroll_viewport
from containment.terminal.outer import KeyModes, Traits, set_title
from containment.terminal.snapshots import ScreenState
from containment.terminal.viewport import Viewport

# With a limit in lines as well, parsing is seven times slower. This is about 7,000 rows of 200 columns.
_SCROLLBACK_BYTES = 12_000_000
_MAX_COPY_BYTES = 1 << 20
_OTHER_KEYS = re.compile(rb"\x1b\[>4(?:;([0-2]?))?m")  # the library does not report this mode
_KITTY_KEYS_ANSWER = re.compile(rb"\x1b\[\?\d+u")
_MODE_ANSWER = re.compile(rb"\x1b\[\?(\d+);\d\$y")
_CLUSTERS, _PIXEL_MOUSE, _PASTE_EVENTS, _SCHEME_EVENTS = 2027, 1016, 5522, 2031

Point = tuple[int, int]  # a column, and a row counted from the top of the scrollback


@dataclass
class Effects:
    """The latest bell, title, notification and copy that the program has asked for. All are untrusted."""

    bell: bool = False
    title: str | None = None
    notification: str | None = None
    clipboard: str | None = None


def _text(string: Any) -> str:
    return str(ffi.buffer(string.ptr, string.len)[:].decode(errors="replace")) if string.len else ""


class Emulator:
    def __init__(self, columns: int, rows: int, reply: Callable[[bytes], None] = lambda data: None) -> None:
        self.size = columns, rows
        self._reply = reply
        self._traits = Traits()
        self._effects = Effects()
        self._other_keys, self._tail = 0, b""
        self._mode = ffi.new("GhosttyTerminalModeConfig*")
        self._name = ffi.new("uint8_t[]", f"containment {__version__}".encode())
        self._joins_clusters = False
        self._use(Terminal(columns, rows))

    def _use(self, terminal: Any) -> None:
        self._terminal, self._handle = terminal, handle_of(terminal)
        self.viewport = Viewport(self._terminal, self._handle)
        self._set("SCROLLBACK_MAX_LINES", ffi.NULL)
        for option, kind, value in (
            ("SCROLLBACK_MAX_BYTES", "size_t", _SCROLLBACK_BYTES),
            ("KITTY_IMAGE_STORAGE_LIMIT", "uint64_t", 0),
            ("APC_MAX_BYTES", "size_t", 4096),
            ("CLIPBOARD_WRITE_MAX_BYTES", "size_t", _MAX_COPY_BYTES),
            ("CONTINUATION_MAX_BYTES", "size_t", snapshots.MAX_UNFINISHED_BYTES),
            ("GLYPH_PROTOCOL", "bool", False),
            # No program can ask for this shape, so it stands for the person's own.
            ("DEFAULT_CURSOR_STYLE", "int", lib.GHOSTTY_TERMINAL_CURSOR_STYLE_BLOCK_HOLLOW),
        ):
            self._set(option, ffi.new(f"{kind}*", value))
        self._callbacks = [
            self._listen("WRITE_PTY", "WritePty", self._on_reply),
            self._listen("BELL", "Bell", self._on_bell),
            self._listen("TITLE_CHANGED", "TitleChanged", self._on_title),
            self._listen("DESKTOP_NOTIFICATION", "DesktopNotification", self._on_notification),
            self._listen("CLIPBOARD_WRITE", "ClipboardWrite", self._on_copy),
            self._listen("SIZE", "Size", self._on_size_query),
            self._listen("COLOR_SCHEME", "ColorScheme", self._on_scheme_query),
            self._listen("XTVERSION", "Xtversion", lambda: (self._name, len(self._name) - 1)),
            self._listen("DEVICE_ATTRIBUTES", "DeviceAttributes", self._on_attributes_query),
        ]

    def _set(self, option: str, value: Any) -> None:
        lib.ghostty_terminal_set(self._handle, getattr(lib, f"GHOSTTY_TERMINAL_OPT_{option}"), value)

    def _listen(self, option: str, kind: str, handler: Callable[..., Any]) -> Any:
        callback = ffi.callback(f"GhosttyTerminal{kind}Fn", lambda _terminal, _data, *rest: handler(*rest))
        self._set(option, callback)
        return callback

    def set_traits(self, traits: Traits) -> None:
        """Answer the program's queries as the outer terminal would."""
        self._traits = traits
        for option, rgb in (("COLOR_FOREGROUND", traits.foreground), ("COLOR_BACKGROUND", traits.background)):
            if rgb:
                self._set(option, ffi.new("GhosttyColorRgb*", rgb))
        palette = ffi.new("GhosttyColorRgb[256]")
        lib.ghostty_color_palette_default(palette)
        for index, rgb in traits.palette.items():
            palette[index] = rgb
        self._set("COLOR_PALETTE", palette)
        if traits.modes.get(_CLUSTERS) and not self._joins_clusters:
            self._joins_clusters = True
            self._set("MODE_DEFAULT", ffi.new("GhosttyTerminalModeConfig*", (_CLUSTERS, True)))

    def report_scheme(self) -> None:
        """Tell the program that the colours have changed, if it has asked to be told."""
        if self.mode(_SCHEME_EVENTS):
            self._reply(b"\x1b[?997;%dn" % (1 if self._traits.dark else 2))

    def feed(self, data: bytes) -> None:
        lib.ghostty_terminal_vt_write(self._handle, data, len(data))
        recent = self._tail + data
        if b">" in recent and (levels := _OTHER_KEYS.findall(recent)):
            self._other_keys = int(levels[-1] or 0)
        self._tail = recent[-6:]

    def resize(self, columns: int, rows: int) -> None:
        self.size = columns, rows
        self._terminal.resize(columns, rows, *self._traits.cell_size)

    def take_effects(self) -> Effects | None:
        effects, self._effects = self._effects, Effects()
        return effects if effects != self._effects else None

    # Copying to another emulator

    def save(self, wanted_format: str) -> ScreenState:
        """Return all that another emulator needs to go on from here: exactly, if it reads our format."""
        exact = snapshots.encode(self._handle) if wanted_format == snapshots.FORMAT else None
        content = exact or snapshots.repaint(self._terminal, self.viewport)
        return ScreenState(self.size, content, bool(exact), self.title, self._other_keys, self._tail)

    def restore(self, state: ScreenState) -> None:
        self.size = state.size
        if state.is_exact:
            self._use(snapshots.decode(state.content))
        else:
            self._use(Terminal(*state.size))
            self.feed(snapshots.unpack(state.content))
            self.feed(set_title(state.title).encode())
        self._other_keys, self._tail = state.other_keys, state.tail
        self._effects.title = state.title or None
        self.set_traits(self._traits)
        self.viewport.update()

    @property
    def is_between_sequences(self) -> bool:
        return bool(self._terminal.get("vt_ground", "bool"))

    # What the program has set

    @property
    def title(self) -> str:
        title = ffi.new("GhosttyString*")
        lib.ghostty_terminal_get(self._handle, lib.GHOSTTY_TERMINAL_DATA_TITLE, title)
        return _text(title)

    def mode(self, number: int) -> bool:
        self._mode.mode = number
        lib.ghostty_terminal_get(self._handle, lib.GHOSTTY_TERMINAL_DATA_MODE, self._mode)
        return bool(self._mode.value)

    @property
    def key_modes(self) -> KeyModes:
        kitty = self._terminal.get("kitty_keyboard_flags", "uint8_t") if self._traits.kitty_keys else 0
        return KeyModes(self.mode(1), self.mode(66), kitty, self._other_keys)

    @property
    def cursor_column(self) -> int:
        return int(self._terminal.get("cursor_x"))

    @property
    def on_alternate_screen(self) -> bool:
        return bool(self._terminal.get("active_screen", "int"))

    # Scrollback and selection

    @property
    def position(self) -> tuple[int, int]:
        """How many rows lie above the viewport, and how many below."""
        bar = ffi.new("GhosttyTerminalScrollbar*")
        lib.ghostty_terminal_get(self._handle, lib.GHOSTTY_TERMINAL_DATA_SCROLLBAR, bar)
        return bar.offset, bar.total - bar.offset - bar.len

    def compress_scrollback(self) -> None:
        """Shrink the scrollback to a quarter of its memory or less. When it is full, that takes 10 ms."""
        result = ffi.new("GhosttyTerminalCompressionResult*")
        lib.ghostty_terminal_compress(self._handle, lib.GHOSTTY_TERMINAL_COMPRESSION_MODE_FULL, result)

    def scroll(self, rows: int) -> None:
        """Move the viewport; up is negative."""
        scroll_viewport(self._handle, rows)

    def select(self, start: Point, end: Point) -> None:
        selection = init_sized("GhosttySelection")
        selection.start, selection.end = self._place(start), self._place(end)
        self._set("SELECTION", selection)

    def select_around(self, point: Point, *, line: bool) -> None:
        """Select the word at a point, or its line."""
        options = init_sized(f"GhosttyTerminalSelect{'Line' if line else 'Word'}Options")
        options.ref, selection = self._place(point), init_sized("GhosttySelection")
        find = lib.ghostty_terminal_select_line if line else lib.ghostty_terminal_select_word
        self._set("SELECTION", ffi.NULL if find(self._handle, options, selection) else selection)

    def clear_selection(self) -> None:
        self._set("SELECTION", ffi.NULL)

    def selected_text(self) -> str:
        selection = init_sized("GhosttySelection")
        if lib.ghostty_terminal_get(self._handle, lib.GHOSTTY_TERMINAL_DATA_SELECTION, selection):
            return ""
        return self._text_of(selection)

    def _text_of(self, selection: Any) -> str:
        options = init_sized("GhosttyTerminalSelectionFormatOptions")
        options.unwrap, options.trim, options.selection = True, True, selection
        write = lib.ghostty_terminal_selection_format_buf
        return str(read_buf(lambda *buffer: write(self._handle, options[0], *buffer)))

    def text(self) -> str:
        """Return the screen as text, a line for each row."""
        return str(self._terminal.text())

    def contents(self) -> str:
        """Return the scrollback and the screen as text, with wrapped lines joined."""
        selection = init_sized("GhosttySelection")
        if lib.ghostty_terminal_select_all(self._handle, selection):
            return ""
        selection.start.x = 0  # the library starts after the first line's indentation
        return self._text_of(selection)

    def _place(self, point: Point) -> Any:
        last_row = self._terminal.get("total_rows", "size_t") - 1
        column, row = max(0, min(point[0], self.size[0] - 1)), max(0, min(point[1], last_row))
        return self._terminal.ref(column, row, "screen")[0]

    # Calls from the library

    def _on_reply(self, data: Any, length: int) -> None:
        answer: bytes = ffi.buffer(data, length)[:]
        if not self._traits.kitty_keys and _KITTY_KEYS_ANSWER.fullmatch(answer):
            return
        if (match := _MODE_ANSWER.fullmatch(answer)) and self._lacks(int(match[1])):
            answer = b"\x1b[?%b;0$y" % match[1]
        self._reply(answer)

    def _lacks(self, mode: int) -> bool:
        return mode in (_PIXEL_MOUSE, _PASTE_EVENTS) or (mode == _CLUSTERS and mode not in self._traits.modes)

    def _on_bell(self) -> None:
        self._effects.bell = True

    def _on_title(self) -> None:
        self._effects.title = self.title

    def _on_notification(self, notification: Any) -> None:
        parts = _text(notification.title), _text(notification.body)
        self._effects.notification = ": ".join(filter(None, parts))

    def _on_copy(self, write: Any) -> None:
        contents = (write.contents[index] for index in range(write.contents_len))
        text = next((_text(part.data) for part in contents if _text(part.mime).startswith("text/")), "")
        if text:
            self._effects.clipboard = text[:_MAX_COPY_BYTES]
        write.reply(write, init_sized("GhosttyClipboardWriteReply"))

    def _on_size_query(self, size: Any) -> bool:
        size.columns, size.rows = self.size
        size.cell_width, size.cell_height = self._traits.cell_size
        return True

    def _on_scheme_query(self, scheme: Any) -> bool:
        scheme[0] = lib.GHOSTTY_COLOR_SCHEME_DARK if self._traits.dark else lib.GHOSTTY_COLOR_SCHEME_LIGHT
        return self._traits.background is not None

    def _on_attributes_query(self, attributes: Any) -> bool:
        """Identify as a VT220 with colour and clipboard writes."""
        attributes.primary.conformance_level, attributes.primary.num_features = 62, 2
        attributes.primary.features[0:2] = 22, 52
        attributes.secondary, attributes.tertiary = (1, 10, 0), (0,)
        return True
