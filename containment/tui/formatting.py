"""Builds the styled text of panels, dialogs and bars. Nothing here parses markup."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Protocol, runtime_checkable

from rich.cells import chop_cells
from textual import events
from textual.content import Content
from textual.style import Style

from containment.terminal.keys import Key
from containment.text import plain
from containment.tui.keymap import label

BLANK = Content("")


@runtime_checkable
class KeyTarget(Protocol):
    """A part of the TUI that can take keys and pastes in place of the agent."""

    def press(self, key: Key) -> None: ...
    def paste(self, text: str) -> None: ...


def text(words: object, style: str = "", limit: int | None = None) -> Content:
    """Turn any value into safe, styled text. Every untrusted value must reach the screen through this."""
    shown = plain(str(words), limit=limit)
    return Content.styled(shown, style) if style else Content(shown)


def text_lines(words: str) -> list[Content]:
    return [text(line) for line in words.split("\n")]


def joined(separator: str, *parts: Content) -> Content:
    """Join those parts that are not empty."""
    return Content(separator).join(filter(None, parts))


def line_counts(*counts: tuple[int | None, int | None]) -> Content:
    """Sum up pairs of added and removed lines, and draw them. A binary file has None for both."""
    added, removed = (sum(pair[side] or 0 for pair in counts) for side in (0, 1))
    plus, minus = text(f"+{added:,}", "$success"), text(f"−{removed:,}", "$error")
    return joined(" ", plus if added else BLANK, minus if removed else BLANK)


def clickable(content: Content, action: str) -> Content:
    return content.stylize(Style.from_meta({"action": action}))


def clicked(event: events.Click) -> str | None:
    action = event.style.meta.get("action")
    return action if isinstance(action, str) else None


def chip(words: str, colour: str) -> Content:
    """Draw a label in reverse video, which stands out even without colour."""
    return text(f" {words} ", f"bold reverse {colour}")


def hint(key: str, words: str, action: str | None = None, colour: str = "$primary") -> Content:
    """Draw a key and what it does. A click on it gives `action`, or else the key."""
    return clickable(Content.assemble(text(label(key), f"bold {colour}"), " ", text(words)), action or key)


def flow(pieces: Iterable[Content], width: int) -> list[Content]:
    """Lay pieces side by side, on as many lines as they need."""
    lines: list[Content] = []
    for piece in pieces:
        if lines and lines[-1].cell_length + 2 + piece.cell_length <= width:
            lines[-1] = Content.assemble(lines[-1], "  ", piece)
        else:
            lines.append(piece)
    return lines


def wrap(content: Content, width: int) -> list[Content]:
    return content.wrap(max(width, 2)) or [content]


def hard_wrap(content: Content, width: int) -> list[Content]:
    """Wrap at exactly `width`, so that no space is lost and nothing hides past the window's edge."""
    if content.cell_length <= width:
        return [content]
    return content.divide(list(accumulate(map(len, chop_cells(content.plain, max(2, width)))))[:-1])


def shorten(content: Content, width: int, *, keep_end: bool = False) -> Content:
    """Cut to `width`. `keep_end` cuts from the left, since hosts and paths differ at their ends."""
    if content.cell_length <= width or width < 2:
        return content.truncate(max(width, 0))
    if not keep_end:
        return content.truncate(width, ellipsis=True)
    content = content[-(width - 1) :]
    while content.cell_length >= width:
        content = content[1:]
    return Content.assemble("…", content)


def justify(mark: Content, middle: Content, right: Content, width: int, *, keep_end: bool = False) -> Content:
    """Build a row of exactly `width` from a mark, a middle that is cut to fit, and a right end."""
    room = width - mark.cell_length - right.cell_length
    middle = shorten(middle, room - bool(right), keep_end=keep_end)
    return Content.assemble(mark, middle, " " * (room - middle.cell_length), right)
