"""Finds the next match in the page that is open, and then in the list's other pages."""

import re
from collections.abc import Sequence

from containment.tui.review.lists import Row
from containment.tui.review.page import Page, decoded
from containment.workspace.review import Review


def pattern_for(words: str) -> re.Pattern[str] | None:
    """The words as they are. Case counts only where they hold a capital."""
    return re.compile(re.escape(words), 0 if words != words.lower() else re.IGNORECASE) if words else None


def in_page(page: Page, pattern: re.Pattern[str], beyond: int, direction: int) -> int | None:
    later = [row for row in page.matches(pattern) if (row - beyond) * direction > 0]
    return later[::direction][0] if later else None


def in_rows(
    review: Review, rows: Sequence[Row], order: Sequence[int], pattern: re.Pattern[str], direction: int
) -> tuple[int, int] | None:
    """The first of the list's rows in `order` that has a match, and the row of its page."""
    for index in order:
        row = rows[index]
        is_named = bool(row.file and pattern.search(row.file.path))
        if row.file and not is_named:  # reading a file costs much less than comparing it
            sides = () if review.is_summarised(row.file) else (review.new_bytes, review.old_bytes)
            if not any(pattern.search(decoded(read(row.file))) for read in sides):
                continue
        if matches := list(row.page().matches(pattern)) if row.page else []:
            return index, matches[::direction][0]
        if is_named:
            return index, 0
    return None
