"""The overview's list: the sessions under their headings, with at most one chosen.

The choice is a session, never a position, and when that session goes nothing takes its place.
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from textual import events
from textual.content import Content

from containment.session.views import ChangedFile
from containment.text import counted
from containment.tui.formatting import BLANK, clickable, clicked, hint, joined, text, wrap
from containment.tui.keymap import Keymap
from containment.tui.overview import rows
from containment.tui.overview.still import StillWidget
from containment.tui.overview.summary import Group, SessionSummary
from containment.tui.scrolling import WheelScrolled

CHOOSE = "choose:"  # and a session's name: the action of a click on its row
_REACTION_SECONDS = 0.4
_HEADINGS = {
    Group.NEEDS_YOU: ("Needs you", "bold $warning"),
    Group.RUNNING: ("Running", "bold"),
    Group.KEPT: ("Kept", "bold"),
    Group.FINISHED: ("Finished", "bold"),
}
Line = tuple[SessionSummary, int] | Group | None  # one of a session's two, a heading, or a gap


class SessionList(StillWidget, WheelScrolled):
    def __init__(
        self, keymap: Keymap, files: Mapping[str, list[ChangedFile]], act: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._keymap, self._files, self._act = keymap, files, act
        self.summaries: Sequence[SessionSummary] | None = None  # None until they have been read
        self.shows_finished = False
        self._chosen: tuple[str, float] | None = None
        self._old_order: list[tuple[str, float]] = []
        self._reordered = 0.0
        self._top = 0
        self._follows_choice = True  # not after the wheel has moved the list

    @property
    def listed(self) -> list[SessionSummary]:
        """Those that have a row. One that finishes while it is chosen keeps its row until it is left."""
        return [
            it
            for it in self.summaries or ()
            if it.group is not Group.FINISHED or self.shows_finished or it.identity == self._chosen
        ]

    @property
    def chosen(self) -> SessionSummary | None:
        return next((it for it in self.summaries or () if it.identity == self._chosen), None)

    def take(self, summaries: Sequence[SessionSummary]) -> None:
        before, self.summaries = [it.identity for it in self.listed], summaries
        is_settled = time.monotonic() - self._reordered >= _REACTION_SECONDS
        if is_settled and before != [it.identity for it in self.listed]:
            self._old_order, self._reordered = before, time.monotonic()

    def choose(self, summary: SessionSummary | None) -> None:
        self._chosen, self._follows_choice = summary.identity if summary else None, True

    def step(self, step: int) -> None:
        if listed := self.listed:
            if time.monotonic() - self._reordered < _REACTION_SECONDS:  # the key was aimed at the old order
                places = {identity: at for at, identity in enumerate(self._old_order)}
                listed.sort(key=lambda it: places.get(it.identity, len(places)))
            start = listed.index(self.chosen) if self.chosen else -1
            self.choose(listed[max(0, min(start + step, len(listed) - 1))])

    def lines(self, *, spaced: bool) -> list[Line]:
        listed, lines = self.listed, list[Line]()
        for group, members in groupby(listed, lambda it: it.group):
            lines += [None, group] if spaced or lines else [group]
            for at, summary in enumerate(members):
                lines += [*[None] * (spaced and at > 0), (summary, 0), (summary, 1)]
        if len(listed) < len(self.summaries or ()) and Group.FINISHED not in lines:
            lines += [None, Group.FINISHED]
        return lines

    def draw(self) -> Content:
        width, height = self.size
        if not (listed := self.listed):
            return BLANK if self.summaries is None else self._empty(width, height)
        if len(lines := self.lines(spaced=True)) > height:
            lines = self.lines(spaced=False)
        room = height - (len(lines) > height)
        if self._follows_choice and self.chosen:
            at = lines.index((self.chosen, 0))
            self._top = max(at + 2 - room, min(self._top, at - 1))
        self._top = max(0, min(self._top, len(lines) - room))
        shown = lines[self._top : self._top + room]
        halves = Counter(it[0].name for it in shown if isinstance(it, tuple))
        shown = [None if isinstance(it, tuple) and halves[it[0].name] < min(2, room) else it for it in shown]
        members = {it[0].name: it[0] for it in shown if isinstance(it, tuple)}
        cells = {name: rows.figures(it, self._files.get(name)) for name, it in members.items()}
        widths = [max(it.cell_length for it in column) for column in zip(*cells.values(), strict=True)]
        drawn = {name: rows.row(it, cells[name], widths, width - 4) for name, it in members.items()}
        painted = [
            self._framed(it[0], drawn[it[0].name][it[1]]) if isinstance(it, tuple) else self._rule(it, width)
            for it in shown
        ]
        if len(lines) > height:
            above = sum(isinstance(it, tuple) and it[1] == 0 for it in lines[: self._top])
            painted.append(_more(above, len(listed) - above - len(members)))
        return Content("\n").join(painted)

    def _framed(self, summary: SessionSummary, line: Content) -> Content:
        if summary.identity == self._chosen:
            line = Content.assemble(text("▌ ", "$primary"), line, " ").stylize_before("bold on $bar")
        else:
            line = Content.assemble("  ", line, " ")
        return clickable(line, CHOOSE + summary.name)

    def _rule(self, group: Group | None, width: int) -> Content:
        if group is None:
            return BLANK
        count = sum(it.group is group for it in self.summaries or ())
        start = joined(" ", text(*_HEADINGS[group]), text(count, "dim")).pad_left(2).pad_right(1)
        end = self._finished_hint().pad_left(1) if group is Group.FINISHED else BLANK
        line = text("─" * (width - 2 - start.cell_length - end.cell_length), "$line")
        return Content.assemble(start, line, end)

    def _finished_hint(self) -> Content:
        action = "overview-finished"
        return hint(self._keymap.key(action), "hide" if self.shows_finished else "show", action)

    def _empty(self, width: int, height: int) -> Content:
        about = "Each session that you start shows here, with what it is doing and what it has cost."
        lines = [text("No session is running or kept", "bold"), BLANK]
        lines += [it.rstrip() for it in wrap(text(about, "dim"), min(width - 4, 48))]
        lines += [BLANK, hint(self._keymap.key("overview-new"), "start one", "overview-new")]
        if self.summaries:
            words = f"show {counted(len(self.summaries), 'finished session')}"
            lines.append(hint(self._keymap.key("overview-finished"), words, "overview-finished"))
        centred = [it.pad_left(max(0, width - it.cell_length) // 2) for it in lines]
        return Content("\n").join([*[BLANK] * (max(0, height - len(lines)) * 2 // 5), *centred])

    def scroll_lines(self, lines: int) -> None:
        self._top, self._follows_choice = self._top + lines, False
        self.redraw()

    def on_click(self, event: events.Click) -> None:
        self._act(clicked(event) or "")


def _more(above: int, below: int) -> Content:
    counts = (
        text(f"{arrow} {count:,} more", "dim") for arrow, count in (("↑", above), ("↓", below)) if count
    )
    return joined("   ", *counts).pad_left(4)
