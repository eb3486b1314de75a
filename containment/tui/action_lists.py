"""The screens that list the keymap's actions: the prefix menu, the help pages and the palette."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from textual.await_complete import AwaitComplete
from textual.command import CommandPalette, SimpleCommand
from textual.content import Content

from containment.tui.dialog import Question
from containment.tui.formatting import BLANK, clickable, hint, text
from containment.tui.keymap import PREFIX, REVIEW_ACTIONS, Action, Keymap, label, scope_title

_MENU_COLUMNS, _MENU_COLUMN_WIDTH = 4, 15
_IN_PANELS = (
    ("↑ ↓", "Choose a row"),
    ("Tab", "Go to the next panel"),
    ("Esc", "Give the keyboard back to the agent"),
)


class Palette(CommandPalette):
    def dismiss(self, result: None = None) -> AwaitComplete:
        """Close only the palette. On a double click outside, Textual would close the screen below too."""
        return super().dismiss(result) if self.is_active else AwaitComplete()


def menu(keymap: Keymap, actions: Sequence[Action]) -> Question:
    hints = [hint(keymap.key(it.id), it.hint, it.id) for it in actions if it.scope == PREFIX]
    cells = [it.pad_right(max(1, _MENU_COLUMN_WIDTH - it.cell_length)) for it in hints]
    body = [BLANK.join(cells[at : at + _MENU_COLUMNS]) for at in range(0, len(cells), _MENU_COLUMNS)]
    return Question(label(keymap.prefix), body, width=_MENU_COLUMNS * _MENU_COLUMN_WIDTH + 6, in_corner=True)


def _row(key: str, title: str, action: str = "") -> Content:
    name = text(f"  {action}" if action else "", "dim")
    return Content.assemble(
        text(f"{key:>7}  ", "bold $primary"), text(f"{title:<46}" if action else title), name
    )


def help_page(keymap: Keymap, actions: Sequence[Action]) -> Question:
    prefix = label(keymap.prefix)
    body = [text(f"Every key goes to the agent, except {prefix}. Twice sends it through.")]
    for scope, listed in groupby(actions, key=lambda it: it.scope):
        body += [BLANK, text(f"After {prefix}" if scope == PREFIX else f"In {scope_title(scope)}", "bold")]
        body += [clickable(_row(label(keymap.key(it.id)), it.title, it.id), it.id) for it in listed]
    if any(it.scope != PREFIX for it in actions):
        body += [BLANK, text("In every panel", "bold"), *(_row(*row) for row in _IN_PANELS)]
    body += [BLANK, text("The last column has the names for [tui.keys] in your config.", "dim")]
    return Question("Help", body, dismiss="close", width=80)


def review_help_page(keymap: Keymap) -> Question:
    body = []
    for heading, actions in REVIEW_ACTIONS.items():
        body.append(text(heading, "bold"))
        for action in actions:
            keys = text(f"{' '.join(map(label, keymap.all_keys(action.id)[:2])):>15}  ", "bold $primary")
            name = text(action.id.removeprefix("review-"), "dim")
            body.append(clickable(Content.assemble(keys, f"{action.title:<43}", name), action.id))
        body.append(BLANK)
    body.append(text("In [tui.keys], write review- before a name of the last column.", "dim"))
    return Question("Review", body, dismiss="close", width=80)


def commands(keymap: Keymap, actions: Sequence[Action], act: Callable[[str], None]) -> list[SimpleCommand]:
    def name(action: Action) -> str:
        place = "" if action.scope == PREFIX else f"{scope_title(action.scope)}: "
        # The palette reads its entries as markup.
        return f"{place + action.title:<58}{keymap.chord(action.id)}".replace("[", "\\[")

    return [SimpleCommand(name(it), partial(act, it.id)) for it in actions if it.id != "palette"]
