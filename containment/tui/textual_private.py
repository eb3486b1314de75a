"""Every use of Textual's private names. tests/tui/test_textual_private.py fails when Textual moves one."""

from collections.abc import Callable
from typing import TypeVar

from rich.console import RichCast
from textual._xterm_parser import XTermParser as MouseParser
from textual.app import App
from textual.keys import _character_to_key
from textual.notifications import Notification

__all__ = ["AdaptedApp", "MouseParser", "textual_key"]

Result = TypeVar("Result")


def textual_key(name: str) -> str:
    """Translate one of our key names into Textual's."""
    base = "+" if name.endswith("+") else name.rpartition("+")[2]
    return name.removesuffix(base) + (_character_to_key(base) if len(base) == 1 else base)


class AdaptedApp(App[Result], inherit_bindings=False):
    """Adds what Textual's `App` has no public call for."""

    crash_cause: Exception | None = None

    def withdraw_notices(self, chosen: Callable[[Notification], bool]) -> None:
        for notice in list(filter(chosen, self._notifications)):
            self._unnotify(notice)

    def crash(self, error: Exception) -> None:
        """End the app and print nothing. Textual would print every local variable, secrets among them."""
        self.crash_cause = self.crash_cause or error
        reports = [error] if isinstance(error, RichCast) else []  # an error in CSS has a report of its own
        self.panic(*reports)

    _handle_exception = crash
