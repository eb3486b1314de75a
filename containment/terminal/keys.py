"""Decodes a keystroke into its name, from the legacy, modifyOtherKeys or kitty encoding.

A name is its modifiers in the order of MODIFIERS, then a character or a word: `D`, `ctrl+\\`, `shift+up`.
"""

import re
from typing import NamedTuple

MODIFIERS = {"alt": 2, "ctrl": 4, "shift": 1, "super": 8}
_SHIFT, _ALT, _CTRL, _SUPER = 1, 2, 4, 8
_BY_CODE = {9: "tab", 13: "enter", 27: "escape", 32: "space", 127: "backspace", 57414: "enter"}
_BY_LETTER = {"A": "up", "B": "down", "C": "right", "D": "left", "H": "home", "F": "end", "M": "enter"}
_BY_LETTER |= {letter: f"f{index}" for index, letter in enumerate("PQRS", 1)}
_F_KEYS = 11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 23, 24
_BY_NUMBER = dict(enumerate(("home", "insert", "delete", "end", "pageup", "pagedown", "home", "end"), 1))
_BY_NUMBER |= {number: f"f{index}" for index, number in enumerate(_F_KEYS, 1)}
WORDS = frozenset({*_BY_CODE.values(), *_BY_LETTER.values(), *_BY_NUMBER.values()})
_SEQUENCE = re.compile(rb"\x1b[\[O]([0-9:;]{0,64})([A-Za-z~])")
_FUNCTIONAL = range(57344, 63744)  # kitty's codes for keys that type nothing, such as Shift itself


class Key(NamedTuple):
    name: str  # empty for a key that has none
    released: bool = False

    @property
    def text(self) -> str:
        """The character that the key types, if any."""
        return " " if self.name == "space" else self.name if len(self.name) == 1 else ""


def join(base: str, modifiers: int) -> str:
    if len(base) == 1 and modifiers & _SHIFT and not modifiers & (_ALT | _CTRL | _SUPER):
        return base.upper()[0]
    return "+".join([*(name for name, bit in MODIFIERS.items() if modifiers & bit), base]) if base else ""


def decode(data: bytes) -> Key:
    if match := _SEQUENCE.fullmatch(data):
        fields = [[int(n or 0) for n in part.split(":")] for part in match[1].decode().split(";")]
        return _decode_sequence([[*part, 0, 0] for part in (*fields, [], [])], match[2].decode())
    modifiers = _ALT if len(data) > 1 and data[0] == 27 else 0
    text = data[bool(modifiers) :].decode(errors="ignore")
    if len(text) != 1:
        return Key("")
    if (code := ord(text)) == 8:
        code = 127
    elif code < 32 and code not in _BY_CODE:
        code, modifiers = ord(chr(code + 64).lower()) if code else 32, modifiers | _CTRL
    return Key(join(_character(code), modifiers))


def _character(code: int) -> str:
    if code in _BY_CODE:
        return _BY_CODE[code]
    return chr(code) if code < 0x110000 and code not in _FUNCTIONAL and chr(code).isprintable() else ""


def _decode_sequence(fields: list[list[int]], final: str) -> Key:
    (code, shifted, *rest), (modifiers, event, *_), (text, *_) = fields[:3]
    modifiers = max(0, modifiers - 1)
    if final == "Z":
        base, modifiers = "tab", modifiers | _SHIFT
    elif final == "~":
        base = _character(text) if code == 27 else _BY_NUMBER.get(code, "")
    elif final != "u":
        base = _BY_LETTER.get(final, "")
    elif modifiers & _CTRL:  # on a Cyrillic layout, say, a chord goes by the Latin key in its place
        base = _character(rest[0] if code > 127 and rest[0] else code)
    else:
        base = _character(text or (shifted if modifiers & _SHIFT else 0) or code)
    return Key(join(base, modifiers), released=event == 3)
