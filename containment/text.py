"""Makes untrusted text safe to show on a terminal, by spelling out control and invisible characters.

It does not escape markup. Wrap the result in `Text` or `Content`, so that it is never parsed.
"""

import unicodedata

# Controls, format characters (bidi, zero width), surrogates, line and paragraph separators.
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
# Fillers that count as letters or symbols, yet draw nothing.
_BLANKS = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0")
JOINERS = "\u200c\u200d"  # hidden, but a part of emoji and of some scripts
_SHORT_FORMS = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def is_hidden(character: str) -> bool:
    return (
        character in _BLANKS
        or "\U000e0100" <= character <= "\U000e01ef"
        or unicodedata.category(character) in _HIDDEN_CATEGORIES
    )


def spell_out(character: str) -> str:
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:  # a byte that was not UTF-8, as os.fsdecode keeps it
        return f"\\x{code - 0xDC00:02x}"
    return _SHORT_FORMS.get(character) or (f"\\x{code:02x}" if code < 0x80 else f"<U+{code:04X}>")


def plain(text: str, *, keep: str = "", limit: int | None = None) -> str:
    """`text` with each hidden character spelled out, except those in `keep`; cut after `limit` characters."""
    if limit is not None and len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isascii() and text.isprintable():
        return text
    return "".join(spell_out(c) if c not in keep and is_hidden(c) else c for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
