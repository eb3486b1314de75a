"""The scrolling that the panels and the review share."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from textual.widget import Widget

RowKey = TypeVar("RowKey")
SCROLL_STEPS = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10}
_WHEEL_LINES = 3


class WheelScrolled(Widget):
    """A widget that draws its own lines, and so must handle the mouse wheel itself."""

    def scroll_lines(self, lines: int) -> None:
        raise NotImplementedError

    def on_mouse_scroll_down(self) -> None:
        self.scroll_lines(_WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_lines(-_WHEEL_LINES)


class ScrollingList(WheelScrolled, Generic[RowKey]):
    """A list with at most one chosen row. The choice is the row itself, never a position: rows shift."""

    rows: Sequence[RowKey] = ()
    chosen: RowKey | None = None
    top = 0  # the position of the first row in view

    @property
    def index(self) -> int:
        return 0 if self.chosen is None else self.rows.index(self.chosen)

    def set_top(self, top: int, height: int) -> None:
        self.top = max(0, min(top, len(self.rows) - height))

    def reveal_choice(self, height: int, margin: int = 0) -> None:
        """Scroll just enough to show the chosen row, with `margin` rows on each side of it."""
        top, at = self.top, self.index
        self.set_top(
            top if self.chosen is None else max(at + margin + 1 - height, min(top, at - margin)), height
        )
