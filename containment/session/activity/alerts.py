"""Delivers each alert once: to the TUI that claims it, or else to the desktop."""

from containment.events import Emit, Event
from containment.session.views import AlertKind, AlertView


class Alerts:
    """Holds a session's latest alert until it is claimed."""

    def __init__(self, name: str, emit: Emit) -> None:
        self._name = name
        self._emit = emit
        self._unclaimed: AlertView | None = None

    def raise_alert(self, kind: AlertKind, text: str) -> None:
        self._unclaimed = AlertView(session=self._name, kind=kind, text=text)
        self._emit(Event.ALERT, kind=kind, text=text)

    def claim(self) -> AlertView | None:
        alert, self._unclaimed = self._unclaimed, None
        return alert
