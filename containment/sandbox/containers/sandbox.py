"""One running container, with the relay as its first process."""

import asyncio
import contextlib
import functools
import os
import signal
import socket

from containment.errors import ContainmentError
from containment.inside import procfs
from containment.inside.relay_messages import RelayAction
from containment.policy.plan import GRANTS, Limits, Plan
from containment.sandbox import processes
from containment.sandbox.base import Arrival, Strength, TerminalSize, Unavailable, Undo, Usage
from containment.sandbox.containers import copies
from containment.sandbox.containers.container import Container
from containment.sandbox.containers.mounting import GvisorMounter, HelperMounter
from containment.sandbox.containers.roots import TEMPORARY
from containment.sandbox.containers.terminal import AttachedTerminal
from containment.sandbox.copied_layers import CopiedLayers
from containment.sandbox.gaps import UNLIMITED
from containment.sandbox.layers import ShownLayers
from containment.sandbox.limits import LimitEnforcer
from containment.sandbox.relay.process import RelayedProcess
from containment.sandbox.relay.sandbox import KILLED_FOR_MEMORY, RelayedSandbox

_WIRE_BUFFER = 512 << 10  # keeps the engine fed while the supervisor waits for a core


class ContainerSandbox(RelayedSandbox):
    def __init__(self, container: Container, plan: Plan, size: TerminalSize | None, token: str) -> None:
        terminal = self._terminal = AttachedTerminal(container.terminal) if container.terminal else None
        attached = os.dup(terminal.stream.fileno()) if terminal else None
        super().__init__(container.stream, plan, size, container.splitter, attached)
        with contextlib.suppress(OSError):
            container.stream.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _WIRE_BUFFER)
        self.container = container
        self._token = token
        self._mounter: HelperMounter | GvisorMounter | None = None
        self._enforcer: LimitEnforcer | None = None
        self._enforces_memory = self._was_killed_for_memory = False
        if terminal:
            self.connection.mux.ends_in_zero = True  # see `Container._start_passer`
            # Docker can leave the passer's stream open when its container has gone.
            self._ending = asyncio.create_task(terminal.ended())
            self._ending.add_done_callback(lambda _: self.connection.mux.close())

    def mount_layers_by(self, mounter: HelperMounter | GvisorMounter) -> None:
        kind = CopiedLayers if isinstance(mounter, GvisorMounter) else ShownLayers
        self._layers = kind(self.plan, lambda it: asyncio.to_thread(mounter.apply, it), self._end_with)
        self._mounter = mounter

    async def close(self) -> None:
        await super().close()
        if isinstance(self._mounter, GvisorMounter):
            self._mounter.close()

    def finish(self, process: RelayedProcess, status: int) -> None:
        if process is self.process and (terminal := self._terminal):
            # What is left in the background might write without end.
            self.connection.mux.send(RelayAction(0, "freeze"))
            self._draining = asyncio.create_task(terminal.drained())
            self._draining.add_done_callback(lambda _: process.end(status))
        else:
            process.end(status)

    @functools.cached_property
    def _relay_pid(self) -> int | None:
        return self._find_relay()

    def _find_relay(self) -> int | None:
        """The relay's host pid, if it runs on this kernel. The engine's may be another namespace's."""
        for pid in procfs.pids():
            is_relay = procfs.read(f"/proc/{pid}/cmdline").endswith(f"\0relay\0{self._token}\0")
            if is_relay and "\t1\nNSpgid" in procfs.read(f"/proc/{pid}/status"):
                return pid
        return None

    def enforce_limits(self, names: list[str]) -> Strength:
        """Take over the limits that the engine ignores, as far as its processes are the person's own."""
        if not names:
            return Strength(())
        if pid := self._relay_pid:
            limits = Limits(**{name: getattr(self.plan.limits, name) for name in names})
            in_memory = [f"/proc/{pid}/root{folder}" for folder in (*TEMPORARY, "/dev/shm")]
            with contextlib.suppress(OSError):
                self._enforcer = LimitEnforcer(pid, limits, in_memory=in_memory)
                self._enforces_memory = "memory" in names
                return self._enforcer.strength
        return Strength((), tuple(UNLIMITED[name] for name in names))

    def usage(self) -> Usage | None:
        if self._was_killed_for_memory:
            return KILLED_FOR_MEMORY
        if self._enforcer and self.connection.mux.is_open:
            seen = self._enforcer.poll()  # first: it must not wait for the relay
            if self._enforces_memory:
                return seen
        told = None if self._is_frozen else super().usage()
        if kills := self.container.memory_kills:
            told = told or Usage(0, 0, 0, {})
            return told._replace(hits={**told.hits, "memory": kills})
        return told

    async def freeze(self) -> None:
        """Freeze from outside where that is possible, since the agent can hinder the relay."""
        if self._layers:
            await self._layers.hold()
        if self._enforces_memory and self._enforcer:  # an engine without cgroups cannot pause
            await asyncio.to_thread(self._enforcer.freeze)
        else:
            try:
                await asyncio.to_thread(self.container.pause)
            except Unavailable:
                await super().freeze()
                return
        self._is_frozen = True

    async def thaw(self) -> None:
        async with self._releasing_layers():
            if not self._is_frozen:
                await super().thaw()
            elif self._enforcer and self._enforcer.is_frozen:
                self._enforcer.thaw()
            else:
                await asyncio.to_thread(self.container.unpause)
        self._is_frozen = False

    def process_behind(self, arrival: Arrival) -> str | None:
        return processes.command_behind(self._relay_pid, arrival.peer_port) if self._relay_pid else None

    async def attach(self, descriptor: int, slot: str, name: str, writable: bool) -> Undo:
        if writable:
            raise ContainmentError(
                "Nothing can be mounted into a running container, so a path cannot be granted for writing.",
                "Without :rw it is granted as a read-only copy. To write there, stop the session and "
                "resume it with --mount PATH:rw.",
            )
        folder = next(mount.source for mount in self.plan.mounts if mount.target == GRANTS) / slot
        try:
            await asyncio.to_thread(copies.copy_in, descriptor, folder / name)
        except ContainmentError:
            await asyncio.to_thread(copies.wipe, folder)
            raise
        return functools.partial(asyncio.to_thread, copies.wipe, folder)

    async def explain_loss(self) -> ContainmentError | None:
        with contextlib.suppress(Unavailable):
            self._was_killed_for_memory = await asyncio.to_thread(self.container.ran_out_of_memory)
        if self._was_killed_for_memory:
            return None
        return ContainmentError(
            "The container ended under the session: its engine stopped or restarted, or it was killed.",
            f"The work is kept. When the engine is up, go on with: containment resume {self.plan.name}",
        )

    async def take_down(self) -> None:
        with self._terminal.closing() if self._terminal else contextlib.nullcontext():
            is_gone = await asyncio.to_thread(self.container.remove)
        if not is_gone and (pid := self._find_relay()):
            processes.signal_all([pid], signal.SIGKILL)  # a container outlives a daemon that has crashed
        if self._enforcer:
            self._enforcer.close()
