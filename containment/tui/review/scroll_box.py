"""The base of the review's lists and diff: a border, lines drawn on demand, and a scroll bar."""

from collections.abc import Callable

from textual import events
from textual.content import Content
from textual.strip import Strip

from containment.tui.formatting import clicked
from containment.tui.scrolling import WheelScrolled


class ScrollBox(WheelScrolled):
    DEFAULT_CSS = """
    ScrollBox {
        border: round $line; border-title-color: $foreground; border-subtitle-color: $foreground;
        &.active { border: heavy $primary; border-title-style: bold; }
    }
    """

    def __init__(self, on_clicked: Callable[["ScrollBox", str | None], None], id: str) -> None:
        """`on_clicked` is called after a click has moved the cursor, with the clicked action if any."""
        super().__init__(id=id)
        self._clicked = on_clicked

    @property
    def room(self) -> int:
        """The width that is left between the cursor's column and the scroll bar."""
        return max(20, self.size.width - 2)

    def line(self, y: int) -> Content:
        """Draw line `y` of the view, including the cursor's column."""
        raise NotImplementedError

    def extent(self) -> tuple[int, int, int]:
        """Return the first row in view, the number in view, and the total."""
        raise NotImplementedError

    def scroll_to_row(self, row: int) -> None:
        raise NotImplementedError

    def click_line(self, y: int) -> None:
        raise NotImplementedError

    def render_line(self, y: int) -> Strip:
        width, height = self.size
        first, shown, total = self.extent()
        size = max(1, height * shown // max(1, total))
        start = round((height - size) * first / (total - shown)) if shown < total else height
        line = self.line(y).truncate(max(0, width - 1), pad=True)
        line = line.append_text("┃" if start <= y < start + size else " ", "$line")
        return Strip(line.render_segments(self.visual_style, end=""))

    def on_click(self, event: events.Click) -> None:
        event.stop()
        offset = event.get_content_offset(self)
        if offset is None or offset.x < self.size.width - 1:
            if offset is not None:
                self.click_line(offset.y)
            self._clicked(self, clicked(event) or ("review-open" if event.chain == 2 else None))

    def on_mouse_down(self, event: events.MouseDown) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.x == self.size.width - 1:
            self.capture_mouse()
            self.on_mouse_move(event)

    def on_mouse_move(self, event: events.MouseEvent) -> None:
        if self.app.mouse_captured is self:
            share = event.get_content_offset_capture(self).y / max(1, self.size.height - 1)
            self.scroll_to_row(round(max(0, min(share, 1)) * (self.extent()[2] - 1)))

    def on_mouse_up(self) -> None:
        self.release_mouse()
