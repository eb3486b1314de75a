"""Splits the outer terminal's input into keys, mouse events, pastes and replies.

- No byte is lost, changed or moved: keys keep the bytes they came as.
- Read boundaries make no difference to a key, except that an ESC that is a whole read is Esc,
  at once. If a `[` follows it closely after all, `Rejoined` says so, and the whole sequence comes next.
- Nothing within a paste is a key. Pasted text may hold the sequence that ends a paste, so of several in one
  read, the last counts.
- It holds at most MAX_PASTE_BYTES bytes, and never for longer than `timeout`.
"""

import re
from dataclasses import dataclass

PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"
MAX_PASTE_BYTES = 16 << 20

_CHARACTER = rb"(?:[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|[^\x1b])"
_TOKEN = re.compile(
    rb"\x1b\[M[ -\xff]{3}"  # a mouse event from a terminal without the SGR form
    rb"|\x1b\[<[-0-9;]{0,32}[Mm]"  # outside the window, some terminals count below zero
    rb"|\x1b\[[0-?]{0,256}[ -/]{0,4}[@-~]"
    rb"|\x1b\][0-9][ -~]{0,256}(?:\x07|\x1b\\)"
    rb"|\x1bO[0-9;]{0,4}[@-~]"
    rb"|\x1b?%b|\x1b" % _CHARACTER
)
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[(?:M[ -\xff]{0,2}|<[-0-9;]{0,32}|[0-?]{0,256}[ -/]{0,4})"
    rb"|\](?:[0-9][ -~]{0,256}\x1b?)?|O[0-9;]{0,4})?"
    rb"|\x1b?(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2}))\Z"
)
_MOUSE = re.compile(rb"\x1b\[<(\d{1,3});(-?\d{1,5});(-?\d{1,5})([Mm])")
_REPLY = re.compile(rb"\x1b\][0-9]|\x1b\[\?|\x1b\[[0-9;]+t")


@dataclass(frozen=True, slots=True)
class Keystroke:
    data: bytes


@dataclass(frozen=True, slots=True)
class Mouse:
    code: int  # the button, modifiers and motion, as xterm packs them
    column: int  # from 0
    row: int
    released: bool = False


@dataclass(frozen=True, slots=True)
class Paste:
    data: bytes
    too_long: bool = False  # then `data` is empty


@dataclass(frozen=True, slots=True)
class Focus:
    gained: bool


@dataclass(frozen=True, slots=True)
class Reply:
    """The outer terminal's answer to one of our queries."""

    data: bytes


@dataclass(frozen=True, slots=True)
class Rejoined:
    """Says that the Esc just before was not a key, but the first byte of the next token."""


Token = Keystroke | Mouse | Paste | Focus | Reply | Rejoined


def _classify(data: bytes) -> Token:
    if len(data) < 3:
        return Keystroke(data)
    if match := _MOUSE.fullmatch(data):
        column, row = max(0, int(match[2]) - 1), max(0, int(match[3]) - 1)
        return Mouse(int(match[1]), column, row, match[4] == b"m")
    if data.startswith(b"\x1b[M") and len(data) == 6:
        code = data[3] - 32
        released = code & 0b1100011 == 3  # this form does not say of which button
        return Mouse(code & ~3 if released else code, max(0, data[4] - 33), max(0, data[5] - 33), released)
    if data in (b"\x1b[I", b"\x1b[O"):
        return Focus(data == b"\x1b[I")
    return Reply(data) if _REPLY.match(data) else Keystroke(data)


class Tokenizer:
    def __init__(self) -> None:
        self._pending = b""
        self._after_escape = False
        self._paste: bytearray | None = None
        self._too_long = False

    @property
    def timeout(self) -> float | None:
        """The seconds without input after which to call `expire`."""
        if self._paste is not None:
            return 5
        if len(self._pending) > 2 or not self._pending.isascii():
            return 0.5
        return 0.05 if self._pending or self._after_escape else None

    def feed(self, data: bytes) -> list[Token]:
        tokens: list[Token] = []
        if self._after_escape and data.startswith(b"["):
            tokens, data = [Rejoined()], b"\x1b" + data
        self._after_escape = data == b"\x1b" and not self._pending and self._paste is None
        if self._after_escape:
            return [Keystroke(data)]
        data, self._pending = self._pending + data, b""
        return tokens + self._tokenize(data, final=False)

    def expire(self) -> list[Token]:
        """Return the tokens of the pending bytes, since no more input came to complete them."""
        data, self._pending, self._after_escape = self._pending, b"", False
        if self._paste is None:
            return self._tokenize(data, final=True)
        self._paste += data
        return [self._end_paste()]

    def _tokenize(self, data: bytes, *, final: bool) -> list[Token]:
        tokens: list[Token] = []
        at = 0
        while at < len(data):
            if self._paste is not None:
                at = self._add_to_paste(self._paste, data, at, tokens)
            elif not final and _UNFINISHED.match(data, at):
                self._pending = data[at:]
                break
            elif match := _TOKEN.match(data, at):
                at = match.end()
                if match[0] == PASTE_START:
                    self._paste = bytearray()
                else:
                    tokens.append(_classify(match[0]))
        return tokens

    def _add_to_paste(self, paste: bytearray, data: bytes, at: int, tokens: list[Token]) -> int:
        end = data.rfind(PASTE_END, at)
        if end < 0:
            kept = next((n for n in range(5, 0, -1) if data.endswith(PASTE_END[:n], at)), 0)
            end = len(data) - kept
            self._pending = data[end:]
        paste += data[at:end]
        if len(paste) > MAX_PASTE_BYTES:
            self._too_long = True
            paste.clear()
        if not data.startswith(PASTE_END, end):
            return len(data)
        tokens.append(self._end_paste())
        return end + len(PASTE_END)

    def _end_paste(self) -> Paste:
        token = Paste(b"" if self._too_long else bytes(self._paste or b""), self._too_long)
        self._paste, self._too_long = None, False
        return token
