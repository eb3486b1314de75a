"""Shows the notices of a session's start until the person types, however long the agent takes to load."""

import sys
from collections.abc import Callable
from typing import Any

from containment.checks.demo_mode import is_demo
from containment.session.shown_notices import StartReport
from containment.terminal.cells import text_of
from containment.terminal.emulator import Emulator
from containment.text import plain
from containment.tui.base import BaseApp

_UNTIL_WITHDRAWN = 86400  # a timeout that is never reached, by which these notices are also recognised
_LINGER_SECONDS = 4


class StartNotices:
    def __init__(
        self, app: BaseApp[Any], emulator: Emulator, report: StartReport, is_in_front: Callable[[], bool]
    ) -> None:
        self._is_in_front = is_in_front
        self._app, self._emulator, self._report = app, emulator, report
        self._awaits_typing = self._are_unread = bool(report.lines())
        self._is_marked = False

    def skip(self) -> None:
        """Show none of them, since the session was started elsewhere."""
        self._awaits_typing = self._are_unread = False
        self._is_marked = True

    def show(self, hotkey: str) -> None:
        """Show the notices. `hotkey` opens the list of settings that did not come in, if the app has one."""
        if self._awaits_typing:
            for notice in self._report.lines(hotkey):
                self._app.notify(notice, severity="warning", timeout=_UNTIL_WITHDRAWN)
        elif not self._are_unread:  # there are none, which is recorded too
            self._mark()

    def on_typing(self) -> None:
        """Start the countdown that hides them, unless the key came before the agent drew anything."""
        if self._awaits_typing and any(text_of(row).strip() for row in self._emulator.viewport.rows):
            self._awaits_typing = False
            self._app.set_timer(_LINGER_SECONDS, self._withdraw)

    def _withdraw(self) -> None:
        self._are_unread = False
        if self._is_in_front():
            self._app.withdraw_notices(lambda notice: notice.timeout == _UNTIL_WITHDRAWN)
        self._mark()

    def _mark(self) -> None:
        if not self._is_marked:
            self._is_marked = True
            self._app.in_thread(self._report.mark_shown)

    def print_unread(self) -> None:
        """Print the notices if no typing dismissed them. Call it after the app has left the screen."""
        if self._are_unread:
            for notice in self._report.notices if is_demo() else self._report.lines():
                print("containment:", plain(notice, keep="\n"), file=sys.stderr)
            self._report.mark_printed()
