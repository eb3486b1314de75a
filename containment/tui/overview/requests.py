"""Puts a session's Approvals panel on the overview, so that answering needs no terminal of the session's."""

from collections.abc import Callable
from typing import Any

from containment.session.handle import Session
from containment.tui.base import BaseApp
from containment.tui.dialog import Dialog
from containment.tui.feed import SessionSnapshot
from containment.tui.overview.summary import SessionSummary
from containment.tui.panels.approvals import ApprovalsPanel


class ApprovalsOwner:
    """Owns the panel for one session, from its opening to its closing. It never serves another."""

    def __init__(
        self, app: BaseApp[Any], dialog: Dialog, summary: SessionSummary, close: Callable[[], None]
    ) -> None:
        self.identity, self.session = summary.identity, Session(summary.name)
        self.keymap, self.dialog, self.in_thread = app.keymap, dialog, app.in_thread
        self.snapshot = SessionSnapshot()
        self.panel = ApprovalsPanel(self)
        self._close = close

    def take(self, summary: SessionSummary) -> None:
        self.snapshot = SessionSnapshot(summary.status, summary.requests_now(), summary.grants_now())
        self.panel.update()

    def act(self, action: str) -> None:
        self.panel.drop_choice()

    def open_panel(self, scope: str | None) -> None:
        if scope is None:
            self._close()

    def next_panel(self, step: int) -> None:
        self._close()
