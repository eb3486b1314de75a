"""Every action, with its key. Help, hints and the palette are built from this, and `[tui.keys]` remaps it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from containment.policy.values import suggest
from containment.terminal.keys import MODIFIERS, WORDS, join

DEFAULT_PREFIX = "ctrl+\\"
# The yes to what comes up unasked, since the person may be in the middle of a sentence.
YES = "ctrl+y"
PREFIX, APPROVALS, NETWORK, CHANGES = "prefix", "approvals", "network", "changes"
LEFT_OUT = "left-out"
_OTHERS_IDS = "review"  # the review screen has actions of its own


class Action(NamedTuple):
    id: str
    scope: str  # PREFIX, or the panel in which the key works alone
    key: str
    hint: str
    title: str


ACTIONS = (
    Action("approvals", PREFIX, "a", "approvals", "Approvals: requests and grants"),
    Action("network", PREFIX, "n", "network", "Network: hosts, connections and commands"),
    Action("changes", PREFIX, "c", "changes", "Changes: the files that the agent has touched"),
    Action(LEFT_OUT, PREFIX, "l", "left out", "Left out: what stayed outside, and why"),
    Action("diff", PREFIX, "d", "diff", "Review the diff"),
    Action("zoom", PREFIX, "z", "zoom", "Zoom the agent, or bring the panels back"),
    Action("wider", PREFIX, "<", "wider", "Make the panels wider"),
    Action("narrower", PREFIX, ">", "narrower", "Make the panels narrower"),
    Action("scroll", PREFIX, "[", "scroll", "Scroll back, and select with the mouse"),
    Action("image", PREFIX, "v", "image", "Copy the clipboard's image into the sandbox"),
    Action("freeze", PREFIX, "f", "freeze", "Freeze the sandbox and revoke every grant"),
    Action("thaw", PREFIX, "g", "go on", "Go on after a freeze"),
    Action("status", PREFIX, "s", "status", "Status: what is enforced, use and limits"),
    Action("theme", PREFIX, "t", "theme", "Choose a theme"),
    Action("palette", PREFIX, "p", "palette", "Command palette"),
    Action("help", PREFIX, "?", "help", "Help"),
    Action("quit", PREFIX, "q", "quit", "Quit"),
    # No letter says yes by itself, so that words typed into the wrong place cannot.
    Action("approve-once", APPROVALS, "1", "once", "Approve for one connection"),
    Action("approve-5m", APPROVALS, "2", "5 min", "Approve for 5 minutes, or extend by as much"),
    Action("approve-15m", APPROVALS, "3", "15 min", "Approve for 15 minutes, or extend by as much"),
    Action("approve-60m", APPROVALS, "4", "60 min", "Approve for 60 minutes, or extend by as much"),
    Action("approve-session", APPROVALS, "9", "session", "Approve until the session stops"),
    Action("approve-typed", APPROVALS, "t", "other time", "Approve or extend for a time that you type"),
    Action("always-allow", APPROVALS, "A", "always…", "Always allow this host, or its downloads"),
    Action("deny", APPROVALS, "x", "deny", "Deny"),
    Action("deny-note", APPROVALS, "m", "deny with note", "Deny, with a note to the agent"),
    Action("deny-session", APPROVALS, "X", "deny for session", "Deny for the rest of the session"),
    Action("revoke", APPROVALS, "r", "revoke", "Revoke a grant"),
    Action("host-open", NETWORK, "enter", "open", "Open or close a row"),
    Action("host-filter", NETWORK, "/", "filter", "Filter"),
    Action("host-allow", NETWORK, "a", "allow", "Allow this host for a time"),
    Action("host-revoke", NETWORK, "r", "revoke", "Revoke this host's grants"),
    Action("host-deny", NETWORK, "x", "deny", "Deny this host for the rest of the session"),
    Action("changes-review", CHANGES, "enter", "review", "Review the diff"),
    Action("left-out-copy", LEFT_OUT, "enter", "copy the command", "Copy the command that lets it in"),
    Action("left-out-filter", LEFT_OUT, "/", "filter", "Filter"),
)
BY_ID = {action.id: action for action in ACTIONS}
_LABELS = {"escape": "Esc", "up": "↑", "down": "↓", "left": "←", "right": "→"}
_LABELS |= {"pageup": "PgUp", "pagedown": "PgDn"}
_SPELLINGS = {
    "backslash": "\\",
    "esc": "escape",
    "return": "enter",
    "c": "ctrl",
    "control": "ctrl",
    "m": "alt",
    "meta": "alt",
}


def parse_key(text: str) -> str | None:
    """A key's name, from `Ctrl+G`, `ctrl-g`, `C-g` or `^G`."""
    spelt = re.sub(r"^\^(?=.)", "ctrl+", text.strip())
    if not (match := re.fullmatch(r"((?:[A-Za-z]+[+-])*)(.+)", spelt)):
        return None
    names = [_SPELLINGS.get(name, name) for name in re.findall("[a-z]+", match[1].lower())]
    base = match[2] if len(match[2]) == 1 else _SPELLINGS.get(match[2].lower(), match[2].lower())
    if not set(names) <= MODIFIERS.keys() or (len(base) > 1 and base not in WORDS):
        return None
    return join(base.lower() if "ctrl" in names else base, sum(MODIFIERS[name] for name in set(names)))


