"""One running container, with the relay as its first process."""

import asyncio
import contextlib
import functools

from containment.errors import ContainmentError
from containment.policy.plan import GRANTS, Limits, Plan
from containment.sandbox import processes
from containment.sandbox.base import Arrival, Strength, TerminalSize, Unavailable, Undo, Usage
from containment.sandbox.containers import copies
from containment.sandbox.containers.config import TEMPORARY
from containment.sandbox.containers.container import Container
from containment.sandbox.gaps import Gap
from containment.sandbox.governor import Governor
from containment.sandbox.relay.sandbox import RelayedSandbox

UNLIMITED = {"memory": Gap.MEMORY, "pids": Gap.PIDS, "cpus": Gap.CPUS}


class ContainerSandbox(RelayedSandbox):
    def __init__(self, container: Container, plan: Plan, size: TerminalSize | None, token: str) -> None:
        super().__init__(container.stream, plan, size, container.splitter)
        self._container = container
        self._token = token
        self._governor: Governor | None = None
        self._was_killed_for_memory = False

    @functools.cached_property
    def _relay_pid(self) -> int | None:
        """Where it is a process of this kernel. The engine's own number may be another namespace's."""
        for name in filter(str.isdigit, processes.names_in("/proc")):
            is_relay = processes.read(f"/proc/{name}/cmdline").endswith(f"\0relay\0{self._token}\0")
            if is_relay and "\t1\nNSpgid" in processes.read(f"/proc/{name}/status"):
                return int(name)
        return None

    def govern(self, names: list[str]) -> Strength:
        """Take over the limits that the engine ignores, as far as its processes are the person's own."""
        if not names:
            return Strength(())
        if pid := self._relay_pid:
            limits = Limits(**{name: getattr(self.plan.limits, name) for name in names})
            in_memory = [f"/proc/{pid}/root{folder}" for folder in (*TEMPORARY, "/dev/shm")]
            with contextlib.suppress(OSError):
                self._governor = Governor(pid, limits, in_memory=in_memory)
                return self._governor.strength
        return Strength((), tuple(UNLIMITED[name] for name in names))

    def usage(self) -> Usage | None:
        told = super().usage()  # asking also keeps a frozen sandbox frozen
        if self._governor and self.connection.mux.is_open:
            return self._governor.patrol()
        if self._was_killed_for_memory:
            return Usage(0, 0, 0, {"memory": 1 << 30})  # more often than was known before
        return told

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
            self._was_killed_for_memory = await asyncio.to_thread(self._container.ran_out_of_memory)
        if self._was_killed_for_memory:
            return None
        return ContainmentError(
            "The container ended under the session: its engine stopped or restarted, or it was killed.",
            f"The work is kept. When the engine is up, go on with: containment resume {self.plan.name}",
        )

    async def take_down(self) -> None:
        await asyncio.to_thread(self._container.remove)
        if self._governor:
            self._governor.close()
