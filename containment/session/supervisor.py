"""Supervises one run of a session, from the start of its command to the last checkpoint."""

import asyncio
import contextlib
import dataclasses
import importlib
import os
import signal
import threading
import time
from typing import NoReturn

import uvloop

from containment.errors import TIMED_OUT, ContainmentError, log_fault
from containment.events import Event
from containment.files import remove_tree
from containment.gateway.authority import Authority
from containment.host.agents.redaction import redact
from containment.host.survey import Survey
from containment.inside.channel import Channel
from containment.policy.describe import ceiling_view
from containment.policy.plan import HOME, Plan
from containment.sandbox.async_channel import AsyncChannel, first_of
from containment.sandbox.base import Backend, Creating, Sandbox
from containment.session.activity.alerts import Alerts
from containment.session.activity.tracker import ActivityTracker
from containment.session.attachment import Ending
from containment.session.control_handler import ControlHandler
from containment.session.control_server import ControlServer, forward_controls, has_hung_up, send_streams
from containment.session.hatches.hatches import Hatches
from containment.session.locked_session import LockedSession
from containment.session.messages import StartProgress
from containment.session.record import State
from containment.session.spend.meter import SessionMeter, budget_warnings
from containment.session.start_notices import choose_notices
from containment.session.start_request import StartMode, StartRequest
from containment.session.turns.recorder import TurnRecorder

_EXIT_TIMEOUT = 2  # seconds between the hang-up and the kill
_GIVE_UP_INTERVAL = 0.5
_PRELOAD_DELAY = 1  # seconds; a short command has ended by then


