"""Fetches a session's events, grants and changes in threads, so that the event loop never waits for them."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from containment.errors import ContainmentError
from containment.events import Entry, Event
from containment.session.handle import Session
from containment.session.views import ChangedFile, GrantView, RequestView, Status
from containment.tui.base import BaseApp

_GRANT_EVENTS = {Event.REQUEST, Event.DECISION, Event.PREPARE, Event.GRANT, Event.EXTEND, Event.GRANT_END}
_SNAPSHOT_EVENTS = _GRANT_EVENTS | {Event.FREEZE, Event.THAW, Event.ACTIVITY, Event.SPEND, Event.TITLE}
_SNAPSHOT_EVENTS |= {Event.DISCONNECT, Event.RECONNECT}
_FILE_EVENTS = {Event.CHECKPOINT, Event.MERGE, Event.SYNC, Event.ROLLBACK}
_BATCH_SIZE = 200  # events that the loop takes at one go
_PAUSE = 0.1
_COUNTDOWN_POLL, _IDLE_POLL = 1, 5  # seconds, with and without a countdown on screen


@dataclass
class SessionSnapshot:
    """A session's status, pending requests and grants at one moment."""

    status: Status = field(default_factory=lambda: Status())
    requests: list[RequestView] = field(default_factory=list)
    grants: list[GrantView] = field(default_factory=list)


class SessionFeed:
    def __init__(
        self,
        app: BaseApp[Any],
        session: Session,
        events: Callable[[list[Entry]], None],
        snapshot: Callable[[SessionSnapshot], None],
        changes: Callable[[list[ChangedFile]], None],
    ) -> None:
        self._app, self._session = app, session
        self._events, self._snapshot, self._changes = events, snapshot, changes
        self._grants_changed, self._files_changed = threading.Event(), threading.Event()
        self._running = threading.Event()
        self._started = self._closed = False

    @property
    def is_running(self) -> bool:
        return self._running.is_set()

    def resume(self) -> None:
        """Start, or catch up after a pause."""
        if self.is_running:
            return
        self._running.set()
        self._grants_changed.set()
        if not self._started:
            self._started = True
            self._files_changed.set()
            for loop in (self._follow, self._watch_grants, self._watch_files):
                self._app.in_thread(loop)

    def pause(self) -> None:
        self._running.clear()

    def close(self) -> None:
        self._closed = True
        self._running.set()
        self._grants_changed.set()
        self._files_changed.set()

    def _follow(self) -> None:
        taken = threading.Semaphore(0)
        for batch in self._session.follow():
            if self._running.wait() and self._closed:
                return
            kinds = {entry["event"] for entry in batch}
            if kinds & _SNAPSHOT_EVENTS:
                self._grants_changed.set()
            if kinds & _FILE_EVENTS:
                self._files_changed.set()
            for start in range(0, len(batch), _BATCH_SIZE):
                self._app.call_on_loop(self._events, batch[start : start + _BATCH_SIZE])
                self._app.call_on_loop(taken.release)
                while not taken.acquire(timeout=1):
                    if self._closed:
                        return
            if len(batch) < _BATCH_SIZE:
                time.sleep(_PAUSE)

    def _watch_grants(self) -> None:
        session = self._session
        while self._running.wait() and not self._closed:
            self._grants_changed.clear()
            began, now = time.monotonic(), SessionSnapshot()
            with contextlib.suppress(ContainmentError, OSError):  # it is ending, and the link says how
                now = SessionSnapshot(session.status(), session.requests(), session.grants())
                self._app.call_on_loop(self._snapshot, now)
            counting = now.requests or any(grant["remaining"] is not None for grant in now.grants)
            due = began + (_COUNTDOWN_POLL if counting else _IDLE_POLL)
            time.sleep(_PAUSE / 2)
            self._grants_changed.wait(due - time.monotonic())

    def _watch_files(self) -> None:
        while self._files_changed.wait() and self._running.wait() and not self._closed:
            self._files_changed.clear()
            # On a stopped session this would take the lock, which the review is about to need.
            with contextlib.suppress(ContainmentError, OSError):
                if self._session.state == "running":
                    self._app.call_on_loop(self._changes, self._session.changes())
            time.sleep(_PAUSE)
