"""The base of every panel: a framed list, with details and key hints under it.

A key acts only on the chosen row, and only the person chooses: by opening the panel, with an arrow key or
with a click. The choice is a row's key, never its position, and when that row goes nothing takes its place.
Typing, pasting, leaving the window or being idle all drop the choice.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar, Protocol

from textual import events
from textual.content import Content
from textual.timer import Timer

from containment.session.handle import Session
from containment.terminal.keys import Key
from containment.tui.base import Value
from containment.tui.dialog import Asker
from containment.tui.feed import SessionSnapshot
from containment.tui.formatting import BLANK, clicked, flow, hint, text, wrap
from containment.tui.keymap import BY_ID, Keymap, scope_title
from containment.tui.scrolling import SCROLL_STEPS, RowKey, ScrollingList

_STEPS = SCROLL_STEPS | {"k": -1, "j": 1, "home": -(1 << 30), "end": 1 << 30}
_MIN_ROWS = 3
_CHOICE_TIMEOUT = 60


class PanelOwner(Protocol):
    """What a panel needs from the app."""

    session: Session
    keymap: Keymap
    snapshot: SessionSnapshot

    @property
    def dialog(self) -> Asker: ...
    def act(self, action: str) -> None: ...
    def open_panel(self, scope: str | None) -> None: ...
    def next_panel(self, step: int) -> None: ...
    def in_thread(self, work: Callable[[], Value], then: Callable[[Value], object] = ...) -> None: ...


class Panel(ScrollingList[RowKey]):
    SCOPE: ClassVar[str]
    EMPTY: ClassVar[str]

    def __init__(self, owner: PanelOwner) -> None:
        super().__init__(id=self.SCOPE)
        self.owner = owner
        self.active = False
        self._dropped: RowKey | None = None  # where the arrow keys resume
        self._choice_timer: Timer | None = None
        self._shown: Sequence[RowKey] = ()

    # For each panel to fill in

    def line(self, row: RowKey, width: int) -> Content:
        raise NotImplementedError

    def details(self, width: int) -> list[Content]:
        return []

    def actions(self) -> list[list[str]]:
        """Return the actions that are available now, in groups that each start a line of hints."""
        return []

    def do(self, action: str) -> None:
        raise NotImplementedError

    def first_choice(self) -> RowKey | None:
        return self.rows[0] if self.rows else None

    # Shared by all panels

    def show(self, rows: Sequence[RowKey], summary: Content | str = "") -> None:
        self.rows = rows
        if self.chosen not in rows:
            self.chosen = None
        title = text(scope_title(self.SCOPE), "bold")
        self.border_title = Content.assemble(title, "  ", summary) if summary else title
        self.border_subtitle = text("Esc back" if self.active else self.owner.keymap.chord(self.SCOPE), "dim")
        self.refresh()

    def update(self) -> None:
        raise NotImplementedError

    def set_active(self, active: bool) -> None:
        self.active, self.top = active, 0
        self._dropped = None
        self.choose(self.first_choice() if active else None)
        self.set_class(active, "active")
        self.update()

    def choose(self, row: RowKey | None) -> None:
        self.chosen = row
        if self._choice_timer:
            self._choice_timer.stop()
        self._choice_timer = None if row is None else self.set_timer(_CHOICE_TIMEOUT, self.drop_choice)
        self.refresh()

    def drop_choice(self) -> None:
        """Choose no row, because the person may not be looking at this panel."""
        self._dropped = self.chosen or self._dropped
        self.choose(None)

    def press(self, key: Key) -> None:
        action = self.owner.keymap.action(self.SCOPE, key.name)
        if action and any(action in group for group in self.actions()):
            self.do(action)
        elif key.name in _STEPS and (self.chosen or not key.text):  # or else words could choose a row
            self._step(_STEPS[key.name])
        elif key.name in ("tab", "shift+tab"):
            self.owner.next_panel(1 if key.name == "tab" else -1)
        elif key.name in ("escape", "ctrl+c"):
            self.owner.open_panel(None)
        elif key.name == self.owner.keymap.key("help"):
            self.owner.act("help")
        else:
            self.drop_choice()

    def paste(self, pasted: str) -> None:
        self.drop_choice()

    def _step(self, step: int) -> None:
        if self.chosen is None and self._dropped in self.rows and abs(step) == 1:
            self.choose(self._dropped)
        elif self.rows:
            at = 0 if self.chosen is None else self.index + step
            self.choose(self.rows[max(0, min(at, len(self.rows) - 1))])

    def hints(self, width: int) -> list[Content]:
        key = self.owner.keymap.key
        groups = (
            [hint(key(action), BY_ID[action].hint, action) for action in group] for group in self.actions()
        )
        lines = [line for group in groups for line in flow(group, width)]
        return [hint("down", "choose a row"), *lines] if self.rows and self.chosen is None else lines

    def render(self) -> Content:
        width, height = self.size
        hints = self.hints(width - 2) if self.active else []
        details = self.details(width - 2)
        if self.rows:
            spare = max(0, height - min(len(self.rows), _MIN_ROWS) - len(hints) - 1)
            details = details[:spare] + [BLANK] * (bool(hints) and 0 < len(details) < spare)
        foot = [Content.assemble(" ", line) for line in details + hints]
        foot = [text("─" * width, "$line"), *foot] if foot else []
        room = max(1, height - len(foot))
        lines = self._list(width, room)
        return Content("\n").join([*lines, *[BLANK] * (room - len(lines)), *foot])

    def _list(self, width: int, room: int) -> list[Content]:
        self.reveal_choice(room)
        self._shown = self.rows[self.top : self.top + room]
        if not self.rows:
            return [Content.assemble(" ", line) for line in wrap(text(self.EMPTY, "dim"), width - 2)][:room]
        return [self._framed(row, width) for row in self._shown]

    def _framed(self, row: RowKey, width: int) -> Content:
        line = self.line(row, width - 2)
        if row != self.chosen:
            return Content.assemble(" ", line)
        return Content.assemble(text("▌", "$primary"), line, " ").stylize_before("bold on $bar")

    def on_click(self, event: events.Click) -> None:
        if self.owner.dialog.question:
            return self.owner.dialog.dismiss()
        if (action := clicked(event)) and self.active:
            return self.press(Key(self.owner.keymap.key(action) if action in BY_ID else action))
        offset = event.get_content_offset(self)
        row = self._shown[offset.y] if offset and offset.y < len(self._shown) else None
        again = row is not None and row == self.chosen
        self.owner.open_panel(self.SCOPE)
        self.choose(row if row in self.rows else None)
        return self.clicked_again() if again else None

    def clicked_again(self) -> None:
        """Handle a click on the row that is already chosen."""

    def scroll_lines(self, lines: int) -> None:
        self.top += lines
        self.drop_choice()
