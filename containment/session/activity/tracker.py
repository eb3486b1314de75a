"""Works out a session's activity in its supervisor, and journals each change."""

from collections.abc import Collection

from containment.events import Emit, Event
from containment.session.activity.alerts import Alerts
from containment.session.hatches.grants import Request
from containment.session.views import Activity


class ActivityTracker:
    """Combines the evidence into one activity, and raises an alert where a change calls for one."""

    def __init__(self, emit: Emit, alerts: Alerts) -> None:
        self.activity = Activity.IDLE
        self.is_attached = False
        self.alerts = alerts
        self._emit = emit
        self._is_in_view = False

    def set_viewers(self, attached: bool, in_view: bool) -> None:
        if attached != self.is_attached:
            self._emit(Event.ATTACH, attached=attached)
        self.is_attached, self._is_in_view = attached, in_view

    def set_model_calls(self, count: int) -> None:
        """Take the number of model calls in flight."""

    def set_requests(self, requests: Collection[Request]) -> None:
        activity = Activity.NEEDS_YOU if requests else Activity.IDLE
        if activity is not self.activity:
            self.activity = activity
            self._emit(Event.ACTIVITY, activity=activity)
            if requests and not self._is_in_view:
                self.alerts.raise_alert("needs-you", "A request is waiting.")
