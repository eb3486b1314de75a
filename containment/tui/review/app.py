"""The review by itself, with no agent beneath it."""

from collections.abc import Callable

from containment.session.handle import Session
from containment.terminal.tokenizer import Keystroke, Token
from containment.tui.base import BaseApp
from containment.tui.review.screen import ReviewScreen
from containment.tui.review.work import Work
from containment.workspace.endings import Ending


class ReviewApp(BaseApp[Ending]):
    def __init__(self, session: Session, load: Callable[[], Work], *, unasked: bool) -> None:
        super().__init__()
        self._session, self._load, self._unasked = session, load, unasked
        self._early: list[Token] | None = []

    def on_mount(self) -> None:
        self.push_screen(ReviewScreen(self._session, None, self._load, unasked=self._unasked), self.exit)
        early, self._early = self._early, None
        for token in early or ():
            self.route(token)

    def route(self, token: Token) -> None:
        """The review has to know of keys that came before it."""
        if self._early is None:
            super().route(token)
        elif isinstance(token, Keystroke):
            self._early.append(token)
