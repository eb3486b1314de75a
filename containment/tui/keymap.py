"""The table of every action and its key. Help, hints and the palette come from it; `[tui.keys]` remaps it."""

import re
import string
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from containment.policy.values import suggest
from containment.terminal.keys import MODIFIERS, WORDS, join

DEFAULT_PREFIX = "ctrl+\\"
# Confirms a dialog that opened by itself. It is no letter, since the person may be in mid-sentence.
YES = "ctrl+y"
PREFIX, APPROVALS, NETWORK, CHANGES = "prefix", "approvals", "network", "changes"
LEFT_OUT, REVIEW, OVERVIEW = "left-out", "review", "overview"


class Action(NamedTuple):
    id: str
    scope: str  # where the key works: after the prefix key, in one panel, or on one screen
    key: str
    hint: str
    title: str
    spare_keys: tuple[str, ...] = ()  # these work too, until a setting moves this action or takes them


def _review_action(name: str, keys: str, title: str) -> Action:
    key, *spare_keys = keys.split()
    return Action(f"{REVIEW}-{name}", REVIEW, key, "", title, tuple(spare_keys))


SESSION_ACTIONS = (
    Action("approvals", PREFIX, "a", "approvals", "Approvals: requests and grants"),
    Action("network", PREFIX, "n", "network", "Network: hosts, connections and commands"),
    Action("changes", PREFIX, "c", "changes", "Changes: the files that the agent has touched"),
    Action(LEFT_OUT, PREFIX, "l", "left out", "Left out: what stayed outside, and why"),
    Action("diff", PREFIX, "d", "diff", "Review the diff"),
    Action("sync", PREFIX, "y", "sync", "Sync: bring your newer work in"),
    Action("rollback", PREFIX, "u", "roll back", "Roll back to a checkpoint"),
    Action("fork", PREFIX, "+", "fork", "Fork the session, to try another way"),
    Action("shell", PREFIX, "!", "shell", "A shell in the session, or back to the agent"),
    Action("overview", PREFIX, "w", "sessions", "Overview of all sessions"),
    Action("next-waiting", PREFIX, "tab", "needs you", "Go to the next session that needs you"),
    Action("next", PREFIX, ")", "next", "Go to the next running session"),
    Action("previous", PREFIX, "(", "previous", "Go to the previous running session"),
    Action("detach", PREFIX, "D", "detach", "Detach, and leave every session running"),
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
    Action("quit", PREFIX, "q", "quit", "Quit: stop what is in front"),
    # No letter says yes by itself, so that words typed into the wrong place cannot.
    Action("approve-once", APPROVALS, "1", "once", "Approve for one connection"),
    Action("approve-5m", APPROVALS, "2", "5 min", "Approve for 5 minutes, or extend by as much"),
    Action("approve-15m", APPROVALS, "3", "15 min", "Approve for 15 minutes, or extend by as much"),
    Action("approve-60m", APPROVALS, "4", "60 min", "Approve for 60 minutes, or extend by as much"),
    Action("approve-session", APPROVALS, "9", "session", "Approve until the session stops"),
    Action("approve-typed", APPROVALS, "t", "other time", "Approve or extend for a time that you type"),
    Action("always-allow", APPROVALS, "A", "always…", "Always allow a host, or keep a grant for the project"),
    Action("raise-budget", APPROVALS, "5", "raise it", "Raise a spent budget to the amount offered"),
    Action("budget-typed", APPROVALS, "b", "other amount", "Raise it to an amount that you type"),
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
# Under the headings of the review's help.
REVIEW_ACTIONS = {
    "Decide": (
        _review_action("toggle", "space", "Accept or reject the file, hunk or memory"),
        _review_action("toggle-all", "a", "Accept or reject everything"),
        _review_action("comment", "c", "Comment on the hunk, for the agent"),
        _review_action("merge", "m", "Merge what is accepted"),
        _review_action("keep", "q ctrl+c", "Leave, and keep the work for later"),
        _review_action("discard", "D", "Discard the session"),
    ),
    "Work on it": (
        _review_action("check", "t", "Run the check on what would land"),
        _review_action("send-check", "T", "Give the failed check to the agent"),
        _review_action("feedback", "f", "Read the pull request's feedback"),
        _review_action("sync", "S", "Sync: bring your newer work in"),
        _review_action("edit", "e", "Edit the file here, inside the sandbox"),
        _review_action("mirror", "o", "Mirror the work for a desktop editor"),
        _review_action("compare", "C", "Compare with another session"),
        _review_action("seen", "v", "Mark the file or hunk as seen or unseen"),
        _review_action("next-unseen", "u", "Go to the next unseen hunk"),
        _review_action("undo-turn", "U", "Roll back to before this turn"),
    ),
    "Move": (
        _review_action("down", "down j", "Down"),
        _review_action("up", "up k", "Up"),
        _review_action("open", "enter right l", "Go into the diff"),
        _review_action("back", "escape left h", "Go back to the list"),
        _review_action("next-hunk", "]", "Next hunk"),
        _review_action("previous-hunk", "[", "Previous hunk"),
        _review_action("next-file", ".", "Next file"),
        _review_action("previous-file", ",", "Previous file"),
        _review_action("page-down", "pagedown ctrl+d J", "Scroll the diff down"),
        _review_action("page-up", "pageup ctrl+u K", "Scroll the diff up"),
        _review_action("top", "home g", "To the top"),
        _review_action("bottom", "end G", "To the end"),
        _review_action("next-list", "tab", "Next list: files, turns, commits, network"),
        _review_action("previous-list", "shift+tab", "Previous list"),
    ),
    "Look": (
        _review_action("search", "/", "Search all changes and file names"),
        _review_action("next-match", "n", "Next match"),
        _review_action("previous-match", "N", "Previous match"),
        _review_action("zoom", "z", "Give the diff the whole window"),
        _review_action("refresh", "r", "Load the agent's newest work"),
        _review_action("help", "?", "Help"),
    ),
}
OVERVIEW_ACTIONS = (
    Action("overview-open", OVERVIEW, "enter", "open", "Open the session"),
    Action("overview-next", OVERVIEW, "tab", "next waiting", "Choose the next one that needs you"),
    Action("overview-answer", OVERVIEW, "a", "answer", "Answer its requests, or end its grants"),
    Action("overview-review", OVERVIEW, "d", "review", "Review its diff"),
    Action("overview-new", OVERVIEW, "n", "new", "Start a session"),
    Action("overview-fork", OVERVIEW, "+", "fork", "Fork it, to try another way"),
    Action("overview-resume", OVERVIEW, "r", "resume", "Resume it"),
    Action("overview-stop", OVERVIEW, "x", "stop", "Stop it, and keep its work"),
    Action("overview-finished", OVERVIEW, "f", "finished", "Show or hide the finished sessions"),
    Action("overview-down", OVERVIEW, "down", "choose", "Down", ("j",)),
    Action("overview-up", OVERVIEW, "up", "", "Up", ("k",)),
    Action("overview-back", OVERVIEW, "escape", "back", "Go back to the session in front"),
    Action("overview-help", OVERVIEW, "?", "help", "Help"),
    Action("overview-leave", OVERVIEW, "q", "leave", "Leave. Every session goes on", ("ctrl+c",)),
)
_GROUPS = SESSION_ACTIONS, OVERVIEW_ACTIONS, *REVIEW_ACTIONS.values()
BY_ID = {action.id: action for group in _GROUPS for action in group}
# Settings older than these actions may have given their keys away. Each then takes the first that is free.
_OTHER_KEYS = {
    LEFT_OUT: "L o O",
    "sync": "Y",
    "rollback": "U",
    "fork": "=",
    "shell": "$",
    "overview": "W",
    "next-waiting": "j J",
    "next": "}",
    "previous": "{",
    "detach": "Q",
    "raise-budget": "6",
    "budget-typed": "B",
    **{action.id: "" for action in REVIEW_ACTIONS["Work on it"]},
}
_LABELS = {"escape": "Esc", "up": "↑", "down": "↓", "left": "←", "right": "→"}
_LABELS |= {"pageup": "PgUp", "pagedown": "PgDn"}
_KEY_ALIASES = {"backslash": "\\", "esc": "escape", "return": "enter"}
_MODIFIER_ALIASES = {"c": "ctrl", "control": "ctrl", "m": "alt", "meta": "alt"}


def parse_key(text: str) -> str | None:
    """Return the key name for a spelling such as `Ctrl+G`, `ctrl-g`, `C-g` or `^G`."""
    spelt = re.sub(r"^\^(?=.)", "ctrl+", text.strip())
    if not (match := re.fullmatch(r"((?:[A-Za-z]+[+-])*)(.+)", spelt)):
        return None
    names = [_MODIFIER_ALIASES.get(name, name) for name in re.findall("[a-z]+", match[1].lower())]
    base = match[2] if len(match[2]) == 1 else _KEY_ALIASES.get(match[2].lower(), match[2].lower())
    if not set(names) <= MODIFIERS.keys() or (len(base) > 1 and base not in WORDS):
        return None
    return join(base.lower() if "ctrl" in names else base, sum(MODIFIERS[name] for name in set(names)))


def label(key: str) -> str:
    """Return a key name as it is displayed: `Ctrl+G`, `Enter`, `a`."""
    return key if len(key) == 1 else _LABELS.get(key) or key.title()


def scope_title(scope: str) -> str:
    return scope.replace("-", " ").capitalize()


def _in_scope(scope: str) -> list[Action]:
    return [action for action in BY_ID.values() if action.scope == scope]


class Keymap:
    """The keys in force. A setting that cannot work is listed as a problem, and the default key stays."""

    def __init__(self, prefix: str = "", keys: Mapping[str, str] | None = None) -> None:
        self.problems: list[str] = []
        self.review_problems: list[str] = []  # shown only when the review opens
        self.prefix = parse_key(prefix or DEFAULT_PREFIX) or ""
        if not re.search(r"ctrl\+|alt\+|super\+|^f\d", self.prefix):
            self.problems.append(f"tui.prefix: {prefix!r} is not a chord such as ctrl+g, or a function key.")
            self.prefix = DEFAULT_PREFIX
        self._moved: dict[str, str] = {}
        for action, text in (keys or {}).items():
            self._remap(action, text)
        for action in _OTHER_KEYS:
            self._give_way(action)
        while clash := next(self._clashes(), None):
            moved, other = clash
            self._report(moved, f"{label(self._moved.pop(moved))} is taken by {other}.")

    def _give_way(self, action: str) -> None:
        others = [it for it in _in_scope(BY_ID[action].scope) if it.id != action]
        taken = {self.key(it.id) for it in others}
        if action not in self._moved and self.key(action) in taken:
            taken |= {it.key for it in others}
            keys = (*_OTHER_KEYS[action].split(), *string.digits, *string.ascii_uppercase)
            self._moved[action] = next(key for key in keys if key not in taken)

    def _report(self, action: str, problem: str) -> None:
        problems = self.review_problems if action.startswith(REVIEW) else self.problems
        problems.append(f"tui.keys.{action}: {problem}")

    def _remap(self, action: str, text: str) -> None:
        if (key := parse_key(text)) is None:
            self.problems.append(
                f"tui.keys.{action}: {text!r} is not a key. Write one as x, X, f5 or ctrl+x."
            )
        elif action in BY_ID:
            self._moved[action] = key
        else:
            known = [it for it in BY_ID if it.startswith(REVIEW) == action.startswith(REVIEW)]
            self._report(action, f"there is no such action. {suggest(action, known)}")

    def _clashes(self) -> Iterator[tuple[str, str]]:
        """Yield each action that was moved onto the first key of another, with that other."""
        in_review = [BY_ID[it] for it in self._moved if it.startswith(REVIEW)]  # in the settings' order
        others = [it for it in (*SESSION_ACTIONS, *OVERVIEW_ACTIONS) if self.key(it.id) != it.key]
        for moved in others + in_review:
            for other in _in_scope(moved.scope):
                if other is not moved and self.key(other.id) == self.key(moved.id):
                    yield moved.id, other.id

    def key(self, action: str) -> str:
        return self._moved.get(action, BY_ID[action].key)

    def all_keys(self, action: str) -> list[str]:
        keys = dict.fromkeys((self.key(action), *BY_ID[action].spare_keys))
        return [key for key in keys if self.action(BY_ID[action].scope, key) == action]

    def action(self, scope: str, key: str) -> str | None:
        found = [it.id for it in _in_scope(scope) if self.key(it.id) == key]
        found += [it.id for it in _in_scope(scope) if key in it.spare_keys and it.id not in self._moved]
        return found[0] if found else None

    def chord(self, action: str) -> str:
        """The keys to press for an action, as they are printed, with the prefix if it needs one."""
        key = label(self.key(action))
        return f"{label(self.prefix)} {key}" if BY_ID[action].scope == PREFIX else key
