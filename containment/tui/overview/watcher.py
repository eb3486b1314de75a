"""Watches every session from one thread, which takes no session's lock and never waits for a supervisor.

A running session wakes the thread when its journal grows. New and stopped ones are found by their folders'
times, since every start, stop and merge makes or replaces a file there.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from typing import Any

from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.session.record import sessions_directory
from containment.session.views import AlertView
from containment.tui.base import BaseApp
from containment.tui.overview.follower import SessionFollower
from containment.tui.overview.summary import SessionSummary, in_order

_LOOK_INTERVAL = 1
_RECENT = 1.5  # a folder that changed this lately is looked at again: its socket may not have listened yet
_GATHER_SECONDS, _FIRST_GATHER_SECONDS = 0.02, 0.002
_FIRST_LIST_TIMEOUT = 0.5


class SessionWatcher:
    def __init__(
        self,
        app: BaseApp[Any],
        changed: Callable[[list[SessionSummary]], None],
        alerted: Callable[[AlertView], None],
    ) -> None:
        """Both callbacks run on the app's event loop. `changed` gets every session, in order."""
        self._app, self._changed, self._alerted = app, changed, alerted
        self._loop = asyncio.new_event_loop()
        self._followers: dict[str, SessionFollower] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._stamps: dict[str, int] = {}
        self._woken = asyncio.Event()
        self._wants_details = self._is_closed = self._is_due = False
        self._first_list_due = 0.0

    def start(self) -> None:
        self._app.in_thread(self._run)

    def close(self) -> None:
        self._is_closed = True
        self._call(self._woken.set)

    def want_details(self, wanted: bool) -> None:
        """Keep spend, grants and changes up to date too, and not only who needs the person."""
        self._wants_details = wanted
        if wanted:
            self.refresh()

    def refresh(self) -> None:
        """Look for new sessions at once, and ask each running one again."""

        def wake() -> None:
            self._woken.set()
            for follower in self._followers.values():
                follower.refresh()

        self._call(wake)

    def _call(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # it has ended
            self._loop.call_soon_threadsafe(callback)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._watch())

    async def _watch(self) -> None:
        self._first_list_due = time.monotonic() + _FIRST_LIST_TIMEOUT
        self._note_change()
        while not self._is_closed:
            self._woken.clear()
            self._look()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _LOOK_INTERVAL)

    def _look(self) -> None:
        stamps = _folder_stamps()
        for name in self._followers.keys() - stamps.keys():
            del self._followers[name]
            self._stamps.pop(name, None)
            if task := self._tasks.pop(name, None):
                task.cancel()
            self._note_change()
        for name, stamp in stamps.items():
            if self._stamps.get(name) == stamp:
                continue
            self._stamps[name] = 0 if abs(time.time() - stamp / 1e9) < _RECENT else stamp
            if name in self._tasks:  # its terminal host has opened its socket, say
                self._followers[name].refresh()
            else:
                with contextlib.suppress(ContainmentError):  # a name that no session can have
                    self._follow(Session(name))

    def _follow(self, session: Session) -> None:
        def alerted(alert: AlertView) -> None:
            self._app.call_on_loop(self._alerted, alert)

        def ended(task: asyncio.Task[None]) -> None:
            if self._tasks.get(name) is task:
                del self._tasks[name]
            if follower.must_look_again:
                self._stamps.pop(name, None)
            if not task.cancelled() and (error := task.exception()):
                self._app.call_on_loop(self._app.crash, error)

        name = session.name
        follower = self._followers.get(name) or SessionFollower(
            session, self._note_change, alerted, lambda: self._wants_details
        )
        self._followers[name], self._tasks[name] = follower, asyncio.create_task(follower.run())
        self._tasks[name].add_done_callback(ended)

    def _note_change(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._loop.call_later(
                _FIRST_GATHER_SECONDS if self._first_list_due else _GATHER_SECONDS, self._deliver
            )

    def _deliver(self) -> None:
        self._is_due = False
        is_whole = all(self._followers[name].summary for name in self._tasks)
        if not is_whole and time.monotonic() < self._first_list_due:  # or rows would arrive one by one
            return self._note_change()
        self._first_list_due = 0
        summaries = in_order(it.summary for it in self._followers.values() if it.summary)
        return self._app.call_on_loop(self._changed, summaries)


def _folder_stamps() -> dict[str, int]:
    stamps = {}
    with contextlib.suppress(OSError), os.scandir(sessions_directory()) as folders:
        for folder in folders:
            with contextlib.suppress(OSError):
                if folder.is_dir():
                    stamps[folder.name] = folder.stat().st_mtime_ns
    return stamps
