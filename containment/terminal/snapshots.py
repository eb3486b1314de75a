"""Copies an emulator's whole state to another process: screen, scrollback, modes and an unfinished sequence.

The library's format may change with each of its versions, so a snapshot is never stored. For another
version, escape sequences repaint the active screen instead.
"""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from containment.terminal.ghostty import LIBRARY_VERSION, ffi, handle_of, init_sized, lib, terminal_of
from containment.terminal.painter import PanePainter
from containment.terminal.viewport import Viewport

FORMAT = f"pyghostty {LIBRARY_VERSION}"
MAX_UNFINISHED_BYTES = 1 << 16


class ScreenState(NamedTuple):
    size: tuple[int, int]
    content: bytes  # compressed: a snapshot, or escape sequences
    is_exact: bool  # whether it is a snapshot
    title: str
    other_keys: int  # this and `tail` are kept beside the library
    tail: bytes


def _allocated(allocate: Callable[[Any, Any], int]) -> bytes:
    """The bytes that a call of the library allocates; none if it fails."""
    start, length = ffi.new("uint8_t**"), ffi.new("size_t*")
    if allocate(start, length) or not length[0]:
        return b""
    try:
        return bytes(ffi.buffer(start[0], length[0]))
    finally:
        lib.ghostty_free(ffi.NULL, start[0], length[0])


def unpack(content: bytes) -> bytes:
    return zlib.decompress(content)


def encode(handle: Any) -> bytes | None:
    """A snapshot, or None in the middle of a sequence that is longer than `MAX_UNFINISHED_BYTES`."""
    data = _allocated(lambda *out: lib.ghostty_snapshot_encode_alloc(handle, ffi.NULL, *out))
    return zlib.compress(data, 1) if data else None


def decode(content: bytes) -> Any:
    """A `Terminal` with the snapshot's state."""
    data = unpack(content)
    decoder, handle = ffi.new("GhosttySnapshotDecoder*"), ffi.new("GhosttyTerminal*")
    lib.ghostty_snapshot_decoder_new_buf(ffi.NULL, decoder, data, len(data))
    try:
        if failure := lib.ghostty_snapshot_decoder_decode(decoder[0], handle):
            raise ValueError(f"a snapshot of the screen cannot be read: error {failure}")
    finally:
        lib.ghostty_snapshot_decoder_free(decoder[0])
    return terminal_of(handle[0])


def repaint(terminal: Any, viewport: Viewport) -> bytes:
    """Escape sequences that give a new terminal the active screen, its scrollback and the modes."""
    options = init_sized("GhosttyFormatterTerminalOptions")
    options.emit, options.extra.modes = lib.GHOSTTY_FORMATTER_FORMAT_VT, True
    text = _formatted(terminal, options)
    options.extra.scrolling_region = options.extra.keyboard = True
    for part in ("cursor", "style", "hyperlink", "kitty_keyboard", "charsets"):
        setattr(options.extra.screen, part, True)
    settings = _formatted(terminal, options).removeprefix(text)
    # The library leaves out the blank rows at the end, and the colours of blank cells.
    blank_rows = b"\r\n" * (terminal.get("total_rows", "size_t") - 1 - text.count(b"\r\n"))
    viewport.update()
    painter = PanePainter()
    screen = painter.paint(viewport.rows, terminal.size[0]) + painter.place(viewport.cursor, disturbed=True)
    return zlib.compress(text + blank_rows + screen.encode() + settings, 1)


def _formatted(terminal: Any, options: Any) -> bytes:
    formatter = ffi.new("GhosttyFormatter*")
    lib.ghostty_formatter_terminal_new(ffi.NULL, formatter, handle_of(terminal), options[0])
    try:
        return _allocated(lambda *out: lib.ghostty_formatter_format_alloc(formatter[0], ffi.NULL, *out))
    finally:
        lib.ghostty_formatter_free(formatter[0])
