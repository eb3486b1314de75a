"""The Left out panel: what this start kept out of the sandbox, why, and the command that lets it in."""

from collections.abc import Callable

from textual.content import Content

from containment.policy.left_out import LeftOutView
from containment.tui.formatting import shorten, text, wrap
from containment.tui.keymap import LEFT_OUT
from containment.tui.panels.base import PanelOwner
from containment.tui.panels.filtered import FilteredPanel


class LeftOutPanel(FilteredPanel[int]):
    """Unlike the other panels, it is visible only while it is open."""

    SCOPE = LEFT_OUT
    EMPTY = "Nothing is listed."

    def __init__(self, owner: PanelOwner, copy: Callable[[str], None]) -> None:
        super().__init__(owner)
        self.count = 0
        self._copy = copy
        self._items: dict[int, LeftOutView] = {}

    def take(self, items: list[LeftOutView], count: int) -> None:
        self._items, self.count = dict(enumerate(items, 1)), count
        self.update()
        if self.active:
            self.choose(self.first_choice())

    def update(self) -> None:
        wanted = self._filter.value.lower()
        rows = [row for row, it in self._items.items() if wanted in f"{it['what']} {it['reason']}".lower()]
        shown = f"{len(rows):,} of {self.count:,}" if len(rows) < self.count else f"{self.count:,}"
        self.show(rows, text(shown, "dim"))

    def line(self, row: int, width: int) -> Content:
        name = shorten(text(self._items[row]["what"]), width, keep_end=True)
        return name.pad_right(width - name.cell_length)

    def details(self, width: int) -> list[Content]:
        if not self.chosen:
            return self.filter_lines()
        item = self._items[self.chosen]
        parts = [
            *self.filter_lines(),
            text(item["what"], "bold"),
            text(item["reason"]),
            text(item["advice"]),
        ]
        if item["command"]:
            parts += [
                text("To let it in, run this outside:", "dim"),
                text(item["command"], "$primary"),
            ]
        return [line for part in parts if part for line in wrap(part, width)]

    def actions(self) -> list[list[str]]:
        has_command = self.chosen and self._items[self.chosen]["command"]
        return [["left-out-copy", "left-out-filter"] if has_command else ["left-out-filter"]]

    def do(self, action: str) -> None:
        if action == "left-out-filter":
            self.begin_filter()
            self.update()
        elif self.chosen:
            self._copy(self._items[self.chosen]["command"])
