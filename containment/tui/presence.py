"""Notices a terminal that no longer answers, as behind the SSH connection of a laptop that was closed.

Such a terminal reports no loss of focus, so its session would stay in view and raise no alert.
"""

from containment.terminal import outer
from containment.terminal.tokenizer import Focus
from containment.tui.attached import AttachedApp

INTERVAL = 5  # seconds between two questions, and for an answer


class PresenceCheck:
    def __init__(self, app: AttachedApp) -> None:
        self._app = app
        self._reads = 0
        self._has_asked = self._is_silent = False

    def check(self, is_alert_due: bool) -> None:
        """Call it at each interval. It asks only while an alert could follow, so an idle line stays idle."""
        app = self._app
        is_heard, self._reads = self._reads != app.terminal.reads, app.terminal.reads
        is_silent = self._has_asked and not is_heard
        if is_silent != self._is_silent:
            self._is_silent = is_silent
            app.route(Focus(not is_silent))
        # Not while the person types: if they are leaving, the answer would reach their shell.
        may_ask = not is_heard and app.terminal.answers_queries
        self._has_asked = is_silent or (may_ask and is_alert_due and app.has_focus)
        if self._has_asked:
            app.terminal.send(outer.ASK_LAST)
