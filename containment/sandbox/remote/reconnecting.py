"""Keeps a connection under the wire to a relay on another machine, and makes a new one after each cut."""

import asyncio
import contextlib
import itertools
import os
import socket
import time
from collections.abc import Awaitable, Callable, Sequence

from containment.errors import ContainmentError
from containment.inside.relay_messages import GoOn
from containment.inside.remote_passer import HELLO, WELCOME, WELCOME_MARK
from containment.inside.resumable_mux import SILENT_TICKS, TICK, ResumableMux
from containment.inside.wire import BadFrame
from containment.sandbox.async_channel import readable
from containment.sandbox.relay.connection import WIRE_BUFFER
from containment.sandbox.remote.containers import RemoteContainers, RemoteStream
from containment.sandbox.storage import RemoteEnded, Unreachable
from containment.text import plain
from containment.units import format_duration

# All in seconds.
_FIRST_PATIENCE, _MOST_PATIENCE = 10.0, 30.0  # with one attempt
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0  # between two
_STEADY = 5  # a connection that ends sooner, or that the relay never heard, counts as a failed attempt
_TIMEOUT_AT_START = 30
_REPORT_DELAY = 2  # in which it usually shows if the container has ended, which is no cut


def _time_with_sleep() -> float:
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Reconnector:
    """Runs until the wire is closed. If it gives up, it sets `failure` and closes the wire itself.

    `before_resuming` is awaited on each connection but the first, before anything passes over it.
    `on_change` is told what is wrong whenever that changes, and None once nothing is.
    """

    def __init__(
        self,
        mux: ResumableMux,
        containers: RemoteContainers,
        passer: Sequence[str],
        before_resuming: Callable[[], Awaitable[None]],
        on_change: Callable[[ContainmentError | None], None],
    ) -> None:
        self.timeout: float = _TIMEOUT_AT_START
        self.failure: ContainmentError | None = None
        self.is_cut = asyncio.Event()
        self._mux, self._containers, self._passer = mux, containers, passer
        self._before_resuming, self._on_change = before_resuming, on_change
        self._secret = os.urandom(32)
        self._attempts = itertools.count(1)
        self._stream: RemoteStream | None = None
        self._pause = 0.0
        self._failing_since: float | None = None
        self._unreported: ContainmentError | None = None
        mux.on_cut = self.is_cut.set
        self._task = asyncio.create_task(self._run())

    def close(self) -> None:
        """Call it once the wire is closed."""
        self._task.cancel()
        self._drop_stream()

    async def _run(self) -> None:
        try:
            while True:
                await self._connect()
                await self._beat_until_cut()
                self._drop_stream()
                self._unreported = Unreachable(f"The connection to {self._containers.where} was lost.")
                self._check_time(self._unreported)
                asyncio.get_running_loop().call_later(_REPORT_DELAY, self._report_loss)
        except ContainmentError as error:
            self.failure = error
        except BadFrame as error:
            self._mux.close(error)
        finally:
            self._unreported = None
            self._mux.close()
            self._drop_stream()

    async def _beat_until_cut(self) -> None:
        began = last = _time_with_sleep()
        acknowledged = self._mux.acknowledged
        while self._mux.is_attached:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.is_cut.wait(), TICK)
            last, before = _time_with_sleep(), last
            if last - before > SILENT_TICKS * TICK:  # this machine slept, and the relay has let go
                self._mux.cut()
            self._mux.tick()
        if last - began > _STEADY and self._mux.acknowledged > acknowledged:
            self._pause, self._failing_since = 0, None

    async def _connect(self) -> None:
        patience = _FIRST_PATIENCE
        while True:
            await asyncio.sleep(self._pause)
            self._pause = min(self._pause * 2 or _FIRST_PAUSE, _LONGEST_PAUSE)
            try:
                return await self._attempt(patience)
            except BadFrame:
                raise
            except (OSError, Unreachable) as error:
                if isinstance(error, TimeoutError):
                    patience = min(patience * 1.5, _MOST_PATIENCE)
                self._check_time(why := await self._diagnose(error))
                self._report_loss()
                self._on_change(why)

    async def _attempt(self, patience: float) -> None:
        attempt, answer = next(self._attempts), b""
        async with asyncio.timeout(patience):
            stream = self._stream = await self._start_passer()
            stream.socket.setblocking(False)
            stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, WIRE_BUFFER)
            stream.socket.sendall(HELLO.pack(self._secret, attempt, self._mux.received))
            while len(answer) < WELCOME.size:
                await readable(stream.socket.fileno())
                if not (piece := stream.socket.recv(1 << 16)):
                    raise ConnectionResetError
                answer += stream.unwrap(memoryview(piece))
        mark, count = WELCOME.unpack_from(answer)
        if mark != WELCOME_MARK:
            raise ConnectionResetError
        if self.is_cut.is_set():
            await self._before_resuming()
        self.is_cut.clear()
        self._mux.resume((stream.socket.fileno(),) * 2, count, stream.unwrap)
        try:
            self._mux.feed(answer[WELCOME.size :])
        except OSError as error:  # frames are lost, so no other attempt would help
            self._mux.close(error)
        self._mux.send(GoOn(attempt))
        self._report_loss()
        self._on_change(None)

    async def _start_passer(self) -> RemoteStream:
        starting = asyncio.ensure_future(asyncio.to_thread(self._containers.run, "sandbox", self._passer))

        def discard(_: object) -> None:
            if not starting.exception():
                starting.result().close()

        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            starting.add_done_callback(discard)
            raise

    async def _diagnose(self, error: OSError | Unreachable) -> ContainmentError:
        """Why an attempt failed. Raises if the container has ended."""
        stderr = await asyncio.to_thread(self._stream.stderr) if self._stream else ""
        said = plain(" ".join(stderr.split())[-300:])
        self._drop_stream()
        if isinstance(error, Unreachable):
            return error
        try:
            ended = await asyncio.to_thread(self._containers.why_ended, "sandbox")
        except ContainmentError as unreachable:
            return unreachable
        if ended:
            raise ended
        return Unreachable(
            f"The sandbox in {self._containers.where} does not answer{f': {said}' if said else '.'}",
            "`containment doctor` checks the connection.",
        )

    def _report_loss(self) -> None:
        why, self._unreported = self._unreported, None
        if why:
            self._on_change(why)

    def _check_time(self, why: ContainmentError) -> None:
        """Raises once the time is up. A sleep does not count: on waking, the network needs a moment."""
        if self._failing_since is None:
            self._failing_since = time.monotonic()
        elif time.monotonic() - self._failing_since > self.timeout:
            waited = f"containment gave up after {format_duration(self.timeout)}."
            raise RemoteEnded(why.cause, f"{why.fix}\n{waited}".lstrip())

    def _drop_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()
