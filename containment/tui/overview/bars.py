"""The items of the overview's heading and of its line of key hints, and its help."""

from collections import Counter
from collections.abc import Sequence

from textual.content import Content

from containment.session.record import State
from containment.session.views import Activity
from containment.tui.dialog import Question
from containment.tui.formatting import BLANK, chip, clickable, hint, text
from containment.tui.keymap import BY_ID, OVERVIEW_ACTIONS, Keymap, label
from containment.tui.overview.summary import Group, SessionSummary, next_in_need
from containment.tui.status import BarItem
from containment.units import format_usd


def heading(summaries: Sequence[SessionSummary]) -> list[BarItem]:
    groups = Counter(it.group for it in summaries)
    activities = Counter(it.status.get("activity") for it in summaries if it.group is Group.RUNNING)
    needing, working, idle = groups[Group.NEEDS_YOU], activities[Activity.WORKING], activities[Activity.IDLE]
    items = [BarItem(chip("Sessions", "$primary"), 1)]
    if needing:
        words = f"{needing} {'needs' if needing == 1 else 'need'} you"
        items.append(BarItem(text(words, "bold $warning"), 0, "overview-next"))
    counts = (working, "working", "$success"), (idle, "idle", ""), (activities[None], "running", "")
    kept = groups[Group.KEPT], "kept", "dim"
    items += [BarItem(text(f"{count} {words}", style), 3) for count, words, style in (*counts, kept) if count]
    if total := _total([it for it in summaries if it.group is not Group.FINISHED]):
        items.append(BarItem(Content.assemble(text("together ", "dim"), text(total), "  "), 2, right=True))
    return items


def _total(summaries: Sequence[SessionSummary]) -> str:
    """The sum of the known prices. A `+` means that some calls have none."""
    spends = [spend for it in summaries if (spend := it.status.get("spend"))]
    is_partial = any(
        it["calls"] and (it["usd"] is None or it["uncounted_calls"] or it["uncounted_runs"]) for it in spends
    )
    priced = sum(it["priced_usd"] for it in spends)
    return format_usd(priced) + "+" * is_partial if priced else ""


def hints(
    keymap: Keymap, summaries: Sequence[SessionSummary], chosen: SessionSummary | None, *, has_front: bool
) -> list[BarItem]:
    def item(name: str, rank: int, words: str = "", right: bool = False) -> BarItem:
        action = f"overview-{name}"
        return BarItem(hint(keymap.key(action), words or BY_ID[action].hint, action), rank, right=right)

    items = []
    if not chosen:
        items += [item("down", 0, "choose a session")] * any(it.group < Group.FINISHED for it in summaries)
    elif chosen.is_running:
        items += [item("open", 0)] * chosen.has_terminal
        if chosen.requests or chosen.grants:
            items.append(item("answer", 0 if chosen.requests else 5, "" if chosen.requests else "grants"))
        items += [item("review", 3), item("stop", 4), item("fork", 6)]
    else:
        items += [item("resume", 0)] * (chosen.status["state"] != State.DAMAGED) + [item("review", 0)]
    items.append(item("new", 2))
    if (following := next_in_need(summaries, chosen)) and following is not chosen:
        items.append(item("next", 1))
    items[0] = items[0]._replace(content=Content.assemble(" ", items[0].content))
    items += [item("back", 4, right=True)] * has_front
    return [*items, item("leave", 1, right=True), item("help", 1, "help ", True)]


def answering_hints(name: str) -> list[BarItem]:
    return [
        BarItem(Content.assemble(" Answering for ", text(name, "bold")), 0),
        BarItem(hint("escape", "back ", "overview-back"), 0, right=True),
    ]


def help_page(keymap: Keymap) -> Question:
    body = []
    for action in OVERVIEW_ACTIONS:
        keys = text(f"{' '.join(map(label, keymap.all_keys(action.id))):>10}  ", "bold $primary")
        body.append(
            clickable(Content.assemble(keys, f"{action.title:<43}", text(action.id, "dim")), action.id)
        )
    body += [BLANK, text("The last column has the names for [tui.keys] in your config.", "dim")]
    return Question("All sessions", body, dismiss="close", width=80)
