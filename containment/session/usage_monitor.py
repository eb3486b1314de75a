"""Measures a running session's memory, processes, CPU and disk, and journals each limit that it hits."""

import asyncio
import collections
import contextlib
import os
import shutil
import time
from collections.abc import Callable

from containment.errors import ContainmentError
from containment.events import Event
from containment.policy.policy import Policy
from containment.sandbox.base import Sandbox
from containment.session import views
from containment.session.locked_session import LockedSession
from containment.units import format_size

_BUSY_INTERVAL, _IDLE_INTERVAL = 0.2, 1.0
_EVENT_INTERVAL = 10  # seconds between two events about one limit
_DISK_INTERVAL = 15


class UsageMonitor:
    """Polls the sandbox for `status`. The backend enforces the limits, except that of the disk."""

    def __init__(
        self, sandbox: Sandbox, locked: LockedSession, policy: Policy, stop: Callable[[str], None]
    ) -> None:
        self.usage = views.UsageView(memory=0, pids=0, cpus=0, disk=0)
        self._sandbox = sandbox
        self._locked = locked
        self._policy, self._limits = policy, policy.limits
        self._stop = stop
        self._hits: collections.Counter[str] = collections.Counter()
        self._last_hit: dict[str, float] = {}
        self._last_reported: dict[str, float] = {}
        self._last_reading = (time.monotonic(), 0.0)

    async def run(self) -> None:
        await asyncio.gather(self._watch_processes(), self._watch_disk())

    async def limit_just_hit(self) -> str | None:
        await self._read()
        return next((limit for limit, when in self._last_hit.items() if time.monotonic() - when < 3), None)

    async def _watch_processes(self) -> None:
        pause = _BUSY_INTERVAL
        while True:
            await asyncio.sleep(pause)
            await self._read()
            pause = _BUSY_INTERVAL if self.usage["cpus"] > 0.1 else _IDLE_INTERVAL

    async def _read(self) -> None:
        if not (reading := await asyncio.to_thread(self._sandbox.usage)):
            return
        now, (before, spent) = time.monotonic(), self._last_reading
        self._last_reading = now, reading.cpu_seconds
        cpus = max(0, reading.cpu_seconds - spent) / (now - before)
        self.usage.update({"memory": reading.memory, "pids": reading.pids, "cpus": round(cpus, 2)})
        hits = collections.Counter(reading.hits)
        for limit in hits - self._hits:
            self._last_hit[limit] = now
            if limit == "memory":
                size = format_size(self._limits.memory or 0)
                self._report(limit, f"A process was killed at the memory limit of {size}.")
            else:
                self._report(limit, f"The limit of {self._limits.pids} processes and threads was reached.")
        self._hits |= hits

    async def _watch_disk(self) -> None:
        """Stop the session at its disk limit. Walking files is slow, so free space decides when to do it."""
        limit, folder = self._limits.disk or float("inf"), self._locked.folder.root
        measured, free, pause = 0.0, shutil.disk_usage(folder).free, _BUSY_INTERVAL * 2
        while True:
            await asyncio.sleep(pause)
            lost = free - shutil.disk_usage(folder).free
            is_stale = time.monotonic() - measured > _DISK_INTERVAL and (
                self.usage["cpus"] > 0.02 or not measured
            )
            pause = _BUSY_INTERVAL if self.usage["cpus"] > 0.1 else _IDLE_INTERVAL
            if is_stale or self.usage["disk"] + lost > limit:
                free, measured = shutil.disk_usage(folder).free, time.monotonic()
                with contextlib.suppress(ContainmentError):
                    self.usage["disk"] = await asyncio.to_thread(self._disk_usage)
                if self.usage["disk"] > limit:
                    self._report(
                        "disk", f"The session's files have outgrown the disk limit of {format_size(limit)}."
                    )
                    return self._stop("disk")

    def _disk_usage(self) -> int:
        size = self._locked.workspace.disk_usage()
        with contextlib.suppress(OSError):
            size += sum(archive.stat().st_size for archive in self._locked.folder.services.glob("*"))
        with contextlib.suppress(OSError, RecursionError):
            for _, _, names, folder in os.fwalk(self._locked.folder.overlays):
                for name in names:
                    with contextlib.suppress(OSError):
                        size += os.lstat(name, dir_fd=folder).st_blocks * 512
        return size

    def _report(self, limit: str, text: str) -> None:
        if time.monotonic() - self._last_reported.get(limit, -_EVENT_INTERVAL) >= _EVENT_INTERVAL:
            self._last_reported[limit] = time.monotonic()
            advice = self._policy.why_not_raised(limit) or f"Raise it with --{limit}."
            self._locked.journal.emit(Event.LIMIT, limit=limit, text=f"{text} {advice}")
