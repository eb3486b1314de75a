"""One running sandbox on another machine."""

import asyncio
import contextlib
import errno
import os
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import cast

from containment.errors import ContainmentError
from containment.inside import landlock
from containment.inside.relay_messages import Listen
from containment.inside.resumable_mux import ResumableMux
from containment.policy.plan import DIRECT_PORTS, GRANTS, PROXY_PORT, REQUEST_PORT, Plan
from containment.sandbox.base import Process, Sandbox, Strength, TerminalSize, Undo, Usage
from containment.sandbox.filesystem import landlock_rights
from containment.sandbox.limits import rlimits
from containment.sandbox.relay.sandbox import KILLED_FOR_MEMORY, RelayedSandbox
from containment.sandbox.remote import wall
from containment.sandbox.remote.containers import RemoteContainers
from containment.sandbox.remote.layout import PLACES, RemoteLayout
from containment.sandbox.remote.reconnecting import Reconnector
from containment.sandbox.remote.upload import ImageFacts, Upload, paths_below
from containment.sandbox.storage import RemoteOutOfMemory, Unreachable

# All in seconds.
_CONFIGURE_TIMEOUT, _CLOSE_TIMEOUT = 120, 5
_ANSWER_TIMEOUT = 3  # for a call of the person's, since a cut may be silent
_BUSY_INTERVAL, _IDLE_INTERVAL = 1, 5  # between two measurements
_DNS_PORT = 53
_FIRST_PORTS = (PROXY_PORT, REQUEST_PORT, _DNS_PORT, *DIRECT_PORTS)
_NO_LOW_PORTS = "programs that ignore the proxy have no network: this runtime opens no port below 1024"


