"""A list in a dialog, from which the person picks one row. It stands where a question's editor would."""

from collections.abc import Callable, Mapping, Sequence

from textual.content import Content

from containment.terminal.keys import Key
from containment.tui.formatting import BLANK, clickable, shorten, text
from containment.tui.scrolling import SCROLL_STEPS

_STEPS = SCROLL_STEPS | {"k": -1, "j": 1, "home": -(1 << 30), "end": 1 << 30}
PICK = "pick:"  # and a value: the action of a click on its row


class Picker:
    one_line = False

    def __init__(
        self,
        rows: Mapping[str, Content],
        note: Callable[[str], Sequence[Content]] = lambda _: (),
        note_rows: int = 0,
    ) -> None:
        """`rows` has a line for each value. `note` gives up to `note_rows` lines about the chosen one."""
        self._rows, self._values = rows, list(rows)
        self._note, self._note_rows = note, note_rows
        self._at = self._top = 0
        self.size = 60, 5
        self.redraw: Callable[[], object] = lambda: None  # the dialog sets it, for a note that comes late

    @property
    def value(self) -> str:
        return self._values[self._at]

    def press(self, key: Key) -> None:
        if key.name in _STEPS:
            self._go_to(self._at + _STEPS[key.name])

    def paste(self, pasted: str) -> None:
        """Pasted text picks nothing."""

    def click(self, action: str) -> None:
        if (value := action.removeprefix(PICK)) in self._rows:
            self._go_to(self._values.index(value))

    def _go_to(self, at: int) -> None:
        self._at = max(0, min(at, len(self._values) - 1))

    def show(self, prompt: str) -> Content:
        width, count = self.size[0], len(self._values)
        height = max(1, self.size[1] - self._note_rows)
        self._top = max(0, min(max(self._at + 1 - height, min(self._top, self._at)), count - height))
        shown = range(self._top, min(count, self._top + height))
        lines = []
        for at in shown:
            more = "↑" if at == shown[0] and at else "↓" if at == shown[-1] < count - 1 else " "
            row = shorten(self._rows[self._values[at]], width)
            row = Content.assemble(row, " " * (width - row.cell_length), text(more, "dim"))
            if at == self._at:
                row = Content.assemble(text("▌", "$primary"), " ", row).stylize_before("bold on $bar")
            lines.append(clickable(row if at == self._at else row.pad_left(2), f"{PICK}{self._values[at]}"))
        note = [shorten(line, width + 3) for line in self._note(self.value)]
        return Content("\n").join([*lines, *[*note, *[BLANK] * self._note_rows][: self._note_rows]])
