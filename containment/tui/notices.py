"""The notices of a start. They stay until the person is there, however long the agent takes to come up."""

from collections.abc import Sequence
from typing import Any

from containment.terminal.cells import text_of
from containment.terminal.emulator import Emulator
from containment.tui.base import BaseApp

_FOR_EVER = 86400
_LAST_LOOK = 4


class StartNotices:
    def __init__(self, app: BaseApp[Any], emulator: Emulator, notices: Sequence[str]) -> None:
        self._app, self._emulator, self._notices = app, emulator, notices
        self._waiting = bool(notices)
        self.are_read = False

    def show(self) -> None:
        for notice in self._notices:
            self._app.notify(notice, severity="warning", timeout=_FOR_EVER)

    def typed(self) -> None:
        """A key that comes before the agent has drawn anything is only typed ahead."""
        if self._waiting and any(text_of(row).strip() for row in self._emulator.viewport.rows):
            self._waiting = False
            self._app.set_timer(_LAST_LOOK, self._withdraw)

    def _withdraw(self) -> None:
        self.are_read = True
        self._app.withdraw_notices(lambda notice: notice.timeout == _FOR_EVER)
