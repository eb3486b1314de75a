"""A widget that is sent to the terminal only when it looks different, however often it is redrawn."""

from collections.abc import Callable

from textual.content import Content
from textual.widget import Widget

from containment.tui.formatting import BLANK


class StillWidget(Widget):
    DEFAULT_CSS = "StillWidget { text-wrap: nowrap; text-overflow: clip; }"

    def __init__(self) -> None:
        super().__init__()
        self.drawn = BLANK  # what the person can see
        self.first_drawn: Callable[[], object] = lambda: None

    def draw(self) -> Content:
        raise NotImplementedError

    def redraw(self) -> None:
        if not self.size.area or not self.draw().is_same(self.drawn):
            self.refresh()

    def render(self) -> Content:
        before, self.drawn = self.drawn, self.draw()
        if self.drawn and not before:
            self.first_drawn()
        return self.drawn
