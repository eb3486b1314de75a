"""What stayed outside at this start: each thing with its reason, and the command that lets it in."""

from collections.abc import Callable

from textual.content import Content

from containment.policy.left_out import LeftOutView
from containment.terminal.keys import Key
from containment.tui.keymap import LEFT_OUT
from containment.tui.panels.base import Desk, Panel
from containment.tui.parts import Entry, shorten, text, wrap


class LeftOutPanel(Panel[int]):
    """It shows only while it is open."""

    SCOPE = LEFT_OUT
    EMPTY = "Nothing is listed."

    def __init__(self, desk: Desk, copy: Callable[[str], None]) -> None:
        super().__init__(desk)
        self.count = 0
        self._copy = copy
        self._things: dict[int, LeftOutView] = {}
        self._filter, self._filtering = Entry(self.update), False

    def take(self, things: list[LeftOutView], count: int) -> None:
        self._things, self.count = dict(enumerate(things, 1)), count
        self.update()
        if self.active:
            self.choose(self.first_choice())

    def update(self) -> None:
        wanted = self._filter.value.lower()
        rows = [row for row, it in self._things.items() if wanted in f"{it['what']} {it['reason']}".lower()]
        shown = f"{len(rows):,} of {self.count:,}" if len(rows) < self.count else f"{self.count:,}"
        summary = [text(shown, "dim")]
        if self._filtering or wanted:
            summary.append(self._filter.show("/ ") if self._filtering else text(f"/ {wanted}", "$primary"))
        self.show(rows, Content("  ").join(summary))

    def line(self, row: int, width: int) -> Content:
        name = shorten(text(self._things[row]["what"]), width, keep_end=True)
        return name.pad_right(width - name.cell_length)

    def details(self, width: int) -> list[Content]:
        if not self.chosen:
            return []
        thing = self._things[self.chosen]
        parts = [text(thing["what"], "bold"), text(thing["reason"]), text(thing["advice"])]
        if thing["command"]:
            parts += [
                text("To let it in, run this outside:", "dim"),
                text(thing["command"], "$primary"),
            ]
        return [line for part in parts if part for line in wrap(part, width)]

    def actions(self) -> list[list[str]]:
        has_command = self.chosen and self._things[self.chosen]["command"]
        return [["left-out-copy", "left-out-filter"] if has_command else ["left-out-filter"]]

    def do(self, action: str) -> None:
        if action == "left-out-filter":
            self._filtering, self.chosen = True, None
            self.update()
        elif self.chosen:
            self._copy(self._things[self.chosen]["command"])

    def hints(self, width: int) -> list[Content]:
        return [] if self._filtering else super().hints(width)

    def set_active(self, active: bool) -> None:
        self._filtering, self._filter.value = False, ""
        self.update()
        super().set_active(active)

    def press(self, key: Key) -> None:
        if key.name == "escape" and (self._filtering or self._filter.value):
            self.set_active(True)
        elif self._filtering and key.name in ("enter", "down"):
            self._filtering = False
            self.update()
            self.choose(self.first_choice())
        elif self._filtering:
            self._filter.press(key)
        else:
            super().press(key)

    def paste(self, pasted: str) -> None:
        if self._filtering:
            self._filter.paste(pasted)
        self.stray()
