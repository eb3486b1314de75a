"""The review's actions and their keys. `[tui.keys]` remaps each as `review-NAME`."""

from collections.abc import Mapping
from typing import NamedTuple

from textual.content import Content

from containment.policy.values import suggest
from containment.tui.dialog import Question
from containment.tui.formatting import clickable, text
from containment.tui.keymap import label

_PREFIX = "review-"


class Action(NamedTuple):
    name: str
    keys: tuple[str, ...]
    title: str


GROUPS = {
    "Decide": (
        Action("toggle", ("space",), "Accept or reject the file, hunk or memory"),
        Action("toggle-all", ("a",), "Accept or reject everything"),
        Action("comment", ("c",), "Comment on the hunk, for the agent"),
        Action("merge", ("m",), "Merge what is accepted"),
        Action("keep", ("q", "ctrl+c"), "Leave, and keep the work for later"),
        Action("discard", ("D",), "Discard the session"),
    ),
    "Move": (
        Action("down", ("down", "j"), "Down"),
        Action("up", ("up", "k"), "Up"),
        Action("open", ("enter", "right", "l"), "Go into the diff"),
        Action("back", ("escape", "left", "h"), "Go back to the list"),
        Action("next-hunk", ("]",), "Next hunk"),
        Action("previous-hunk", ("[",), "Previous hunk"),
        Action("next-file", (".",), "Next file"),
        Action("previous-file", (",",), "Previous file"),
        Action("page-down", ("pagedown", "ctrl+d", "J"), "Scroll the diff down"),
        Action("page-up", ("pageup", "ctrl+u", "K"), "Scroll the diff up"),
        Action("top", ("home", "g"), "To the top"),
        Action("bottom", ("end", "G"), "To the end"),
        Action("next-list", ("tab",), "Next list: files, commits, network"),
        Action("previous-list", ("shift+tab",), "Previous list"),
    ),
    "Look": (
        Action("search", ("/",), "Search all changes and file names"),
        Action("next-match", ("n",), "Next match"),
        Action("previous-match", ("N",), "Previous match"),
        Action("zoom", ("z",), "Give the diff the whole window"),
        Action("refresh", ("r",), "Load the agent's newest work"),
        Action("help", ("?",), "Help"),
    ),
}
_ACTIONS = {action.name: action for group in GROUPS.values() for action in group}


class Keys:
    def __init__(self, remapped: Mapping[str, str]) -> None:
        """A setting that cannot work is named in `problems`, and the usual key stays."""
        self.problems: list[str] = []
        moved = {}
        for setting, key in remapped.items():
            if (name := setting.removeprefix(_PREFIX)) in _ACTIONS:
                moved[name] = key
            else:
                known = [_PREFIX + name for name in _ACTIONS]
                self.problems.append(
                    f"tui.keys.{setting}: there is no such action. {suggest(setting, known)}"
                )
        while clash := _clash(moved):
            name, other = clash
            self.problems.append(
                f"tui.keys.{_PREFIX}{name}: {label(moved.pop(name))} is taken by {_PREFIX}{other}."
            )
        self._keys = {
            name: [moved[name]] if name in moved else [key for key in it.keys if key not in moved.values()]
            for name, it in _ACTIONS.items()
        }

    def key(self, action: str) -> str:
        return self._keys[action][0]

    def action(self, key: str) -> str | None:
        return next((name for name, keys in self._keys.items() if key in keys), None)

    def help(self) -> Question:
        body = []
        for heading, group in GROUPS.items():
            body.append(text(heading, "bold"))
            for action in group:
                keys = text(f"{' '.join(map(label, self._keys[action.name][:2])):>15}  ", "bold $primary")
                row = Content.assemble(keys, f"{action.title:<41}", text(action.name, "dim"))
                body.append(clickable(row, action.name))
            body.append(Content(""))
        body.append(text(f"In [tui.keys], write {_PREFIX} before a name of the last column.", "dim"))
        return Question("Review", body, dismiss="close", width=80)


def _clash(moved: Mapping[str, str]) -> tuple[str, str] | None:
    """An action may lose a spare key, but not its first."""
    for name, key in moved.items():
        for other in _ACTIONS.values():
            if other.name != name and key == moved.get(other.name, other.keys[0]):
                return name, other.name
    return None
