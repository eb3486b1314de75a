"""One run of a session, from its sandbox's first process to the last checkpoint."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import threading
import time
from typing import Any

from containment.errors import TIMED_OUT, ContainmentError, trace
from containment.events import Event
from containment.files import remove_tree
from containment.gateway.authority import Authority
from containment.host.agents.redaction import redact
from containment.inside.channel import Channel
from containment.policy.plan import HOME, Plan
from containment.sandbox.base import Sandbox
from containment.sandbox.link import Link, first_of
from containment.session.attachment import Ending
from containment.session.hatches.hatches import Hatches
from containment.session.keeper import Keeper
from containment.session.order import Opening, Order
from containment.session.preparing import Ready
from containment.session.record import Folder, State
from containment.session.server import Server, obey
from containment.session.service import Service
from containment.session.start_notices import tell_start

_TIME_TO_LEAVE = 2  # between the hang-up and the kill


class Supervisor:
    def __init__(self, order: Order, ready: Ready, front: Channel) -> None:
        self._order = order
        self._policy = order.policy
        self._front = Link(front)
        self._keeper, self._backend, self._found, self._notices = ready
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, context: _log_fault(self._keeper.folder, context))
        self._stopping: asyncio.Future[str] = loop.create_future()
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.add_signal_handler(number, self._stop)

    def _stop(self, reason: str = "stopped") -> None:
        if not self._stopping.done():
            self._stopping.set_result(reason)

    async def run(self, plan: Plan, sandbox: Sandbox, authority: Authority) -> Ending:
        keeper, backend, found = self._keeper, self._backend, self._found
        order, policy, folder, emit = self._order, self._policy, keeper.folder, keeper.journal.emit
        # Numbers go on from the journal's, so that an id from an earlier run never means something new.
        first_number = keeper.journal.sequence + 1
        hatches = Hatches(
            folder, policy, found.provisions, authority, emit, ask=order.ask, first_number=first_number
        )
        hatches.registry.on_fault = self._stop
        home, left_out = HOME if backend.has_mounts else folder.home, found.provisions.left_out
        service = Service(keeper, hatches, sandbox, policy, self._stop, home, left_out, order.checkout)
        async with Server(folder.control, service, keeper.journal) as server:
            try:
                async with contextlib.AsyncExitStack() as running:
                    running.push_async_callback(sandbox.close)
                    authority.write_trust(folder.trust)
                    self._journal_start(plan, sandbox)
                    await running.enter_async_context(hatches.serving(sandbox, order.checkout))
                    keeper.is_running, keeper.record.settled, keeper.record.state = True, False, State.KEPT
                    keeper.save()
                    server.open()
                    await self._front.send({"progress": ""})  # fails if the person has given up meanwhile
                    await sandbox.start()
                    keeper.has_started = True
                    await self._hand_over(sandbox)
                    ending = await self._wait(sandbox, service)
                keeper.record.exit_status = ending.status
                emit(Event.EXIT, status=ending.status, reason=ending.reason)
            finally:
                keeper.is_running = False
                if keeper.has_started or order.opening is not Opening.NEW:
                    await asyncio.to_thread(keeper.settle)
                remove_tree(folder.scratch)
        return ending

    def _journal_start(self, plan: Plan, sandbox: Sandbox) -> None:
        keeper, found = self._keeper, self._found
        keeper.journal.emit(
            Event.START,
            agent=found.agent,
            command=list(map(redact, plan.command)),
            backend=keeper.record.backend,
            level=self._policy.level,
            resumed=self._order.opening is not Opening.NEW,
            enforced=sandbox.strength.enforced,
            lacking=sandbox.strength.lacking,
        )
        keeper.journal.emit(
            Event.PLAN,
            mounts=[
                {"source": str(m.source), "target": str(m.target), "access": m.access} for m in plan.mounts
            ],
            environment=sorted(plan.environment),
            limits=dataclasses.asdict(plan.limits),
            rules=[str(rule) for rule in (*self._policy.rules, *found.provisions.rules)],
        )

    async def _hand_over(self, sandbox: Sandbox) -> None:
        keeper = self._keeper
        news = [*self._notices, *sandbox.notices]
        telling = tell_start(self._order, self._found, keeper.record.agent, news, keeper.journal.emit)
        streams = sandbox.process.streams
        with contextlib.suppress(OSError):
            await self._front.send(
                {"name": keeper.folder.name, **telling._asdict(), "streams": len(streams)}, streams
            )
        for stream in streams:
            os.close(stream)
        threading.Thread(target=_save_as_it_changes, args=(keeper,), daemon=True).start()

    async def _wait(self, sandbox: Sandbox, service: Service) -> Ending:
        async def exited() -> str:
            await sandbox.process.wait()
            return "exited"

        async def abandoned() -> str:
            await obey(self._front, sandbox.process)
            return "stopped"

        async def metered() -> str:
            await service.meter.run()
            return "stopped"

        timeout = self._policy.limits.timeout
        timer = timeout and asyncio.get_running_loop().call_later(timeout, self._stop, "timeout")
        reason = await first_of(exited(), abandoned(), metered(), asyncio.shield(self._stopping))
        if timer:
            timer.cancel()
        status = 128 + signal.SIGKILL
        if not service.is_frozen:
            if reason != "exited":  # a moment to save its conversation, with every door shut
                await service.shut_doors()
                await sandbox.process.signal(signal.SIGHUP if self._order.size else signal.SIGTERM)
            with contextlib.suppress(TimeoutError):
                status = await asyncio.wait_for(sandbox.process.wait(), _TIME_TO_LEAVE)
        limit = await service.meter.limit_just_hit()
        if reason == "exited" and status == 128 + signal.SIGKILL and limit:
            reason = limit
        return Ending(TIMED_OUT if reason == "timeout" else status, reason)


def _save_as_it_changes(keeper: Keeper) -> None:
    reported = None
    while keeper.is_running:
        try:
            if keeper.workspace.wait_for_change() and keeper.is_running:
                keeper.take_checkpoint("auto")
        except (ContainmentError, OSError) as error:
            if keeper.is_running and str(error) != reported:
                keeper.journal.emit(
                    Event.NOTICE, text=f"A checkpoint failed, and will be tried again: {error}"
                )
            reported = str(error)
            time.sleep(2)


def _log_fault(folder: Folder, context: dict[str, Any]) -> None:
    error = context.get("exception")
    with contextlib.suppress(OSError), folder.faults.open("a") as log:
        if log.tell() < 1 << 20:
            print(trace(error) if error else context["message"], file=log)
