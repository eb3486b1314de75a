"""Lists each session's changed files for the overview, from its store and without its lock."""

import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from containment.errors import ContainmentError
from containment.session.record import Folder
from containment.session.views import ChangedFile
from containment.tui.base import BaseApp
from containment.tui.overview.summary import SessionSummary

_AT_ONCE = 2  # each runs git, and one that is slow must not hold up the rest
_MIN_INTERVAL = 1.5


class ChangeCounter:
    def __init__(self, app: BaseApp[Any]) -> None:
        self.files: dict[str, list[ChangedFile]] = {}
        self.changed: Callable[[], None] = lambda: None
        self._app = app
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._times: dict[str, float] = {}
        self._busy: set[str] = set()

    def count(self, summaries: Sequence[SessionSummary]) -> None:
        """Begin on those that have changed: first the ones never counted, from the top."""
        for summary in sorted(summaries, key=lambda it: self._times.get(it.name, 0)):
            name = summary.name
            is_new = summary.work_stamp and summary.work_stamp != self._stamps.get(name)
            is_due = time.monotonic() - self._times.get(name, -_MIN_INTERVAL) >= _MIN_INTERVAL
            if is_new and is_due and name not in self._busy and len(self._busy) < _AT_ONCE:
                self._busy.add(name)
                self._stamps[name] = summary.work_stamp
                self._app.in_thread(partial(_changes, name), partial(self._counted, name))

    def _counted(self, name: str, files: list[ChangedFile] | None) -> None:
        self._busy.discard(name)
        self._times[name] = time.monotonic()
        if files is None:
            self.files.pop(name, None)
        else:
            self.files[name] = files
        self.changed()


def _changes(name: str) -> list[ChangedFile] | None:
    from containment.workspace.store import Store  # late: it would delay the first rows by 10 ms

    store = Store(Folder(name).workspace)
    with contextlib.suppress(ContainmentError, OSError):  # the review says what is wrong
        return store.changes() if store.exists else None
    return None
