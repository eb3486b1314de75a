"""The three lists of actions: the prefix's menu, the help and the palette. All come from the keymap."""

from collections.abc import Callable, Sequence
from functools import partial

from textual.await_complete import AwaitComplete
from textual.command import CommandPalette, SimpleCommand
from textual.content import Content

from containment.tui.dialog import Question
from containment.tui.formatting import clickable, hint, text
from containment.tui.keymap import (
    APPROVALS,
    CHANGES,
    LEFT_OUT,
    NETWORK,
    PREFIX,
    Action,
    Keymap,
    label,
    scope_title,
)

_MENU_COLUMNS, _MENU_COLUMN_WIDTH = 4, 13
_IN_PANELS = (
    ("↑ ↓", "Choose a row"),
    ("Tab", "Go to the next panel"),
    ("Esc", "Give the keyboard back to the agent"),
)


class Palette(CommandPalette):
    def dismiss(self, result: None = None) -> AwaitComplete:
        """After a double click outside it, Textual's own would close the screen below as well."""
        return super().dismiss(result) if self.is_active else AwaitComplete()


def menu(keymap: Keymap, actions: Sequence[Action]) -> Question:
    hints = [hint(keymap.key(it.id), it.hint, it.id) for it in actions if it.scope == PREFIX]
    cells = [it.pad_right(max(1, _MENU_COLUMN_WIDTH - it.cell_length)) for it in hints]
    body = [Content("").join(cells[at : at + _MENU_COLUMNS]) for at in range(0, len(cells), _MENU_COLUMNS)]
    return Question(label(keymap.prefix), body, width=_MENU_COLUMNS * _MENU_COLUMN_WIDTH + 6, in_corner=True)


def _row(key: str, title: str, action: str = "") -> Content:
    name = text(f"  {action}" if action else "", "dim")
    return Content.assemble(
        text(f"{key:>7}  ", "bold $primary"), text(f"{title:<46}" if action else title), name
    )


def help_page(keymap: Keymap, actions: Sequence[Action]) -> Question:
    prefix = label(keymap.prefix)
    body = [text(f"Every key goes to the agent, except {prefix}. Twice sends it through.")]
    headings = {
        PREFIX: f"After {prefix}",
        APPROVALS: "In Approvals",
        NETWORK: "In Network",
        CHANGES: "In Changes",
        LEFT_OUT: "In Left out",
    }
    for scope, heading in headings.items():
        if listed := [it for it in actions if it.scope == scope]:
            body += [Content(""), text(heading, "bold")]
            body += [clickable(_row(label(keymap.key(it.id)), it.title, it.id), it.id) for it in listed]
    if any(it.scope != PREFIX for it in actions):
        body += [Content(""), text("In every panel", "bold"), *(_row(*row) for row in _IN_PANELS)]
    body += [Content(""), text("The last column has the names for [tui.keys] in your config.", "dim")]
    return Question("Help", body, dismiss="close", width=80)


def commands(keymap: Keymap, actions: Sequence[Action], act: Callable[[str], None]) -> list[SimpleCommand]:
    def name(action: Action) -> str:
        place = "" if action.scope == PREFIX else f"{scope_title(action.scope)}: "
        # The palette reads its entries as markup.
        return f"{place + action.title:<58}{keymap.chord(action.id)}".replace("[", "\\[")

    return [SimpleCommand(name(it), partial(act, it.id)) for it in actions if it.id != "palette"]
