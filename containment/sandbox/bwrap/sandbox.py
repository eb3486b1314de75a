"""A running bubblewrap sandbox: its start, its listeners and its path grants."""

import asyncio
import contextlib
import fcntl
import functools
import os
import signal
import socket
import struct
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path

from containment.inside.linux import pidfd_send_signal
from containment.policy.plan import GRANTS, Access, Plan
from containment.sandbox import listeners, path_mounts, processes
from containment.sandbox.async_channel import readable
from containment.sandbox.base import Arrival, Unavailable, Undo
from containment.sandbox.bwrap.diagnosis import explain, strength
from containment.sandbox.bwrap.start import LimitedInit, StartedBubblewrap
from containment.sandbox.commands import InitClient
from containment.sandbox.filesystem import HOST_DEVICES, landlock_rights, overlay_layers
from containment.sandbox.layers import ShownLayers
from containment.sandbox.limits import rlimits
from containment.sandbox.local import LocalSandbox
from containment.sandbox.namespaces import Namespaces

_ERROR_TIMEOUT = 2
_SET_ADDRESS = 0x8916
_SPARE_ADDRESS = socket.inet_aton("127.64.0.0")  # the gateway never hands it out


class BubblewrapSandbox(LocalSandbox):
    _init: int  # its process id

    @classmethod
    async def create(cls, started: StartedBubblewrap, plan: Plan) -> "BubblewrapSandbox":
        with open(started.info, "rb", buffering=0):  # kept open, since bubblewrap writes more to it
            sandbox = cls(plan, started.outer, InitClient(started.to_init, plan))
            sandbox._cleanup.push_async_callback(sandbox._end_outer)
            limiting = asyncio.wrap_future(started.init)
            sandbox._cleanup.push_async_callback(_end_init, limiting)
            try:
                init = await asyncio.shield(limiting)
                if not init or not await sandbox._commands.is_up():
                    raise await sandbox._failure()
                sandbox._init, sandbox._enforcer = init.pid, init.enforcer
                sandbox._open_namespaces()
                overlays = started.has_overlays or sandbox._add_overlays()
                version = await sandbox._commands.configure(landlock_rights(plan), rlimits(plan.limits))
                if version is None:
                    raise await sandbox._failure()
            except BaseException:
                await sandbox._abort()
                raise
        sandbox.strength = strength(version, copy_on_write=overlays) + sandbox._enforcer.strength
        return sandbox

    def _open_namespaces(self) -> None:
        self._namespaces = Namespaces(self._init)
        self._cleanup.callback(self._namespaces.close)
        self._layers = ShownLayers(
            self._plan,
            lambda change: asyncio.to_thread(self._namespaces.change_layers, change),
            lambda _: os.kill(self._outer.pid, signal.SIGKILL),
        )
        self._cleanup.push_async_callback(self._layers.close)
        # These are the host's own nodes, and root owns them.
        self._namespaces.set_up(read_only=HOST_DEVICES if os.getuid() == 0 else ())

    def _add_overlays(self) -> bool:
        """Mount the overlays that bubblewrap before 0.11 cannot. False if a folder stays read-only."""
        mounts, is_whole = self._plan.mounts, True
        for mount in (each for each in mounts if each.access is Access.COPY_ON_WRITE):
            if not mount.scratch or any(mount.target in other.target.parents for other in mounts):
                is_whole = False  # it would cover the other mount
                continue
            try:
                self._namespaces.overlay(mount.source, *overlay_layers(mount.scratch), str(mount.target))
            except OSError:
                is_whole = False
        return is_whole

    async def listen(self, address: str, port: int, accept: Callable[[Arrival], None]) -> Undo:
        listener = self._namespaces.bind(socket.SOCK_STREAM, address, port)
        return self._serve(listener, listeners.accept_arrivals(listener, accept))

    async def serve_dns(self, answer: Callable[[bytes], bytes | None]) -> None:
        server = self._namespaces.bind(socket.SOCK_DGRAM, "127.0.0.1", 53)
        # Asked with AI_ADDRCONFIG, the C library looks up no IPv4 name while 127.0.0.1 is the only address.
        fcntl.ioctl(server, _SET_ADDRESS, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, _SPARE_ADDRESS))
        self._serve(server, listeners.answer_datagrams(server, answer))

    def _serve(self, server: socket.socket, serving: Coroutine[None, None, None]) -> Undo:
        task = asyncio.create_task(serving)
        self._cleanup.push_async_callback(listeners.cancel, task)
        task.add_done_callback(lambda _: server.close())
        return functools.partial(listeners.cancel, task)

    async def dial(self, port: int) -> socket.socket:
        return await listeners.dial_loopback(port, self._namespaces.new_socket)

    async def attach(self, descriptor: int, slot: str, name: str, writable: bool) -> Undo:
        target = str(GRANTS / slot / name)
        path_mounts.attach(self._namespaces, descriptor, target, writable)
        return functools.partial(asyncio.to_thread, path_mounts.detach, self._namespaces, self._init, target)

    async def show_layers(self, layers: Sequence[Path]) -> None:
        await self._layers.show(layers)

    def process_behind(self, arrival: Arrival) -> str | None:
        return processes.command_behind(self._init, arrival.peer_port)

    async def _end_outer(self) -> None:
        os.kill(self._outer.pid, signal.SIGKILL)
        await self._reap_outer()

    async def _failure(self) -> Unavailable:
        """What bubblewrap printed in place of starting init."""
        from containment.sandbox.pexpect_adapter import read_until  # late: see loading.py

        _, output = await asyncio.to_thread(read_until, self._outer.streams[-1], _ERROR_TIMEOUT)
        return explain(output)


async def _end_init(limiting: asyncio.Future[LimitedInit | None]) -> None:
    """Kill init and remove its cgroup. After a cancel, the thread that makes that may still be at work."""
    await asyncio.wait([limiting])
    if not limiting.exception() and (init := limiting.result()):
        with contextlib.closing(init.enforcer):
            await _kill(init.pidfd)


async def _kill(process: int) -> None:
    """Kill the process behind a pidfd. When a namespace's first process has gone, so have all the others."""
    with contextlib.suppress(ProcessLookupError):
        pidfd_send_signal(process, signal.SIGKILL)
    await readable(process)
    os.close(process)
