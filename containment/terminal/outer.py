"""The escape sequences that set up and query the person's terminal, and the parsing of its replies."""

import base64
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from containment.terminal.cells import Rgb
from containment.text import plain

# Keep the title; alternate screen; no wrapping; every mouse event, in SGR form; focus; bracketed paste;
# reports of a new colour scheme.
ENTER = "\x1b[22;0t\x1b[?1049h\x1b[?25l\x1b[?7l" + "".join(
    f"\x1b[?{mode}h" for mode in (1000, 1002, 1003, 1006, 1004, 2004, 2031)
)
LEAVE = (
    "\x18\x1b]8;;\x1b\\\x1b[0m"  # a kill may have cut a sequence short
    + "".join(f"\x1b[?{mode}l" for mode in (2026, 2031, 2004, 1004, 1006, 1003, 1002, 1000, 1))
    + "\x1b>\x1b[?7h\x1b[0 q\x1b]112\x1b\\\x1b[?1049l\x1b[?25h\x1b[23;0t"
)
ASK_COLOURS = "\x1b]10;?\x1b\\\x1b]11;?\x1b\\" + "".join(f"\x1b]4;{index};?\x1b\\" for index in range(16))
ASK_FEATURES = "\x1b[?u\x1b[?2026$p\x1b[?2027$p\x1b[16t"
ASK_LAST = "\x1b[c"  # every terminal answers this, so its answer says that no other will follow
BRACKETED_PASTE = 2004
SYNCHRONIZED = 2026  # the mode in which a terminal holds back its drawing until a frame is complete

_COLOUR = re.compile(rb"\x1b\](10|11|4;\d{1,2});rgba?:([0-9a-f]{1,4})/([0-9a-f]{1,4})/([0-9a-f]{1,4})", re.I)
_MODE = re.compile(rb"\x1b\[\?(\d{1,5});([1-3])\$y")
_CELL_SIZE = re.compile(rb"\x1b\[6;([1-9]\d{0,2});([1-9]\d{0,2})t")


@dataclass
class Traits:
    """The colours and features that the outer terminal has reported."""

    foreground: Rgb | None = None
    background: Rgb | None = None
    palette: dict[int, Rgb] = field(default_factory=dict)
    kitty_keys: bool = False
    modes: dict[int, bool] = field(default_factory=dict)  # those it knows, and whether each is on
    cell_size: tuple[int, int] = (8, 16)

    @property
    def dark(self) -> bool:
        red, green, blue = self.background or (0, 0, 0)
        return 0.299 * red + 0.587 * green + 0.114 * blue < 128

    def learn(self, reply: bytes) -> None:
        if match := _COLOUR.match(reply):
            red, green, blue = (int(part, 16) * 255 // (16 ** len(part) - 1) for part in match.groups()[1:])
            if match[1] == b"10":
                self.foreground = red, green, blue
            elif match[1] == b"11":
                self.background = red, green, blue
            else:
                self.palette[int(match[1][2:])] = red, green, blue
        elif match := _MODE.fullmatch(reply):
            self.modes[int(match[1])] = match[2] != b"2"
        elif match := _CELL_SIZE.fullmatch(reply):
            self.cell_size = int(match[2]), int(match[1])
        elif reply.startswith(b"\x1b[?") and reply.endswith(b"u"):
            self.kitty_keys = True


class KeyModes(NamedTuple):
    """The terminal modes that change which bytes a key sends."""

    application_cursor: bool = False
    application_keypad: bool = False
    kitty: int = 0
    other_keys: int = 0  # xterm's modifyOtherKeys

    def switch_from(self, old: "KeyModes") -> str:
        sequences = (
            "\x1b[?1h" if self.application_cursor else "\x1b[?1l",
            "\x1b=" if self.application_keypad else "\x1b>",
            f"\x1b[={self.kitty};1u",
            f"\x1b[>4;{self.other_keys}m" if self.other_keys else "\x1b[>4m",
        )
        return "".join(text for text, now, before in zip(sequences, self, old, strict=True) if now != before)


def set_title(text: str) -> str:
    return f"\x1b]2;{plain(text, limit=200)}\x1b\\"


def notification(sender: str, text: str) -> str:
    # With a number first, the text would be one of the commands that some terminals take in this sequence.
    return f"\x1b]9;[{plain(sender, limit=60)}] {plain(text, limit=300)}\x1b\\"


def set_clipboard(text: str) -> str:
    return f"\x1b]52;c;{base64.b64encode(text.encode(errors='replace')).decode()}\x1b\\"