def label(key: str) -> str:
    """A key as it is printed: `Ctrl+G`, `Enter`, `a`."""
    return key if len(key) == 1 else _LABELS.get(key) or key.title()


def scope_title(scope: str) -> str:
    return scope.replace("-", " ").capitalize()


class Keymap:
    def __init__(self, prefix: str = "", keys: Mapping[str, str] | None = None) -> None:
        """A setting that cannot work is named in `problems`, and the usual key stays."""
        self.problems: list[str] = []
        self.others: dict[str, str] = {}
        self.prefix = parse_key(prefix or DEFAULT_PREFIX) or ""
        if not re.search(r"ctrl\+|alt\+|super\+|^f\d", self.prefix):
            self.problems.append(f"tui.prefix: {prefix!r} is not a chord such as ctrl+g, or a function key.")
            self.prefix = DEFAULT_PREFIX
        self._keys = {action.id: action.key for action in ACTIONS}
        for action, text in (keys or {}).items():
            self._remap(action, text)
        if LEFT_OUT not in (keys or {}):  # settings older than this action may have given its key away
            taken = {self._keys[it.id] for it in ACTIONS if it.scope == PREFIX and it.id != LEFT_OUT}
            self._keys[LEFT_OUT] = next((key for key in "lLoO" if key not in taken), "l")
        while clash := self._clash():
            moved, other = clash
            self.problems.append(
                f"tui.keys.{moved.id}: {label(self._keys[moved.id])} is taken by {other.id}."
            )
            self._keys[moved.id] = moved.key

    def _remap(self, action: str, text: str) -> None:
        if (key := parse_key(text)) is None:
            self.problems.append(
                f"tui.keys.{action}: {text!r} is not a key. Write one as x, X, f5 or ctrl+x."
            )
        elif action in BY_ID:
            self._keys[action] = key
        elif action.startswith(_OTHERS_IDS):
            self.others[action] = key
        else:
            self.problems.append(f"tui.keys.{action}: there is no such action. {suggest(action, BY_ID)}")

    def _clash(self) -> tuple[Action, Action] | None:
        for moved in (action for action in ACTIONS if self._keys[action.id] != action.key):
            for other in ACTIONS:
                if other is not moved and (other.scope, self.key(other.id)) == (
                    moved.scope,
                    self.key(moved.id),
                ):
                    return moved, other
        return None

    def key(self, action: str) -> str:
        return self._keys[action]

    def action(self, scope: str, key: str) -> str | None:
        return next((it.id for it in ACTIONS if it.scope == scope and self._keys[it.id] == key), None)

    def chord(self, action: str) -> str:
        """All that is pressed for it, as printed."""
        key = label(self._keys[action])
        return f"{label(self.prefix)} {key}" if BY_ID[action].scope == PREFIX else key
