"""The left side: lists whose chosen row decides the page."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual.content import Content

from containment.tui.formatting import text
from containment.tui.review.page import Page
from containment.tui.review.scroll_box import ScrollBox
from containment.workspace.changes import FileChange
from containment.workspace.memory.changes import MemoryChange


class ListRow(NamedTuple):
    draw: Callable[[int], Content]  # given the width
    page: Callable[[], Page] | None = None  # it may block. A row with none cannot be chosen
    file: FileChange | None = None
    memory: MemoryChange | None = None


def label_row(words: str, style: str = "dim") -> ListRow:
    return ListRow(lambda width: text(words, style).truncate(width, ellipsis=True))


class RowList(ScrollBox):
    def __init__(self, on_clicked: Callable[[ScrollBox, str | None], None], title: str) -> None:
        super().__init__(on_clicked, title.lower())
        self.border_title = title
        self.rows: Sequence[ListRow] = ()
        self.index = self._top = 0

    @property
    def chosen(self) -> ListRow | None:
        return self.rows[self.index] if self.rows and self.rows[self.index].page else None

    def fill(self, rows: Sequence[ListRow], summary: Content) -> None:
        self.rows, self.border_subtitle = rows, summary or None
        self.index = self._top = 0
        self.choose(0)

    def following(self, direction: int) -> list[int]:
        """The rows that can be chosen after this one, or before it, nearest first."""
        indices = range(self.index + direction, len(self.rows) if direction > 0 else -1, direction)
        return [index for index in indices if self.rows[index].page]

    def choose(self, index: int, direction: int = 1) -> None:
        """The first that can be chosen from `index` on. With none, the choice stays."""
        indices = range(index, len(self.rows) if direction > 0 else -1, direction)
        self.index = next((each for each in indices if self.rows[each].page), self.index)
        self.on_resize()

    def on_resize(self) -> None:
        height = max(1, self.size.height)
        margin = min(2, (height - 1) // 2)
        self.scroll_to_row(max(self.index + margin + 1 - height, min(self._top, self.index - margin)))

    def scroll_lines(self, lines: int) -> None:
        self.scroll_to_row(self._top + lines)

    def scroll_to_row(self, row: int) -> None:
        self._top = max(0, min(row, len(self.rows) - self.size.height))
        self.refresh()

    def click_line(self, y: int) -> None:
        if self._top + y < len(self.rows) and self.rows[self._top + y].page:
            self.index = self._top + y
            self.refresh()

    def extent(self) -> tuple[int, int, int]:
        return self._top, min(self.size.height, len(self.rows)), len(self.rows)

    def line(self, y: int) -> Content:
        if (index := self._top + y) >= len(self.rows):
            return Content("")
        row = self.rows[index].draw(self.room)
        if index != self.index or not self.chosen or not self.has_class("current"):
            return Content.assemble(" ", row)
        row = Content.assemble(text("▶", "$primary"), row.truncate(self.room, pad=True))
        return row.stylize_before("bold on $bar")
