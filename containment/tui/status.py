"""The status bar, and the status page that a click on it opens."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

from textual import events
from textual.content import Content
from textual.widget import Widget

from containment.session.spend_text import long_spend, short_spend
from containment.session.views import Activity, Status, unanswered
from containment.text import counted
from containment.tui.dialog import Question
from containment.tui.feed import SessionSnapshot
from containment.tui.formatting import BLANK, chip, clickable, clicked, joined, shorten, text
from containment.tui.keymap import LEFT_OUT, Keymap
from containment.tui.panels.approvals import time_left
from containment.units import format_duration, format_size

_NEAR_LIMIT = 0.85
_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "memory": ("mem", format_size),
    "cpus": ("cpu", lambda cpus: f"{cpus:.1f}".removesuffix(".0")),
    "pids": ("pids", lambda count: f"{count:,.0f}"),
    "disk": ("disk", format_size),
}


class BarItem(NamedTuple):
    content: Content
    rank: int  # where there is no room for all, the highest are left out
    action: str = ""
    right: bool = False
    short: Content | None = None  # what it shrinks to before it goes


class ViewState(NamedTuple):
    """What the status bar shows from the TUI's own state, beside the session's."""

    mode: str = ""
    changes: Content = BLANK
    limit: str = ""
    notices: int = 0
    left_out: int = 0
    in_shell: bool = False
    cropped: tuple[int, int] | None = None  # the session's size, if the pane is smaller
    others_needing: int = 0


def _measures(status: Status) -> Iterator[tuple[str, str, str, bool]]:
    """Yield each measure's name, its use and limit as text, and whether the use is near the limit."""
    usage, limits = cast(dict[str, float], status.get("usage") or {}), status.get("limits") or {}
    for name, (_, show) in _MEASURES.items():
        if (used := usage.get(name)) is not None:
            limit = limits.get(name)
            yield name, show(used), show(limit) if limit else "", bool(limit and used >= _NEAR_LIMIT * limit)


def bar_items(snapshot: SessionSnapshot, keymap: Keymap, view: ViewState) -> list[BarItem]:
    status, (mode, changes, limit, notices, left_out, *_) = snapshot.status, view
    backend = joined(" · ", text(status.get("backend") or ""), text(status.get("level") or ""))
    name, title = status.get("name", ""), text(status.get("title") or "")
    found = [BarItem(chip(name, "$primary") if name else BLANK, 1, "status")]
    if view.in_shell:
        found.append(
            BarItem(
                chip(f"SHELL · {keymap.chord('shell')} agent", "$success"),
                0,
                "shell",
                short=chip("SHELL", "$success"),
            )
        )
    if title:
        found.append(BarItem(shorten(title, 40), 5, "status", short=shorten(title, 16)))
    found.append(BarItem(backend, 3, "status"))
    if lacking := status.get("lacking"):
        found.append(BarItem(text(f"! {counted(len(lacking), 'gap')}", "$warning"), 4, "status"))
    if notices:
        found.append(BarItem(text(counted(notices, "notice"), "dim"), 5, "status"))
    if left_out:
        found.append(BarItem(text(f"{left_out:,} left out", "dim"), 7, LEFT_OUT))
    if status.get("frozen"):
        found.append(BarItem(chip(f"FROZEN · {keymap.chord('thaw')} goes on", "$error"), 0, "thaw"))
    if status.get("disconnected"):
        whole, short = chip("RECONNECTING · the agent waits", "$error"), chip("RECONNECTING", "$error")
        found.append(BarItem(whole, 0, "status", short=short))
    if limit:
        found.append(BarItem(chip(f"{limit} limit hit", "$error"), 1, "status"))
    if count := len(unanswered(snapshot.requests)):
        waiting = f"? {count} waiting · {keymap.chord('approvals')}"
        found.append(BarItem(chip(waiting, "$warning"), 0, "approvals"))
    elif view.in_shell and status.get("activity") == Activity.NEEDS_YOU:
        found.append(BarItem(chip("the agent needs you", "$warning"), 0, "shell"))
    for request in (each for each in snapshot.requests if each.get("preparing")):
        preparing = text("… preparing ", "$success") + shorten(text(request["target"]), 22)
        found.append(BarItem(preparing, 2, "approvals"))
    for index, grant in enumerate(snapshot.grants):
        target = shorten(text(grant["target"] or grant["kind"], limit=5000), 22, keep_end=True)
        mark, left = text("✓ ", "$success"), text(time_left(grant), "bold $success")
        whole = Content.assemble(mark, target, " ", left)
        # With no countdown to show, the name says more than "session" does.
        short = mark + (shorten(target, 10, keep_end=True) if grant["remaining"] is None else left)
        found.append(BarItem(whole, 5 if index else 3, "approvals", short=short))
    if view.cropped:
        size = "×".join(map(str, view.cropped))
        whole, short = (text(f"cropped from {size}{it}", "$warning") for it in (" until you type", ""))
        found.append(BarItem(whole, 2, right=True, short=short))
    if count := view.others_needing:
        needing = f"need{'s' * (count == 1)} you · {keymap.chord('next-waiting')}"
        whole, short = (chip(f"{it} {needing}", "$warning") for it in (counted(count, "other"), f"+{count}"))
        found.append(BarItem(whole, 1, "next-waiting", True, short))
    if mode:
        found.append(BarItem(chip(mode, "$primary"), 0, right=True))
    found.append(BarItem(changes, 7, "changes", True))
    found.append(BarItem(text(short_spend(status.get("spend"))), 4, "status", True))
    for name, used, maximum, near in _measures(status):
        words = f"{_MEASURES[name][0]} {used}{maximum and '/'}{maximum}"
        use = text(f"{words} !", "bold $warning") if near else text(words, "dim")
        found.append(BarItem(use, 4 if near else 6 if name == "memory" else 8, "status", True))
    keys = Content.assemble(text(keymap.chord("help"), "bold"), text(" help ", "dim"))
    return [item for item in (*found, BarItem(keys, 4, "help", True)) if item.content]