class Supervisor:
    """Starts the command, serves the session while it runs, and saves the work when it has ended."""

    def __init__(
        self,
        request: StartRequest,
        locked: LockedSession,
        backend: Backend,
        survey: Survey,
        front_end: Channel,
    ) -> None:
        self._request = request
        self._policy = request.policy
        self._locked = locked
        self._backend = backend
        self._survey = survey
        self._front_end = AsyncChannel(front_end)
        self._stop_reason: asyncio.Queue[str] = asyncio.Queue()

    def _stop(self, reason: str = "stopped") -> None:
        self._stop_reason.put_nowait(reason)

    def run(self, plan: Plan, creating: Creating, notices: list[str]) -> Ending:
        loop = uvloop.new_event_loop()  # `uvloop.run` would wait for a thread that is still looking up a name
        try:
            authority = Authority(os.environ, self._survey.provisions.java_roots)
            authority.write_trust(self._locked.folder.trust)
        except Exception:
            loop.run_until_complete(loop.run_until_complete(creating).close())  # before its files are deleted
            raise
        sandbox = loop.run_until_complete(self._create(creating))
        return loop.run_until_complete(self._run(plan, sandbox, authority, notices))

    async def _create(self, creating: Creating) -> Sandbox:
        """Wait for the sandbox. If its files lie on another machine, send them meanwhile."""
        if not (storage := self._backend.storage):
            return await creating
        sending = asyncio.create_task(
            asyncio.to_thread(self._locked.workspace.send_to, storage, self._backend.progress)
        )
        sandbox = None
        try:  # a pod can wait for minutes, and a large project takes as long
            sandbox = await first_of(creating, self._fail_once_given_up())
            sandbox.notices += tuple(await first_of(asyncio.shield(sending), self._fail_once_given_up()))
        except BaseException:
            if sandbox:
                await sandbox.close()
            storage.release()
            await asyncio.gather(sending, return_exceptions=True)
            raise
        return sandbox

    async def _run(self, plan: Plan, sandbox: Sandbox, authority: Authority, notices: list[str]) -> Ending:
        locked, backend, survey = self._locked, self._backend, self._survey
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, context: log_fault(locked.folder.faults, context))
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.add_signal_handler(number, self._stop)
        request, policy, folder, emit = self._request, self._policy, locked.folder, locked.journal.emit
        # Numbers go on from the journal's, so that an id from an earlier run never means something new.
        first_number = locked.journal.sequence + 1
        hatches = self._hatches = Hatches(
            locked, policy, survey.provisions, authority, emit, ask=request.ask, first_number=first_number
        )
        hatches.registry.on_fault = self._stop
        tracker = self._tracker = self._track_activity(hatches)
        meter = hatches.gateway.calls.meter = SessionMeter(locked, policy, hatches)
        turns = hatches.gateway.calls.turns = TurnRecorder(locked, hatches.gateway.calls)
        home, left_out = HOME if backend.capabilities.mounts else folder.home, survey.provisions.left_out
        handler = ControlHandler(
            locked, hatches, sandbox, policy, self._stop, home, left_out, request.checkout, tracker, meter
        )
        async with contextlib.aclosing(ControlServer(folder.control, handler, locked.journal)) as server:
            try:
                async with contextlib.AsyncExitStack() as running:
                    running.push_async_callback(sandbox.close)
                    running.push_async_callback(meter.close)
                    running.push_async_callback(turns.close)
                    self._journal_start(plan, sandbox)
                    serving = hatches.serving(sandbox, request, self._show_progress)
                    await first_of(running.enter_async_context(serving), self._fail_once_given_up())
                    locked.is_running, locked.record.settled, locked.record.state = True, False, State.KEPT
                    locked.save()
                    server.open()
                    await self._show_progress("")  # fails if the person has given up meanwhile
                    await sandbox.start()
                    locked.has_started = True
                    await self._report_start(sandbox, [*notices, *meter.notices])
                    try:
                        ending = await self._wait(sandbox, handler)
                    except ContainmentError as error:  # nobody may be attached, to be told of it
                        locked.record.exit_status = error.status
                        emit(Event.EXIT, status=error.status, reason="lost", text=str(error))
                        tracker.report_loss(error.cause)
                        raise
                locked.record.exit_status = ending.status
                emit(Event.EXIT, status=ending.status, reason=ending.reason)
                tracker.report_ending(ending)
            finally:
                locked.is_running = False
                if locked.has_started or request.mode is not StartMode.NEW:
                    await asyncio.to_thread(locked.finish_run)
                remove_tree(folder.scratch)
                await tracker.alerts.close(may_be_claimed=server.has_watchers)
        return ending

    async def _show_progress(self, text: str) -> None:
        await self._front_end.send(StartProgress(text))

    async def _fail_once_given_up(self) -> NoReturn:
        """End a start that waits for a download or a service, if its front end has gone or it is stopped."""
        while True:
            await asyncio.sleep(_GIVE_UP_INTERVAL)
            if has_hung_up(self._front_end) or not self._stop_reason.empty():
                raise ContainmentError("The session was stopped before its command started.")

    def _track_activity(self, hatches: Hatches) -> ActivityTracker:
        request, record, emit = self._request, self._locked.record, self._locked.journal.emit

        def describe() -> dict[str, object]:
            return {"title": record.title, "agent": record.agent, "repository": record.repository}

        tracker = ActivityTracker(
            emit,
            Alerts(record.name, self._policy, emit, describe),
            hatches.gateway.calls,
            has_tui=request.has_tui,
            is_headless=self._survey.is_headless or not request.size,
            is_seen=request.starts_in_view,
        )
        hatches.registry.on_requests_change = tracker.set_requests
        return tracker

    def _journal_start(self, plan: Plan, sandbox: Sandbox) -> None:
        locked, survey = self._locked, self._survey
        locked.journal.emit(
            Event.START,
            agent=survey.agent,
            command=list(map(redact, plan.command)),
            backend=locked.record.backend,
            level=self._policy.level,
            resumed=self._request.mode is not StartMode.NEW,
            enforced=sandbox.strength.enforced,
            lacking=sandbox.strength.lacking,
            **({"team_policy": ceiling_view(self._policy.ceiling)} if self._policy.ceiling else {}),
        )
        locked.journal.emit(
            Event.PLAN,
            mounts=[
                {"source": str(m.source), "target": str(m.target), "access": m.access} for m in plan.mounts
            ],
            environment=sorted(plan.environment),
            limits=dataclasses.asdict(plan.limits),
            rules=[str(rule) for rule in (*self._policy.rules, *survey.provisions.rules)],
        )

    async def _report_start(self, sandbox: Sandbox, notices: list[str]) -> None:
        locked = self._locked
        news = [*notices, *sandbox.notices, *budget_warnings(self._policy, self._survey.provisions)]
        report = choose_notices(self._request, self._survey, locked.record.agent, news, locked.journal.emit)
        self._tracker.start()
        signs = [(sign.activity, sign.title, sign.screen) for sign in self._survey.signs]
        await send_streams(self._front_end, locked.folder.name, sandbox.process, report, signs)
        if self._request.mode is not StartMode.CHECK:
            threading.Thread(target=_checkpoint_on_changes, args=(locked,), daemon=True).start()
        threading.Timer(_PRELOAD_DELAY, importlib.import_module, ["containment.session.preload"]).start()

    async def _wait(self, sandbox: Sandbox, handler: ControlHandler) -> Ending:
        async def exited() -> str:
            await sandbox.process.wait()
            return "exited"

        async def abandoned() -> str:
            await forward_controls(self._front_end, sandbox.process, self._tracker)
            return "stopped"

        async def monitored() -> str:
            await handler.monitor.run()
            return "stopped"

        timeout = self._policy.limits.timeout
        timer = timeout and asyncio.get_running_loop().call_later(timeout, self._stop, "timeout")
        reason = await first_of(exited(), abandoned(), monitored(), self._stop_reason.get())
        self._tracker.stop()
        if reason == "timeout" and (why := self._policy.why_not_raised("timeout")):
            self._locked.journal.emit(Event.LIMIT, limit="timeout", text=f"The session's time is up. {why}")
        if timer:
            timer.cancel()
        status = 128 + signal.SIGKILL
        if not handler.is_frozen:
            if reason != "exited":  # it gets a moment to save its conversation, with every grant ended
                await self._hatches.registry.close()
                await sandbox.process.signal(signal.SIGHUP if self._request.size else signal.SIGTERM)
            with contextlib.suppress(TimeoutError):
                status = await asyncio.wait_for(sandbox.process.wait(), _EXIT_TIMEOUT)
        limit = await handler.monitor.limit_just_hit()
        if reason == "exited" and status == 128 + signal.SIGKILL and limit:
            reason = limit
        return Ending(TIMED_OUT if reason == "timeout" else status, reason)


def _checkpoint_on_changes(locked: LockedSession) -> None:
    reported = None
    while locked.is_running:
        try:
            if locked.workspace.wait_for_change() and locked.is_running:
                locked.take_checkpoint("auto")
        except (ContainmentError, OSError) as error:
            if locked.is_running and str(error) != reported:
                locked.journal.emit(
                    Event.NOTICE, text=f"A checkpoint failed, and will be tried again: {error}"
                )
            reported = str(error)
            time.sleep(2)
