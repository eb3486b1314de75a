"""The part of a profile that says how to tell an agent's activity from what it shows."""

import re
from dataclasses import dataclass

_ACTIVITIES = ("working", "needs-you", "idle")


@dataclass(frozen=True)
class Sign:
    """Regular expressions that, if both are found, mean `activity`. An empty one is always found."""

    activity: str
    title: str = ""
    screen: str = ""

    def __post_init__(self) -> None:
        if self.activity not in _ACTIVITIES:
            raise ValueError(f"`signs[].activity` must be one of {', '.join(_ACTIVITIES)}")
        if not (self.title or self.screen):
            raise ValueError("each of `signs` needs a `title` or a `screen`")

    def find_fault(self) -> str | None:
        """Why a pattern cannot be used. It is not checked on loading, since `run` need not compile it."""
        for pattern in (self.title, self.screen):
            try:
                re.compile(pattern)
            except (re.error, OverflowError) as error:
                return f"{pattern!r} is not a regular expression: {error}"
        return None