class RemoteSandbox(RelayedSandbox):
    """What is asked of it during a cut is either refused at once, or done before its commands go on."""

    _mux_class = ResumableMux

    def __init__(
        self,
        containers: RemoteContainers,
        layout: RemoteLayout,
        facts: ImageFacts,
        plan: Plan,
        size: TerminalSize | None,
    ) -> None:
        super().__init__(None, plan, size)
        self._containers, self._layout = containers, layout
        self._mux = cast(ResumableMux, self.connection.mux)
        passer = facts.inside_command("remote_passer")
        self._reconnector = Reconnector(self._mux, containers, passer, self._catch_up, self._on_change)
        self.connection.ended.add_done_callback(lambda _: self._reconnector.close())
        self._preparations: list[asyncio.Future[object]] | None = []  # until the start
        self._unawaited: set[asyncio.Future[object]] = set()
        self._grants_lock = asyncio.Lock()
        self._are_grants_stale = False
        self._measured, self._cpu_seconds, self._interval = 0.0, 0.0, _BUSY_INTERVAL

    @property
    def _is_cut(self) -> bool:
        return self._reconnector.is_cut.is_set()

    def _on_change(self, problem: ContainmentError | None) -> None:
        if self.connection_watcher and problem:
            self.connection_watcher.disconnected(problem)
        elif self.connection_watcher:
            self.connection_watcher.reconnected()

    async def _catch_up(self) -> None:
        if self.connection_watcher:
            await self.connection_watcher.before_reconnecting()
        await self._send_grants()

    async def _briefly(self, work: Awaitable[object], timeout: float = _ANSWER_TIMEOUT) -> None:
        """Start it, and wait only while the connection seems good. A later failure goes unreported."""
        self._unawaited.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._forget)
        cut = asyncio.ensure_future(self._reconnector.is_cut.wait())
        try:
            await asyncio.wait([task, cut], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            cut.cancel()
        if task.done():
            task.result()

    def _forget(self, task: asyncio.Future[object]) -> None:
        self._unawaited.discard(task)
        if not task.cancelled():
            task.exception()

    async def _prepare(self, work: Awaitable[object]) -> None:
        """Leave the answer for `start` to check, which saves a round trip each."""
        assert self._preparations is not None
        self._preparations.append(task := asyncio.ensure_future(work))
        task.add_done_callback(self._forget)
        await asyncio.sleep(0)  # it is sent in turn

    async def serve_dns(self, answer: Callable[[bytes], bytes | None]) -> None:
        await (self._briefly if self._preparations is None else self._prepare)(super().serve_dns(answer))

    async def _open_listener(self, request: Listen) -> None:
        is_needed = request.port in _FIRST_PORTS and request.address != "::1"
        ask = self._prepare if is_needed and self._preparations is not None else self._briefly
        await ask(self.connection.ask(request))

    async def start(self) -> None:
        preparations, self._preparations = self._preparations or [], None
        try:
            for preparation in preparations:
                try:
                    await preparation
                except PermissionError:  # gVisor ignores the sysctl that allows them
                    if _NO_LOW_PORTS not in self.strength.lacking:
                        self.strength += Strength((), (_NO_LOW_PORTS,))
                        self.notices += (f"Here, {_NO_LOW_PORTS}.",)
            await super().start()
        except OSError as error:
            raise self.failure_to_start(error) from None
        except ContainmentError as error:
            raise self._reconnector.failure or error from None
        self._reconnector.timeout = self._layout.reconnect_timeout

    async def exec(self, command: Sequence[str], size: TerminalSize | None) -> Process:
        if self._is_cut:
            raise Unreachable(
                f"There is no connection to {self._containers.where} at the moment.",
                f"Try again once it is back: containment status {self.plan.name}",
            )
        return await super().exec(command, size)

    async def dial(self, port: int) -> socket.socket:
        if self._is_cut:
            raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))
        return await super().dial(port)

    async def freeze(self) -> None:
        await self._briefly(super().freeze())

    async def thaw(self) -> None:
        await self._briefly(super().thaw())

    async def attach(self, descriptor: int, slot: str, name: str, writable: bool) -> Undo:
        raise ContainmentError(
            "A path cannot be granted to a sandbox on another machine.",
            "Stop the session, and resume it with --mount PATH for a read-only copy.",
        )

    async def refresh_grants(self) -> None:
        self._are_grants_stale = True
        if not self._is_cut and self._mux.is_open:
            await self._briefly(self._send_grants_or_cut(), _CLOSE_TIMEOUT)

    async def _send_grants_or_cut(self) -> None:
        try:
            await self._send_grants()
        except ContainmentError:
            self._mux.cut()  # the commands wait until it has worked

    async def _send_grants(self) -> None:
        async with self._grants_lock:
            while self._are_grants_stale:
                self._are_grants_stale = False
                try:
                    await asyncio.to_thread(self._upload_grants)
                except BaseException:
                    self._are_grants_stale = True
                    raise

    def _upload_grants(self) -> None:
        source = next(mount.source for mount in self.plan.mounts if mount.target == GRANTS)
        upload = Upload(self._containers, self._layout.image, exactly=PLACES["grants"])
        for below in paths_below(source, GRANTS):
            upload.add_copy(source / below, PLACES["grants"] / below)
        upload.finish()

    def usage(self) -> Usage | None:
        """Asks the relay less often than it is called, so that an idle session costs next to no traffic."""
        if isinstance(self._reconnector.failure, RemoteOutOfMemory):
            return KILLED_FOR_MEMORY
        elapsed, has_exited = time.monotonic() - self._measured, self.process.number not in self._running
        if self._is_cut or not (has_exited or elapsed >= self._interval):
            return None
        self._measured += elapsed
        if used := super().usage():
            is_busy = used.cpu_seconds - self._cpu_seconds > elapsed / 20
            self._cpu_seconds = used.cpu_seconds
            self._interval = _BUSY_INTERVAL if is_busy else _IDLE_INTERVAL
        return used

    async def explain_loss(self) -> ContainmentError | None:
        failure = self._reconnector.failure
        if not failure or isinstance(failure, RemoteOutOfMemory):
            return None
        if self._preparations is not None:
            return failure
        resume = (
            f"The work is kept, up to its last checkpoint. Go on with: containment resume {self.plan.name}"
        )
        return ContainmentError(failure.cause, f"{failure.fix}\n{resume}".lstrip())

    async def close(self) -> None:
        self._watch.cancel()
        self.connection_watcher = None
        if self._mux.is_attached:  # otherwise its commands are stopped, until the containers are removed
            with contextlib.suppress(OSError):
                await self._briefly(self.connection.act("end"), _CLOSE_TIMEOUT)
        await super().close()

    async def take_down(self) -> None:
        self._reconnector.close()

    def failure_to_start(self, error: OSError) -> ContainmentError:
        return self._reconnector.failure or ContainmentError(
            f"The sandbox in {self._containers.where} did not start: {error.strerror or 'no answer'}.",
            "`containment doctor` checks the other machine.",
        )


async def connect(
    containers: RemoteContainers,
    layout: RemoteLayout,
    facts: ImageFacts,
    plan: Plan,
    size: TerminalSize | None,
    *,
    has_network: bool,
) -> Sandbox:
    """Reach the relay and have it restrict itself. `has_network`: the container has more than a loopback."""
    rules = wall.remote_filter(plan, facts)
    sandbox = RemoteSandbox(containers, layout, facts, plan, size)
    rights = landlock_rights(plan) | {"/var/tmp": landlock.EVERYTHING}
    try:
        async with asyncio.timeout(_CONFIGURE_TIMEOUT):
            version = await sandbox.configure(rights, rlimits(plan.limits), rules)
        sandbox.strength = wall.filter_strength(rules) + (
            Strength((f"Landlock {version}",)) if version else Strength((), ("no Landlock there",))
        )
        if has_network:
            sandbox.strength += await wall.close_network(sandbox, facts, version)
    except BaseException as error:
        await sandbox.close()
        for stream in sandbox.process.streams:
            os.close(stream)
        if isinstance(error, OSError):
            raise sandbox.failure_to_start(error) from None
        raise
    return sandbox
