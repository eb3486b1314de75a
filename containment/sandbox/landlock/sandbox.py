"""One running Landlock sandbox: the supervisor's side of `inside.syscall_proxy`."""

import asyncio
import contextlib
import dataclasses
import errno
import os
import select
import socket
import sys
import weakref
from collections.abc import Callable
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside import procfs
from containment.inside.channel import Channel
from containment.inside.linux import pidfd_open
from containment.inside.messages import Message
from containment.inside.syscall_proxy import protocol
from containment.inside.syscall_proxy.loopback import choose_addresses, reserve
from containment.policy.plan import Access, Limits, Plan
from containment.sandbox import listeners, processes
from containment.sandbox.async_channel import AsyncChannel
from containment.sandbox.base import Arrival, Strength, TerminalSize, Unavailable, Undo
from containment.sandbox.commands import InitClient
from containment.sandbox.gaps import Gap
from containment.sandbox.landlock import rules
from containment.sandbox.limits import LimitEnforcer, rlimits
from containment.sandbox.local import LocalSandbox
from containment.sandbox.spawning import Spawned, spawn

_LACKING = (
    Gap.FILE_NAMES,
    Gap.PROCESS_LIST,
    "the worktree and HOME have other paths, and /tmp and /dev/shm are closed",
    "programs on the host can reach servers inside",
    "programs that ignore the proxy variables have no network",
    "no path grants",
)
_SPARE_PROCESSES = 512
_LISTENING = "0A"


def strength(version: int) -> Strength:
    return Strength((f"Landlock {version}", "seccomp", "supervised sockets"), _LACKING)


def not_started(cause: str) -> Unavailable:
    return Unavailable(
        f"The Landlock sandbox did not start: {cause}.",
        "It needs seccomp with no other supervisor above it, and kernel.yama.ptrace_scope at 0 or 1.",
    )


def first_process(answer: Message | None) -> int:
    """The pid in the syscall proxy's first message. Raises if the sandbox did not start."""
    if isinstance(answer, protocol.ProxyStarted):
        return answer.child
    raise not_started(answer.cause if isinstance(answer, protocol.ProxyFailed) else "its syscall proxy died")


