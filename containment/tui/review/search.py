"""Searches the open page, and then the other pages of the current list."""

import re

from containment.tui.review.browser import Browser
from containment.tui.review.page import decoded
from containment.workspace.changes import FileChange


def pattern_for(words: str) -> re.Pattern[str] | None:
    """Compile a literal search, which is case-sensitive only if it has a capital letter."""
    return re.compile(re.escape(words), 0 if words != words.lower() else re.IGNORECASE) if words else None


class DiffSearch:
    """A search for one next match. `find` blocks, and returns a row of the list and a row of its page."""

    def __init__(self, browser: Browser, pattern: re.Pattern[str], direction: int, from_cursor: bool) -> None:
        self._browser, self._pattern, self._direction = browser, pattern, direction
        self._list, self._page = browser.current, browser.diff.page
        self._rows, self._start = self._list.rows, self._list.index
        self._beyond = browser.diff.cursor[0] - from_cursor

    def find(self) -> tuple[int, int] | None:
        rows, pattern, direction = self._rows, self._pattern, self._direction
        if later := [row for row in self._page.matches(pattern) if (row - self._beyond) * direction > 0]:
            return self._start, later[::direction][0]
        for step in range(1, len(rows) + 1):  # once round, ending with the open page
            row = rows[index := (self._start + step * direction) % len(rows)]
            is_named = bool(row.file and pattern.search(row.file.path))
            if not row.page or not (is_named or self._may_match(row.file)):
                continue
            if matches := list(row.page().matches(pattern)) or [0] * is_named:
                return index, matches[::direction][0]
        return None

    def _may_match(self, file: FileChange | None) -> bool:
        """Check the file's contents first, since reading it costs much less than a diff."""
        if not (file and self._browser.work):
            return True
        review = self._browser.work.review
        sides = () if review.is_summarised(file) else (review.new_bytes, review.old_bytes)
        return any(self._pattern.search(decoded(read(file))) for read in sides)

    def show(self, found: tuple[int, int] | None) -> None:
        browser = self._browser
        if not found:
            browser.notify("No match.", timeout=2)
        elif browser.current is self._list:
            index, row = found
            if index == self._list.index and browser.diff.page is self._page:
                browser.diff.go_to(row)
            self._list.choose(index)
            browser.follow(lambda _: row)
            browser.open_diff()
