"""The review by itself, with no agent beneath it."""

from containment.session.handle import Session
from containment.tui.base import BaseApp
from containment.tui.review.screen import ReviewScreen
from containment.workspace.endings import Ending


class ReviewApp(BaseApp[Ending]):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def on_mount(self) -> None:
        self.push_screen(ReviewScreen(self._session), self.exit)
