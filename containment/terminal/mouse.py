"""Encodes mouse events in the protocol that the program has turned on."""

from collections.abc import Callable

from containment.terminal.tokenizer import Mouse

BUTTON, SHIFT, MOTION, WHEEL = 3, 4, 32, 64
_PRESSES, _CLICKS, _DRAGS, _MOVES = 9, 1000, 1002, 1003
_UTF8, _SGR, _URXVT = 1005, 1006, 1015


def is_tracked(mode: Callable[[int], bool]) -> bool:
    return any(map(mode, (_MOVES, _DRAGS, _CLICKS, _PRESSES)))


def encode(event: Mouse, mode: Callable[[int], bool]) -> bytes:
    """Return the event's bytes, or none if the program has not asked for this kind of event."""
    if event.code & MOTION:
        wanted = mode(_MOVES) or (mode(_DRAGS) and event.code & BUTTON != BUTTON)
    else:
        wanted = mode(_MOVES) or mode(_DRAGS) or mode(_CLICKS) or (mode(_PRESSES) and not event.released)
    if not wanted:
        return b""
    column, row = event.column + 1, event.row + 1
    if mode(_SGR):
        return b"\x1b[<%d;%d;%d%b" % (event.code, column, row, b"m" if event.released else b"M")
    code = 32 + (event.code | BUTTON if event.released else event.code)
    if mode(_URXVT):
        return b"\x1b[%d;%d;%dM" % (code, column, row)
    report = f"\x1b[M{chr(code)}{chr(32 + column)}{chr(32 + row)}"
    if mode(_UTF8):
        return report.encode(errors="ignore")
    return report.encode("latin-1") if max(code, 32 + column, 32 + row) < 256 else b""
