"""The text editor for all that the person types into the TUI: filters, notes and commit messages."""

import re

from rich.cells import cell_len
from textual.content import Content

from containment.terminal.keys import Key
from containment.text import plain
from containment.tui.formatting import hard_wrap, text

_MAX_LENGTH, _MAX_ONE_LINE_LENGTH = 100_000, 500
_NEW_LINE = "enter", "ctrl+j", "alt+enter", "shift+enter"  # Enter, unless the question takes it


class Editor:
    """Holds text and a cursor. With `one_line`, the cursor stays at the end of a single line."""

    def __init__(self, value: str = "", *, one_line: bool = False) -> None:
        self.value, self.one_line = value, one_line
        self.size = 60, 5
        self._at = len(value.partition("\n")[0])

    def press(self, key: Key) -> None:
        value, at = self.value, self._at
        start, end = self._bounds(at)
        word_start = len(re.sub(r"\S*\s*\Z", "", value[start:at], count=1)) + start
        word_end = at + len(re.split(r"(?<=\S)\s", value[at:], maxsplit=1)[0])
        moves = {"left": at - 1, "right": at + 1, "home": start, "ctrl+a": start, "end": end, "ctrl+e": end}
        moves |= {"ctrl+left": word_start, "alt+b": word_start, "ctrl+right": word_end, "alt+f": word_end}
        cuts = {"backspace": at - 1, "delete": at + 1, "ctrl+u": start, "ctrl+k": end, "ctrl+w": word_start}
        if self.one_line and key.name not in ("backspace", "ctrl+u", "ctrl+w"):
            self.paste(key.text)
        elif key.name in moves:
            self._at = max(0, min(moves[key.name], len(value)))
        elif key.name in ("up", "down"):
            first, last = self._bounds(max(0, start - 1) if key.name == "up" else min(end + 1, len(value)))
            self._at = min(first + at - start, last)
        elif key.name in cuts:
            self._at, last = sorted((at, max(0, cuts[key.name])))
            self.value = value[: self._at] + value[last:]
        elif key.name == "ctrl+l":
            self.value, self._at = "", 0
        else:
            self.paste("\n" if key.name in _NEW_LINE else key.text)

    def _bounds(self, at: int) -> tuple[int, int]:
        return self.value.rfind("\n", 0, at) + 1, (self.value + "\n").index("\n", at)

    def paste(self, pasted: str) -> None:
        if self.one_line:
            pasted = " ".join(pasted[:_MAX_ONE_LINE_LENGTH].splitlines())[: _MAX_ONE_LINE_LENGTH - self._at]
        else:
            pasted = plain(
                re.sub("\r\n?", "\n", pasted[: max(0, _MAX_LENGTH - len(self.value))]), keep="\n\t"
            )
        self.value = self.value[: self._at] + pasted + self.value[self._at :]
        self._at += len(pasted)

    @property
    def is_all_shown(self) -> bool:
        width, height = self.size
        return (
            sum(cell_len(line) // width + 1 for line in self.value.replace("\t", " ").split("\n")) <= height
        )

    def show(self, prompt: str) -> Content:
        """Draw the one line after `prompt`, or else the lines around the cursor."""
        if self.one_line:
            return Content.assemble(text(prompt, "bold $primary"), text(self.value), text(" ", "reverse"))
        width, height = self.size
        lines: list[Content] = []
        current = start = 0
        for line in self.value.replace("\t", " ").split("\n"):
            content, column = text(line + " "), self._at - start
            start += len(line) + 1
            if 0 <= column <= len(line):
                content = content.stylize("reverse", column, column + 1)
                current = len(lines) + cell_len(line[:column]) // width
            lines += hard_wrap(content, width)
        top = max(0, min(current - height // 2, len(lines) - height))
        marks = ["│ "] * min(height, len(lines))
        marks[0] = "↑ " if top else marks[0]
        marks[-1] = "↓ " if top + height < len(lines) else marks[-1]
        shown = zip(marks, lines[top:], strict=False)
        return Content("\n").join(Content.assemble(text(mark, "$primary"), line) for mark, line in shown)