class LandlockSandbox(LocalSandbox):
    def __init__(
        self, plan: Plan, addresses: list[str], outer: Spawned, proxy: AsyncChannel, commands: InitClient
    ) -> None:
        super().__init__(plan, outer, commands)
        self._addresses = addresses
        self._proxy = proxy
        self._doors: dict[tuple[str, int], Callable[[Arrival], None]] = {}
        self._callers: weakref.WeakKeyDictionary[Arrival, int] = weakref.WeakKeyDictionary()
        self._has_started = False

    @classmethod
    async def create(
        cls, plan: Plan, version: int, size: TerminalSize | None, scratch: Path
    ) -> "LandlockSandbox":
        addresses = choose_addresses()
        plan = rules.in_place(plan, scratch, addresses)
        settings = rules.proxy_settings(plan, version, addresses)
        (to_proxy, proxy_end), (to_init, init_end) = socket.socketpair(), socket.socketpair()
        with proxy_end, init_end:
            ends = proxy_end.fileno(), init_end.fileno()
            outer = spawn(rules.syscall_proxy_command(*ends), ends, size)
        proxy = AsyncChannel(Channel(to_proxy, protocol.FROM_PROXY))
        sandbox = cls(plan, addresses, outer, proxy, InitClient(to_init, plan))
        try:
            await sandbox._configure(settings)
        except BaseException:
            await sandbox._abort()
            raise
        # The rlimit counts the person's other processes too, so it is only a backstop.
        limits = tuple(way.replace("rlimit", "watchdog") for way in sandbox._enforcer.strength.enforced)
        has_shared = any(mount.access is Access.COPY_ON_WRITE for mount in plan.mounts)
        lacking = ("dependency folders are read-only",) if has_shared else ()
        sandbox.strength = strength(version) + Strength(limits, lacking)
        return sandbox

    async def _configure(self, settings: protocol.ProxySettings) -> None:
        enforcing = self._cleanup.enter_context(contextlib.ExitStack())
        self._cleanup.push_async_callback(self._reap_outer)
        self._cleanup.callback(self._proxy.close)  # it then ends every process inside, and exits last
        await self._proxy.send(settings)
        init = first_process(await self._proxy.receive())
        self._enforcer = LimitEnforcer(init, self._plan.limits)
        enforcing.callback(self._enforcer.close)
        self._cleanup.push_async_callback(listeners.cancel, asyncio.create_task(self._watch_proxy(init)))
        if await self._commands.configure({}, rlimits(_counting_host_processes(self._plan.limits))) is None:
            raise not_started("its first process died")

    async def _watch_proxy(self, init: int) -> None:
        with open(pidfd_open(init), "rb", buffering=0) as ended:
            await self._deliver_all()
            if not select.select([ended], [], [], 0)[0]:  # the syscall proxy died and left them running
                processes.stop_all(init)
                processes.kill_and_wait(reversed(processes.process_tree(init)))

    async def _deliver_all(self) -> None:
        with contextlib.suppress(OSError):
            while isinstance(message := await self._proxy.receive(), protocol.DoorConnection):
                for descriptor in self._proxy.channel.take_descriptors(1):
                    self._deliver(message, socket.socket(fileno=descriptor))

    def _deliver(self, message: protocol.DoorConnection, stream: socket.socket) -> None:
        address, port = message.address, message.port
        if not (accept := self._doors.get((address, port)) or self._doors.get(("0.0.0.0", port))):
            stream.close()
            return
        stream.setblocking(False)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        arrival = Arrival(stream, address, port, message.peer_port)
        self._callers[arrival] = message.process
        accept(arrival)

    async def start(self) -> None:
        self._has_started = True
        await super().start()

    async def listen(self, address: str, port: int, accept: Callable[[Arrival], None]) -> Undo:
        async def undo() -> None:
            self._doors.pop((address, port), None)
            with contextlib.suppress(OSError):
                await self._proxy.send(protocol.SetDoors(list(self._doors)))

        if self._has_started and _is_served(self._addresses, port):
            raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
        self._doors[address, port] = accept
        await self._proxy.send(protocol.SetDoors(list(self._doors)))
        return undo

    async def serve_dns(self, answer: Callable[[bytes], bytes | None]) -> None:
        """Does nothing: there is no UDP inside, so no query ever comes."""

    async def dial(self, port: int) -> socket.socket:
        with reserve(port):
            try:
                return await listeners.dial(socket.socket(), (self._addresses[0], port))
            except ConnectionRefusedError:
                return await listeners.dial(socket.socket(), (self._addresses[1], port))

    async def attach(self, descriptor: int, slot: str, name: str, writable: bool) -> Undo:
        raise ContainmentError(
            "The landlock backend cannot grant a file or folder, since it could not take it back.",
            "Start or resume the session with --mount PATH.",
        )

    def process_behind(self, arrival: Arrival) -> str | None:
        process = self._callers.get(arrival, 0)
        words = procfs.read(f"/proc/{process}/cmdline").split("\0")
        if words[:5] == [*rules.syscall_proxy_command()[:4], "request"]:  # name its caller instead
            words = procfs.read(f"/proc/{procfs.parent_of(process)}/cmdline").split("\0")
        return " ".join(words)[:300].strip() or None


def _is_served(addresses: list[str], port: int) -> bool:
    """Whether a server listens there. It reads /proc: dialling would use up a one-connection server."""
    numbers = (int.from_bytes(socket.inet_aton(address), sys.byteorder) for address in addresses)
    places = tuple(f"{number:08X}:{port:04X}" for number in numbers)
    rows = "".join(procfs.read(f"/proc/net/{table}") for table in ("tcp", "tcp6")).splitlines()
    return any(row[1].endswith(places) and row[3] == _LISTENING for row in map(str.split, rows))


def _counting_host_processes(limits: Limits) -> Limits:
    """Raise the process limit: with no user namespace, the rlimit counts all of the person's processes."""
    if not limits.pids:
        return limits
    on_host = int(procfs.read("/proc/loadavg").partition("/")[2].split()[0])
    return dataclasses.replace(limits, pids=limits.pids + on_host + _SPARE_PROCESSES)
