"""Finds a profile's signs in a window title and on a screen."""

import re
from collections.abc import Iterable

from containment.session.views import Activity

# The agent chooses the text, so these also bound the time that a pattern can take.
_LINES = 20
_LINE_LENGTH = 300


class SignMatcher:
    """Holds the signs, each an activity, a pattern for the title and one for the screen."""

    def __init__(self, signs: Iterable[tuple[str, str, str]]) -> None:
        self._signs = [
            (Activity(activity), re.compile(title), re.compile(screen, re.MULTILINE))
            for activity, title, screen in signs
        ]

    def __bool__(self) -> bool:
        return bool(self._signs)

    def match(self, title: str, screen: str) -> Activity | None:
        """The activity of the first sign that is found."""
        lines = [line for line in screen.split("\n") if line.strip()][-_LINES:]
        bottom = "\n".join(" ".join(line.split())[:_LINE_LENGTH] for line in lines)
        for activity, in_title, on_screen in self._signs:
            if in_title.search(title[:_LINE_LENGTH]) and on_screen.search(bottom):
                return activity
        return None
