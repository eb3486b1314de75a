"""The items of the review's heading, and of its line of key hints."""

from textual.content import Content

from containment.text import counted
from containment.tui.formatting import chip, hint, text
from containment.tui.keymap import Keymap
from containment.tui.review.browser import Browser
from containment.tui.review.work import ReviewedWork
from containment.tui.status import BarItem


def heading(
    name: str, work: ReviewedWork | None, keys: Keymap, doing: str, states: list[BarItem], *, is_behind: bool
) -> list[BarItem]:
    items = [BarItem(chip(f"Review {name}", "$primary"), 1)]
    if work:
        items += [
            BarItem(text(f"checkpoint {work.review.checkpoint.id}"), 3),
            BarItem(text(_accepted(work), "bold"), 2),
        ]
        if flags := sum(map(len, work.flags.values())):
            items.append(BarItem(text(f"! {counted(flags, 'flag')}", "bold $warning"), 0))
        if work.memory:
            items.append(BarItem(text(f"? {len(work.memory):,} in memory", "bold $warning"), 1))
        items += states
        items.append(BarItem(text(f"into {work.review.root} ", "dim"), 5, right=True))
    if doing:
        items.append(BarItem(chip(f"{doing}…", "$primary"), 0, right=True))
    elif is_behind:
        newer = chip(f"newer work · {keys.chord('review-refresh')} loads it", "$warning")
        items.append(BarItem(newer, 0, "review-refresh", right=True))
    return items


def _accepted(work: ReviewedWork) -> str:
    files, selection = counted(len(work.files), "file"), work.selection
    if selection.is_everything:
        return files
    partly = len({path for path, _ in selection.rejected_hunks})
    whole = len(work.files) - len(selection.rejected_files) - partly
    return f"{whole:,} of {files} accepted" + f", {partly:,} in part" * bool(partly)


def hints(browser: Browser, keys: Keymap, of_features: list[BarItem], leaving: str) -> list[BarItem]:
    def item(name: str, words: str, rank: int, right: bool = False) -> BarItem:
        action = f"review-{name}"
        return BarItem(hint(keys.key(action), words, action), rank, right=right)

    leave = item("keep", leaving, 0, True)
    if not browser.work:  # the other keys are dropped until there is something to see
        return [leave]
    items = []
    if (row := browser.current.chosen) and row.memory:
        items.append(item("toggle", "accept/decline", 0))
    elif browser.current is browser.files:
        items.append(item("toggle", "hunk in/out" if browser.in_diff else "file in/out", 2))
    if browser.in_diff:
        items += [item("back", "list", 2), item("next-hunk", "next hunk", 4)]
    else:
        items += [item("open", "open", 3), item("next-list", "next list", 5)]
    items[0] = items[0]._replace(content=Content.assemble(" ", items[0].content))
    return [
        *items,
        item("next-match", "next match", 3) if browser.pattern else item("search", "search", 5),
        item("comment", "comment", 4),
        *of_features,
        item("zoom", "zoom", 6),
        item("merge", "merge", 0, True),
        leave,
        item("discard", "discard", 1, True),
        item("help", "help ", 1, True),
    ]
