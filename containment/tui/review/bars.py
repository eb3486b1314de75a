"""The line above the review, and the line of keys below it."""

from textual.content import Content

from containment.text import counted
from containment.tui.formatting import chip, hint, text
from containment.tui.keymap import label
from containment.tui.review.actions import Keys
from containment.tui.review.browser import Browser
from containment.tui.review.work import ReviewedWork
from containment.tui.status import BarItem


def heading(
    name: str, work: ReviewedWork | None, keys: Keys, doing: str, *, is_behind: bool
) -> list[BarItem]:
    pieces = [BarItem(chip(f"Review {name}", "$primary"), 1)]
    if work:
        pieces += [
            BarItem(text(f"checkpoint {work.review.checkpoint.id}"), 3),
            BarItem(text(_accepted(work), "bold"), 2),
        ]
        if flags := sum(map(len, work.flags.values())):
            pieces.append(BarItem(text(f"! {counted(flags, 'flag')}", "bold $warning"), 0))
        if work.memory:
            pieces.append(BarItem(text(f"? {len(work.memory):,} in memory", "bold $warning"), 1))
        pieces.append(BarItem(text(f"into {work.review.root} ", "dim"), 5, right=True))
    if doing:
        pieces.append(BarItem(chip(f"{doing}…", "$primary"), 0, right=True))
    elif is_behind:
        newer = chip(f"newer work · {label(keys.key('refresh'))} loads it", "$warning")
        pieces.append(BarItem(newer, 0, "refresh", right=True))
    return pieces


def _accepted(work: ReviewedWork) -> str:
    files, selection = counted(len(work.files), "file"), work.selection
    if selection.is_everything:
        return files
    partly = len({path for path, _ in selection.rejected_hunks})
    whole = len(work.files) - len(selection.rejected_files) - partly
    return f"{whole:,} of {files} accepted" + f", {partly:,} in part" * bool(partly)


def hints(browser: Browser, keys: Keys, *, has_agent: bool) -> list[BarItem]:
    def piece(action: str, words: str, rank: int, right: bool = False) -> BarItem:
        return BarItem(hint(keys.key(action), words, action), rank, right=right)

    pieces = []
    if (row := browser.current.chosen) and row.memory:
        pieces.append(piece("toggle", "accept/decline", 0))
    elif browser.current is browser.files:
        pieces.append(piece("toggle", "hunk in/out" if browser.in_diff else "file in/out", 2))
    if browser.in_diff:
        pieces += [piece("back", "list", 2), piece("next-hunk", "next hunk", 4)]
    else:
        pieces += [piece("open", "open", 3), piece("next-list", "next list", 5)]
    pieces[0] = pieces[0]._replace(content=Content.assemble(" ", pieces[0].content))
    return [
        *pieces,
        piece("next-match", "next match", 3) if browser.pattern else piece("search", "search", 5),
        piece("comment", "comment", 4),
        piece("zoom", "zoom", 6),
        piece("merge", "merge", 0, True),
        piece("keep", "back to the agent" if has_agent else "keep for later", 0, True),
        piece("discard", "discard", 1, True),
        piece("help", "help ", 1, True),
    ]
