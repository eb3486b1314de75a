"""One running microVM, in its jail."""

import asyncio
import collections
import contextlib
import dataclasses
import os
import socket
from collections.abc import Sequence

from containment.inside.init_messages import InitRequest
from containment.inside.layer_change import LayerChange
from containment.inside.mux import OUTWARD
from containment.inside.relay_messages import ChangeLayers, RelayAction, ReleaseFolder, SetUpGuest
from containment.policy.backends import BACKENDS
from containment.policy.plan import GRANTS, Plan
from containment.policy.policy import Policy
from containment.sandbox import seccomp
from containment.sandbox.async_channel import first_of
from containment.sandbox.base import Sandbox, Strength, TerminalSize, Unavailable, Undo, Usage
from containment.sandbox.copied_layers import CopiedLayers
from containment.sandbox.limits import rlimits
from containment.sandbox.pexpect_adapter import read_until
from containment.sandbox.relay.sandbox import RelayedSandbox
from containment.sandbox.vm.kernel import Kernel
from containment.sandbox.vm.machine import WIRE_PORT, Machine
from containment.text import plain
from containment.units import format_size

_REQUEST_TIMEOUT = 3  # seconds; after that the host goes on without the guest
_LAYERS_TIMEOUT = 120
_LOG_TIMEOUT = 0.2
_EMULATED = "With no working KVM, the microVM runs in software emulation: slowly, with one core and {}."


def strength(machine: Machine, jail: Strength) -> Strength:
    how = "KVM" if machine.has_kvm else "software emulation"
    kernel = f"own kernel {machine.image.kernel.release} in {how}"
    return Strength((kernel, f"QEMU confined ({', '.join(jail.enforced)})"), jail.lacking)


class GuestSandbox(RelayedSandbox):
    shares_sockets = BACKENDS["vm"].shared_sockets
    _layers: CopiedLayers

    def __init__(
        self, wire: socket.socket, jail: Sandbox, plan: Plan, size: TerminalSize | None, kernel: Kernel
    ) -> None:
        super().__init__(wire, plan, size)
        self.connection.mux.sending = OUTWARD  # the smaller window, since keys queue behind downloads here
        self._jail = jail
        self._reported = Usage(0, 0, 0, {})
        self._layers = CopiedLayers(plan, self._change_layers, self._end_with)
        self._kernel, self._has_overlays = kernel, False

    @classmethod
    async def boot(
        cls,
        machine: Machine,
        jail: Sandbox,
        plan: Plan,
        size: TerminalSize | None,
        policy: Policy,
        seconds: float,
    ) -> "GuestSandbox":
        """Start QEMU in `jail`, which is the new sandbox's to close, and wait for the guest."""
        async with contextlib.AsyncExitStack() as on_failure, contextlib.AsyncExitStack() as always:
            for stream in jail.process.streams:
                always.callback(os.close, stream)
            on_failure.push_async_callback(jail.close)
            try:
                async with asyncio.timeout(seconds):
                    sandbox = cls(await _start(jail), jail, plan, size, machine.image.kernel)
                    on_failure.callback(sandbox._abandon)
                    await sandbox._set_up_guest(machine, policy)
            except OSError as error:
                what = f"did not boot in {seconds:g} s" if isinstance(error, TimeoutError) else "did not boot"
                raise Unavailable(
                    f"The microVM {what}: {_log_tail(jail.process.streams[1:]) or error or 'it is silent'}",
                    "Name another kernel with the `kernel` setting, or use --backend gvisor.",
                ) from None
            on_failure.pop_all()
        sandbox.strength = strength(machine, jail.strength)
        if not machine.has_kvm:
            sandbox.notices = (_EMULATED.format(format_size(machine.memory(plan.limits))),)
        return sandbox

    async def _set_up_guest(self, machine: Machine, policy: Policy) -> None:
        refused = seccomp.deny_rules(allow_ptrace=self.plan.allow_ptrace)
        limits = dataclasses.replace(self.plan.limits, pids=None)  # the guest's cgroup has that one
        await self.configure({}, {})
        layout = machine.layout(self.plan, policy)
        await self.connection.ask(SetUpGuest(next(self.connection.numbers), layout))
        await self.configure({}, rlimits(limits), seccomp.compiled(refused))

    def _abandon(self) -> None:
        self._watch.cancel()
        self.connection.mux.close()
        for stream in self.process.streams:
            os.close(stream)

    async def attach(self, descriptor: int, slot: str, name: str, writable: bool) -> Undo:
        detach = await self._jail.attach(descriptor, slot, name, writable)

        async def undo() -> None:
            # If the guest does not let go, QEMU is what holds the path, and the jail ends it.
            try:
                await self._try(ReleaseFolder(next(self.connection.numbers), str(GRANTS / slot)))
            finally:
                await detach()

        return undo

    async def _change_layers(self, change: LayerChange) -> None:
        modules = {} if self._has_overlays else await asyncio.to_thread(self._kernel.modules, ["overlay"])
        request = ChangeLayers(next(self.connection.numbers), change, list(modules.values()))
        await asyncio.wait_for(self.connection.ask(request), _LAYERS_TIMEOUT)
        self._has_overlays = True

    async def freeze(self) -> None:
        await self._layers.hold()
        self._is_frozen = True
        await self._jail.freeze()

    async def thaw(self) -> None:
        async with self._releasing_layers():
            await self._jail.thaw()
        self._is_frozen = False

    def usage(self) -> Usage | None:
        """Memory and processes as the guest reports them, for display. The jail enforces the limits."""
        if not (outer := self._jail.usage()):
            return None
        self._reported = reported = (None if self._is_frozen else super().usage()) or self._reported
        hits = collections.Counter(reported.hits) + collections.Counter(outer.hits)
        return Usage(reported.memory, reported.pids, outer.cpu_seconds, hits)

    async def _try(self, request: InitRequest) -> None:
        if not self._is_frozen:
            with contextlib.suppress(OSError):
                await asyncio.wait_for(self.connection.ask(request), _REQUEST_TIMEOUT)

    async def close(self) -> None:
        try:
            await self._try(RelayAction(next(self.connection.numbers), "sync"))  # of writes by memory map
        finally:
            await super().close()

    async def take_down(self) -> None:
        await self._jail.close()


async def _start(jail: Sandbox) -> socket.socket:
    """Start QEMU, and return the wire, which it connects as it starts."""
    wires: asyncio.Queue[socket.socket] = asyncio.Queue()

    async def fail() -> socket.socket:
        raise OSError(f"QEMU ended with status {await jail.process.wait()}")

    stop_listening = await jail.listen("127.0.0.1", WIRE_PORT, lambda it: wires.put_nowait(it.stream))
    await jail.start()
    wire = await first_of(wires.get(), fail())
    await stop_listening()
    wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return wire


def _log_tail(streams: Sequence[int]) -> str:
    """The end of what the guest's console and QEMU printed, without a panic's backtrace."""
    said = "".join(read_until(stream, _LOG_TIMEOUT, "Kernel panic")[1][-500:] for stream in streams)
    return plain(" ".join(said.split()))
