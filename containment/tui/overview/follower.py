"""Follows one session for the watcher. Every wait is on a socket, so a stuck session holds up no other."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TypeVar, cast

from containment.errors import ContainmentError
from containment.events import Event
from containment.inside.messages import BadMessage, WrongVersion
from containment.sandbox.async_channel import AsyncChannel, first_of
from containment.session import control, messages
from containment.session.handle import Session
from containment.session.views import AlertView, Status
from containment.tui.overview.summary import SessionSummary
from containment.workspace.layout import WorkspaceLayout

_ANSWER_TIMEOUT = 2
_PAUSE = 0.2  # between two looks at one journal, however fast it grows
_MAX_READ = 1 << 17
_LINE_START = re.compile(rb'\n\{"v":\d+,"seq":\d+,"time":"([^"]+)","event":"([a-z-]+)"')
# What decides who needs the person, and what only the overview shows.
_URGENT = {Event.ACTIVITY, Event.ALERT, Event.REQUEST, Event.PREPARE, Event.DECISION}
_SHOWN = {Event.GRANT, Event.EXTEND, Event.GRANT_END, Event.FREEZE, Event.THAW, Event.ATTACH, Event.SPEND}
_SHOWN |= {Event.TITLE, Event.CHECKPOINT, Event.MERGE, Event.SYNC, Event.ROLLBACK}
_SHOWN |= {Event.DISCONNECT, Event.RECONNECT}

R = TypeVar("R")


class JournalSkimmer:
    """Finds out which kinds of event a journal has gained. It parses no JSON, and skips most of a flood."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def news(self) -> tuple[dict[str, str], bool]:
        """Return the latest time of each kind since the last call, and whether some lines were skipped."""
        start, data = self._offset, b""
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            start = max(self._offset, os.fstat(file.fileno()).st_size - _MAX_READ)
            data = os.pread(file.fileno(), _MAX_READ, start)
        has_skipped, self._offset = start > self._offset, start + data.rfind(b"\n") + 1
        found = _LINE_START.findall(b"\n" + data[: self._offset - start])
        return {kind.decode(): moment.decode(errors="replace") for moment, kind in found}, has_skipped


class SessionFollower:
    def __init__(
        self,
        session: Session,
        changed: Callable[[], None],
        alerted: Callable[[AlertView], None],
        wants_details: Callable[[], bool],
    ) -> None:
        self.summary: SessionSummary | None = None
        self.must_look_again = False  # it was running, so its folder may have changed unseen
        self._session, self._changed, self._alerted = session, changed, alerted
        self._wants_details = wants_details
        self._since: float | None = None
        self._woken = asyncio.Event()
        self._is_stale = True

    def refresh(self) -> None:
        """Ask a running session again, whatever its journal says."""
        self._is_stale = True
        self._woken.set()

    async def run(self) -> None:
        """Follow the session for as long as it runs, then read what it has left on disk."""
        self.must_look_again = False
        try:
            with contextlib.closing(self._connect()) as channel:
                self.must_look_again = True
                await channel.send(messages.WatchJournal())
                await first_of(self._listen(channel), self._follow())
        except (control.NotAnswering, control.OtherVersion) as error:
            self.must_look_again = True
            return self._show_problem(error)
        except (ContainmentError, OSError):
            pass  # it is not running, or is damaged: the disk tells which
        self._since = None
        return self._publish_stored()

    def _connect(self) -> AsyncChannel:
        return AsyncChannel(control.connect(self._session.folder.control))

    async def _listen(self, channel: AsyncChannel) -> None:
        """Wake `_follow` whenever the journal has grown, until the supervisor has gone."""
        loop, stream = asyncio.get_running_loop(), channel.channel.stream
        while await loop.sock_recv(stream, 1 << 16):
            self._woken.set()
            await asyncio.sleep(_PAUSE)
        await self._call(messages.GetStatus())  # raises why: one of another version hangs up too

    async def _follow(self) -> None:
        journal = JournalSkimmer(self._session.folder.journal)
        self._is_stale = True
        while True:
            self._woken.clear()
            news, has_skipped = journal.news()
            if Event.ALERT in news or has_skipped:
                await self._claim_alert()
            if moment := max(news.get(Event.ACTIVITY, ""), news.get(Event.START, "")):
                with contextlib.suppress(ValueError):
                    self._since = datetime.fromisoformat(moment).timestamp()
            wanted = _URGENT | _SHOWN if self._wants_details() else _URGENT
            if self._is_stale or has_skipped or not wanted.isdisjoint(news):
                self._is_stale = False
                await self._ask(has_its_event=bool(moment))
            await self._woken.wait()

    async def _claim_alert(self) -> None:
        with contextlib.suppress(ContainmentError):  # an earlier version has no alerts
            if alert := await self._call(messages.ClaimAlert()):
                self._alerted(alert)

    async def _ask(self, *, has_its_event: bool) -> None:
        live = await self._call(messages.GetStatus())
        requests = await self._call(messages.ListRequests()) if live.get("waiting", True) else []
        grants = await self._call(messages.ListGrants())
        before = self.summary.status.get("activity") if self.summary else None
        if before not in (None, live.get("activity")) and not has_its_event:  # the status is ahead
            self._since = time.time()
        since = time.time() - max(it["waited"] for it in requests) if requests else self._since
        status: Status = self._session.stored_status() | live
        has_terminal = self._session.folder.terminal.exists()
        self._publish(SessionSummary(status, requests, grants, since, has_terminal, self._work_stamp()))

    async def _call(self, call: messages.Call[R]) -> R:
        """Make one call. A late answer marks the session as not answering, and is still waited for."""
        name = self._session.name
        with contextlib.closing(self._connect()) as channel:
            pid = control.peer_pid(channel.channel)
            late = asyncio.get_running_loop().call_later(
                _ANSWER_TIMEOUT, self._show_problem, control.NotAnswering(name, pid)
            )
            try:
                await channel.send(call)
                answer = await channel.receive()
            except (WrongVersion, BadMessage):
                raise control.OtherVersion(name, pid) from None
            finally:
                late.cancel()
        if isinstance(answer, messages.CallResult):
            return cast(R, answer.value)
        raise answer.to_error() if isinstance(answer, messages.Failure) else control.NotRunning(name)

    def _show_problem(self, error: ContainmentError) -> None:
        self._is_stale = True
        self._publish_stored(error)

    def _publish_stored(self, error: ContainmentError | None = None) -> None:
        from containment.session import listing  # late: running sessions show 10 ms sooner

        if not (status := listing.stored_status(self._session)):
            return self._publish(None)
        status = listing.unreachable(status, error) if error else status
        return self._publish(SessionSummary(status, work_stamp=self._work_stamp()))

    def _work_stamp(self) -> tuple[int, ...]:
        layout, stamp = WorkspaceLayout(self._session.folder.workspace), []
        for path in (layout.state, layout.decisions):
            with contextlib.suppress(OSError):
                found = path.stat()
                stamp += [found.st_mtime_ns, found.st_size]
        return tuple(stamp)

    def _publish(self, summary: SessionSummary | None) -> None:
        self.summary = summary
        self._changed()
