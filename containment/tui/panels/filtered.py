"""The base of the panels whose rows can be filtered by typing."""

from textual.content import Content

from containment.terminal.keys import Key
from containment.tui.editor import Editor
from containment.tui.formatting import text
from containment.tui.panels.base import Panel, PanelOwner
from containment.tui.scrolling import RowKey


class FilteredPanel(Panel[RowKey]):
    def __init__(self, owner: PanelOwner) -> None:
        super().__init__(owner)
        self._filter, self._filtering = Editor(one_line=True), False

    def begin_filter(self) -> None:
        self._filtering, self.chosen = True, None

    def filter_lines(self) -> list[Content]:
        if self._filtering:
            return [self._filter.show("/ ")]
        return [text(f"/ {self._filter.value}", "$primary")] if self._filter.value else []

    def hints(self, width: int) -> list[Content]:
        return [] if self._filtering else super().hints(width)

    def set_active(self, active: bool) -> None:
        self._filter, self._filtering = Editor(one_line=True), False
        self.update()
        super().set_active(active)

    def press(self, key: Key) -> None:
        if key.name == "escape" and (self._filtering or self._filter.value):
            self.set_active(True)
        elif not self._filtering:
            super().press(key)
        elif key.name in ("enter", "down"):
            self._filtering = False
            self.choose(self.rows[0] if self.rows else None)
        else:
            self._filter.press(key)
            self.update()

    def paste(self, pasted: str) -> None:
        if self._filtering:
            self._filter.paste(pasted)
            self.update()
        self.drop_choice()
