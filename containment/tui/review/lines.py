"""Draws one line of a file safely: invisible characters are spelled out, and none can act on the terminal."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from textual.content import Content, Span

from containment.text import counted, is_hidden, spell_out

MAX_LINE_LENGTH = 20_000
_TAB = 4
_UNUSUAL = re.compile(r"[^ -~]")
_ALARM = "bold reverse $warning"


def _is_invisible(line: str, at: int) -> bool:
    character = line[at]
    if "\ufe00" <= character <= "\ufe0f":  # a selector belongs after a symbol, and only one
        after_symbol = at and unicodedata.category(line[at - 1])[0] in "SP" and not line[at - 1].isascii()
        return character < "\ufe0e" or not after_symbol
    return is_hidden(character) or unicodedata.category(character) == "Zs"


def count_invisible(source: str) -> int:
    """Count the invisible characters beyond ASCII. Bytes that are not valid UTF-8 do not count."""
    present = (it for it in set(source) if not it.isascii() and not "\udc80" <= it <= "\udcff")
    suspects = "".join(it for it in present if _is_invisible(it, 0))
    found = re.finditer(f"[{suspects}]", source) if suspects else ()
    return sum(_is_invisible(source, match.start()) for match in found)


def _replacements(line: str, is_changed: bool) -> Iterator[tuple[int, str, str]]:
    """Yield the position, the text and the style of each character that is drawn as something else."""
    end = len(line.removesuffix("\r"))
    blank_end = len(line[:end].rstrip(" \t")) if is_changed else end
    growth = 0
    for match in _UNUSUAL.finditer(line, 0, end):
        at = match.start()
        if match[0] == "\t":
            shown, style = ("→" if is_changed else " ").ljust(_TAB - (at + growth) % _TAB), "dim"
        elif _is_invisible(line, at):
            shown, style = spell_out(match[0]), _ALARM
        else:
            continue
        growth += len(shown) - 1
        yield at, shown, style
    yield from ((at, "·", "dim") for at in range(blank_end, end) if line[at] == " ")
    if end < len(line):
        yield end, spell_out("\r"), "dim"


def visible(line: str, spans: Sequence[Span], *, is_changed: bool) -> Content:
    """Draw `line`, which still has its line ending if it had one. `spans` are positions in the original."""
    is_ended, line = line.endswith("\n"), line.removesuffix("\n")
    line, beyond = line[:MAX_LINE_LENGTH], len(line) - MAX_LINE_LENGTH
    replacements = sorted(_replacements(line, is_changed))
    places = [at for at, _, _ in replacements]
    growth = list(accumulate((len(shown) - 1 for _, shown, _ in replacements), initial=0))

    def moved(at: int) -> int:
        return min(at, len(line)) + growth[bisect_left(places, at)]

    characters = list(line)
    for at, shown, _ in replacements:
        characters[at] = shown
    spans = [*spans, *(Span(at, at + 1, style) for at, _, style in replacements)]
    spans = [Span(moved(start), moved(end), style) for start, end, style in spans]
    content = Content("".join(characters), [span for span in spans if span.start < span.end])
    if beyond > 0:
        return content.append_text(f" {counted(beyond, 'more character')} not drawn ", _ALARM)
    return content if is_ended else content.append_text("  (no newline at the end)", "dim italic")
