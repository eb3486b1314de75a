"""The supervisor's side of the control socket, which lies in a folder that no sandbox sees."""

import asyncio
import contextlib
import os
import select
import signal
import socket
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.channel import Channel
from containment.inside.messages import BadMessage, Message
from containment.sandbox import listeners
from containment.sandbox.async_channel import AsyncChannel, first_of
from containment.sandbox.base import Process, TerminalSize
from containment.session import messages
from containment.session.activity.tracker import ActivityTracker
from containment.session.control import listen_at
from containment.session.control_handler import ControlHandler
from containment.session.journal import Journal
from containment.session.shown_notices import StartReport
from containment.session.views import Activity


async def forward_controls(
    front_end: AsyncChannel, process: Process, tracker: ActivityTracker | None = None
) -> None:
    """Pass a front end's resizes and signals to its command, until it says stop or disconnects."""
    with contextlib.suppress(OSError):
        while True:
            match await front_end.receive():
                case messages.ResizeCommand(columns=columns, rows=rows):
                    await process.resize(TerminalSize(columns, rows))
                case messages.SignalCommand(number=number):
                    await process.signal(number)
                case messages.ViewersReport(attached=attached, in_view=in_view):
                    if tracker:
                        tracker.set_viewers(attached, in_view)
                case messages.ScreenReport() as report:
                    if tracker:
                        tracker.set_screen(report)
                case _:
                    return


async def _receive_call(caller: AsyncChannel) -> Message | None:
    try:
        call: Message | None = await caller.receive()
    except BadMessage as error:
        raise ContainmentError(
            f"This session's supervisor does not understand that call: {error}.",
            "If another version of containment started it, stop it and resume it.",
        ) from None
    return call


def has_hung_up(caller: AsyncChannel) -> bool:
    poll = select.poll()
    poll.register(caller.channel.stream, select.POLLHUP)
    return bool(poll.poll(0))


class ControlServer:
    """Accepts connections, and answers the one call of each."""

    def __init__(self, path: Path, handler: ControlHandler, journal: Journal) -> None:
        self._path = path
        self._handler = handler
        self._journal = journal
        self._tasks: set[asyncio.Task[None]] = set()
        self._accepting: asyncio.Task[None] | None = None
        self._watchers: set[socket.socket] = set()
        self._closing = asyncio.Event()

    @property
    def has_watchers(self) -> bool:
        return bool(self._watchers)

    def open(self) -> None:
        listener = listen_at(self._path)
        self._accepting = asyncio.create_task(listeners.accept_streams(listener, self._accept))
        self._journal.on_growth = self._wake_watchers

    async def aclose(self) -> None:
        self._path.unlink(missing_ok=True)
        if self._accepting:
            await listeners.cancel(self._accepting)
        self._closing.set()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)

    def _wake_watchers(self) -> None:
        """Tell each watcher that the journal has grown, from any thread. A full socket has been told."""
        for watcher in tuple(self._watchers):
            with contextlib.suppress(OSError):
                watcher.send(b"\n")

    def _accept(self, stream: socket.socket) -> None:
        caller = AsyncChannel(Channel(stream, messages.to_supervisor(), descriptors=False))
        task = asyncio.create_task(self._serve(caller))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, caller: AsyncChannel) -> None:
        with contextlib.closing(caller), contextlib.suppress(ConnectionError):
            try:
                # A caller that gave up on a suspended supervisor was told that nothing had been done.
                if (call := await _receive_call(caller)) and not has_hung_up(caller):
                    await self._answer(caller, call)
            except (ContainmentError, OSError) as error:
                await caller.send(messages.Failure.of(error))

    async def _answer(self, caller: AsyncChannel, call: Message) -> None:
        if isinstance(call, messages.WatchJournal):
            await self._watch(caller)
        elif isinstance(call, messages.ExecCommand):
            await self._exec(caller, call)
        elif isinstance(call, messages.WaitForActivity):
            await self._wait(caller)
        else:
            result = await self._handler.answer(call)
            if isinstance(call, messages.StopSession):
                await self._closing.wait()
            await caller.send(messages.CallResult(result))

    async def _watch(self, caller: AsyncChannel) -> None:
        self._watchers.add(caller.channel.stream)
        try:
            self._wake_watchers()
            await first_of(caller.receive(), self._closing.wait())
        finally:
            self._watchers.discard(caller.channel.stream)

    async def _wait(self, caller: AsyncChannel) -> None:
        activity = self._handler.tracker.wait_until_not_working()
        outcome: object = await first_of(activity, caller.receive(), self._closing.wait())
        await caller.send(messages.CallResult(outcome if isinstance(outcome, Activity) else None))

    async def _exec(self, caller: AsyncChannel, call: messages.ExecCommand) -> None:
        process = await self._handler.exec(call.command, call.size and TerminalSize(*call.size))
        await send_streams(caller, self._path.parent.name, process, StartReport())
        if await first_of(process.wait(), forward_controls(caller, process)) is None:
            await process.signal(signal.SIGHUP)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 2)
            await process.signal(signal.SIGKILL)
        await caller.send(messages.CommandEnded(await process.wait(), "exited"))


async def send_streams(
    front_end: AsyncChannel, name: str, process: Process, report: StartReport, signs: messages.Signs = ()
) -> None:
    """Give a command's streams to its front end, and close them here."""
    with contextlib.suppress(OSError):  # it has gone, which `forward_controls` finds out
        started = messages.CommandStarted(name, len(process.streams), report, signs)
        await front_end.send(started, process.streams)
    for stream in process.streams:
        os.close(stream)
