"""Serves one session's terminal: reads the PTY, answers its queries, records it, and feeds the viewers."""

import asyncio
import dataclasses
import os
import socket
import time
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.channel import Channel
from containment.inside.messages import Message
from containment.session import messages as controls
from containment.session.attachment import supervisor_died
from containment.session.terminal_host import messages
from containment.session.terminal_host.message_stream import MessageStream
from containment.session.terminal_host.signs import SignMatcher
from containment.session.terminal_host.submitter import Submitter
from containment.session.terminal_host.viewers import Viewer
from containment.session.terminal_host.watcher import ScreenWatcher
from containment.terminal.emulator import Emulator
from containment.terminal.outer import Traits
from containment.terminal.recording import Recorder
from containment.terminal.stream import PtyStream

_UNSEEN = Traits(foreground=(229, 229, 229), background=(0, 0, 0))  # until a person's terminal is known
_TRAITS_TIMEOUT = 3
_RECORDING_DELAY = 0.015
_QUIET_SECONDS = 5  # without output, before the scrollback is compressed
_LAST_WORD_TIMEOUT = 10


class TerminalHost:
    def __init__(
        self, order: messages.TakeOver, supervisor: Channel, pty: int, listener: socket.socket
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._awaits_view, self._listener = order.awaits_view, listener
        self._pty = PtyStream(pty, self._take_output, self._pass_output_on)
        self._emulator = Emulator(*order.size, reply=self._pty.send)
        self._recorder = Recorder(Path(os.fsdecode(order.recording)), *order.size)
        supervisor.add(order.unread)
        self._supervisor = MessageStream(supervisor, self._take_ending, self._lose_supervisor)
        self._viewers: list[Viewer] = []  # the leading one is the last that is shown
        self._traits: Traits | None = None
        self._output: list[bytes] = []
        self._cost = 0.0  # the seconds of CPU that the emulator has spent on `_output`
        self._recording_timer: asyncio.TimerHandle | None = None
        self._compression_timer: asyncio.TimerHandle | None = None
        self._reported = controls.ViewersReport(False, False)
        self._watcher = ScreenWatcher(self._emulator, pty, SignMatcher(order.signs), self._supervisor.send)
        self._submitter = Submitter(self._pty, self._emulator, self._watcher)
        self._tasks: set[asyncio.Task[None]] = set()
        self._unsent: dict[Viewer, asyncio.Task[None]] = {}  # each `send` that has yet to press Enter
        self._has_traits = asyncio.Event()
        self._ending: asyncio.Future[Message] = self._loop.create_future()

    async def run(self, first_viewer: Channel) -> None:
        """Serve until the command has ended and the viewers have been told."""
        self._listener.listen(socket.SOMAXCONN)  # again, so that callers see this process as their peer
        self._listener.setblocking(False)
        self._loop.add_reader(self._listener, self._accept)
        self._add_viewer(first_viewer)
        self._supervisor.start()
        self._loop.call_later(_TRAITS_TIMEOUT if self._awaits_view else 0, self._use_traits, None)
        await self._has_traits.wait()
        for viewer in self._viewers:  # the traits may have changed how text is laid out
            viewer.send_screen()
        self._pty.start()
        ending = await self._ending
        self._pty.finish()
        self._pass_output_on(0)
        self._recorder.close()  # first, since `peek` reads it once nothing listens
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for viewer in self._viewers:
            viewer.send_last(ending)
        await asyncio.gather(*(it.stream.bytes.drain(_LAST_WORD_TIMEOUT) for it in self._viewers))

    # The command

    def _take_ending(self, received: list[Message]) -> None:
        if not self._ending.done():
            self._ending.set_result(received[0])

    def _lose_supervisor(self) -> None:
        self._take_ending([controls.Failure.of(supervisor_died())])

    def _take_output(self, data: bytes) -> None:
        began = time.thread_time()
        self._emulator.feed(data)
        self._cost += time.thread_time() - began
        self._output.append(data)

    def _pass_output_on(self, _: int) -> None:
        self._watcher.has_hung_up = self._pty.ended
        if data := b"".join(self._output):
            cost, self._cost, self._output = self._cost, 0, []
            self._tell_viewers(messages.output_line(data) if self._viewers else b"", cost)
            self._watcher.note_output(data)
            self._recorder.output(data)
            self._record_soon()

    def _tell_viewers(self, line: bytes, cost: float = 0) -> None:
        for viewer in self._viewers:
            viewer.follow(line, cost)

    def _record_soon(self) -> None:
        if not self._recording_timer:
            self._recording_timer = self._loop.call_later(_RECORDING_DELAY, self._record)

    def _record(self) -> None:
        self._recording_timer = None
        self._recorder.flush()
        if self._compression_timer:
            self._compression_timer.cancel()
        self._compression_timer = self._loop.call_later(_QUIET_SECONDS, self._emulator.compress_scrollback)

    def _resize(self, size: tuple[int, int]) -> None:
        self._emulator.resize(*size)
        self._watcher.note_input()
        self._supervisor.send(controls.ResizeCommand(*size))
        self._tell_viewers(messages.FROM_HOST.encode(controls.ResizeCommand(*size)))
        self._recorder.resize(*size)
        self._record_soon()

    def _use_traits(self, traits: Traits | None) -> None:
        """Answer queries as this terminal would. None stands for no terminal, unless one is known."""
        before = self._traits
        if before and traits:  # how text is laid out must not change under the agent
            traits = dataclasses.replace(traits, modes=before.modes)
        self._traits = traits or before or _UNSEEN
        if self._traits != before:
            self._emulator.set_traits(self._traits)
            if before and before.background != self._traits.background:
                self._emulator.report_scheme()
        self._has_traits.set()

    # The viewers

    def _accept(self) -> None:
        try:
            stream, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        self._add_viewer(Channel(stream, messages.TO_HOST, limit=messages.MAX_LINE_BYTES))

    def _add_viewer(self, channel: Channel) -> None:
        def receive(received: list[Message]) -> None:
            for message in received:
                self._obey(viewer, message)

        def remove() -> None:
            if sending := self._unsent.pop(viewer, None):  # its caller has been interrupted
                sending.cancel()
            self._viewers.remove(viewer)
            self._follow_leader()

        viewer = Viewer(MessageStream(channel, receive, remove), self._emulator)
        self._viewers.insert(0, viewer)
        viewer.stream.start()

    def _obey(self, viewer: Viewer, message: Message) -> None:
        match message:
            case messages.SendInput(data=data, typed=typed):
                if typed and viewer is not self._viewers[-1]:
                    self._lead(viewer)
                if message.written < len(data):
                    self._pty.send(data[message.written :])
                    self._pty.when_drained(lambda: viewer.stream.send(messages.InputWritten()))
                self._watcher.note_input(data)
            case messages.OpenView():
                viewer.snapshots = message.snapshots
                viewer.send_screen([self._pty.descriptor])
                self._follow_leader()
            case messages.SetTraits():
                viewer.traits = message.to_traits()
                if not self._traits:
                    self._use_traits(viewer.traits)
                self._follow_leader()
            case messages.ShowView(size=size, focused=focused):
                is_new = size != viewer.size
                viewer.show(size, focused)
                self._lead(viewer) if size and is_new else self._follow_leader()
            case messages.PeekScreen():
                viewer.stream.send(controls.CallResult(self._emulator.text()))
            case messages.SubmitText():
                task = self._unsent[viewer] = asyncio.create_task(self._submit(viewer, message.text))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            case controls.SignalCommand() | controls.StopCommand():
                self._supervisor.send(message)

    def _lead(self, viewer: Viewer) -> None:
        self._viewers.remove(viewer)
        self._viewers.append(viewer)
        self._follow_leader()

    def _follow_leader(self) -> None:
        """Give the command the leading viewer's size and colours, and tell the supervisor who looks."""
        shown = [viewer for viewer in self._viewers if viewer.size]
        if shown and (leader := shown[-1]).size and not self._ending.done():
            if leader.traits:
                self._use_traits(leader.traits)
            if leader.size != self._emulator.size:
                self._resize(leader.size)
        is_attached = any(viewer.snapshots is not None for viewer in self._viewers)
        report = controls.ViewersReport(is_attached, any(viewer.is_focused for viewer in shown))
        if report != self._reported:
            self._reported = report
            self._supervisor.send(report)

    async def _submit(self, viewer: Viewer, text: bytes) -> None:
        def sent() -> None:
            self._unsent.pop(viewer, None)
            viewer.stream.send(controls.CallResult(None))

        try:
            await self._submitter.submit(text, sent)
        except ContainmentError as error:
            viewer.stream.send(controls.Failure.of(error))