def _within(found: list[BarItem], width: int) -> list[BarItem]:
    """Keep as many items as fit, by rank. Then spend the remaining room on their long forms."""
    kept: dict[int, Content] = {}
    room = width + 1
    for at in sorted(range(len(found)), key=lambda at: found[at].rank):
        least = found[at].short or found[at].content
        if not kept or least.cell_length + 2 <= room:
            kept[at], room = least, room - least.cell_length - 2
    for at, least in kept.items():
        if 0 < (more := found[at].content.cell_length - least.cell_length) <= room:
            kept[at], room = found[at].content, room - more
    return [found[at]._replace(content=kept[at]) for at in sorted(kept)]


def fit(found: list[BarItem], width: int) -> Content:
    def grants(kept: list[BarItem]) -> int:
        return sum(it.action == "approvals" and bool(it.short) for it in kept)

    def side(right: bool) -> Content:
        items = (it for it in kept if it.right == right)
        return joined("  ", *(clickable(it.content, it.action) if it.action else it.content for it in items))

    kept = _within(found, width)
    if grants(kept) < grants(found):
        kept = _within(found, width - len("  +99✓"))
        kept.append(BarItem(text(f"+{grants(found) - grants(kept)}✓", "bold $success"), 0, "approvals"))
    left, right = side(right=False), side(right=True)
    return Content.assemble(left, " " * (width - left.cell_length - right.cell_length), right)


class StatusBar(Widget):
    DEFAULT_CSS = "StatusBar { dock: bottom; height: 1; background: $bar; text-wrap: nowrap; }"

    def __init__(self, act: Callable[[str], None]) -> None:
        super().__init__()
        self._act = act
        self._items: list[BarItem] = []

    def show(self, found: list[BarItem]) -> None:
        before, self._items = self.render(), found
        if not self.render().is_same(before):
            self.refresh()

    def render(self) -> Content:
        return fit(self._items, self.size.width)

    def on_click(self, event: events.Click) -> None:
        if action := clicked(event):
            self._act(action)


def status_page(status: Status, notices: list[str]) -> Question:
    def fact(name: str, value: object, style: str = "") -> Content:
        return Content.assemble(text(f"{name:<13}", "dim"), text(value, style))

    lines = (line for notice in notices for line in (*notice.splitlines(), ""))
    problem = status.get("disconnected")
    body = [text(line, "$error") for line in (*problem.splitlines(), "")] if problem else []
    body += [text(line, "$warning") for line in lines]
    body += [fact("title", status["title"])] if status.get("title") else []
    body += [
        fact(name, status.get(name, "")) for name in ("agent", "repository", "branch", "backend", "level")
    ]
    body += [fact("spend", long_spend(status["spend"]))] if status.get("spend") else []
    body.append(fact("may ask for", ", ".join(status.get("hatches", ())) or "nothing"))
    body.append(BLANK)
    body += [Content.assemble(text("✓ ", "$success"), text(it)) for it in status.get("enforced", ())]
    body += [text(f"! {gap}", "$warning") for gap in status.get("lacking", ())]
    body.append(BLANK)
    for name, used, maximum, near in _measures(status):
        value = f"{used} of {maximum}" if maximum else f"{used}, no limit"
        body.append(fact(name, value, "$warning" if near else ""))
    if timeout := (status.get("limits") or {}).get("timeout"):
        body.append(fact("time", f"at most {format_duration(timeout)}"))
    return Question(f"Session {status.get('name', '')}", body, dismiss="close", width=80)
