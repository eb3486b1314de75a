"""A widget that is sent to the terminal only when it looks different, however often it is redrawn."""

from textual.content import Content
from textual.widget import Widget

from containment.tui.formatting import BLANK


class StillWidget(Widget):
    DEFAULT_CSS = "StillWidget { text-wrap: nowrap; text-overflow: clip; }"

    drawn = BLANK  # what the person can see

    def draw(self) -> Content:
        raise NotImplementedError

    def redraw(self) -> None:
        if not self.size.area or not self.draw().is_same(self.drawn):
            self.refresh()

    def render(self) -> Content:
        self.drawn = self.draw()
        return self.drawn
