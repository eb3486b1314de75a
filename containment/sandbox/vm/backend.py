"""The `vm` backend: finds QEMU, busybox and a kernel, tests KVM, and boots a guest."""

import asyncio
import contextlib
import dataclasses
import functools
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from containment.files import write_atomically
from containment.host import system
from containment.policy.plan import Limits, Plan
from containment.policy.policy import Policy
from containment.sandbox.base import Backend, Helper, Sandbox, Strength, TerminalSize, Unavailable
from containment.sandbox.bwrap.backend import Bubblewrap
from containment.sandbox.vm.image import BootImage, find_busybox, fingerprint
from containment.sandbox.vm.kernel import find_kernel
from containment.sandbox.vm.machine import KVM, Machine
from containment.sandbox.vm.sandbox import GuestSandbox, strength

_BOOT_SECONDS = 180
_TRIAL_SECONDS = 8  # a boot with KVM that takes longer is no better than emulation
_RETRY_AFTER = 24 * 3600  # a trial can fail because the machine was busy


class MicroVM(Backend):
    name = "vm"

    def __init__(self, policy: Policy | None = None) -> None:
        super().__init__(policy)
        self._bubblewrap = Bubblewrap()

    def probe(self) -> Strength:
        jail = self._bubblewrap.probe()
        return strength(self._machine, jail)

    async def create(self, plan: Plan, size: TerminalSize | None, scratch: Path) -> Sandbox:
        machine = await asyncio.to_thread(lambda: self._machine)
        return await self._boot(machine, plan, size, scratch, _BOOT_SECONDS)

    def confine(self, program: str, *, readable: Sequence[Path], writable: Sequence[Path]) -> Helper:
        return self._bubblewrap.confine(program, readable=readable, writable=writable)

    async def _boot(
        self, machine: Machine, plan: Plan, size: TerminalSize | None, scratch: Path, seconds: float
    ) -> Sandbox:
        jail = await self._bubblewrap.create(machine.jail(plan), None, scratch)
        return await GuestSandbox.boot(machine, jail, plan, size, self.policy, seconds)

    @functools.cached_property
    def _machine(self) -> Machine:
        if os.uname().machine != "x86_64":
            raise Unavailable("The microVM runs on x86-64 only.", "Use --backend gvisor.")
        found, failures = [], []
        for find in (_find_qemu, find_busybox, lambda: find_kernel(self.policy.kernel).image):
            try:
                found.append(find())
            except Unavailable as error:
                failures.append(error)
        if failures:  # all at once, so that one round of installing is enough
            raise Unavailable(" ".join(e.cause for e in failures), "\n".join(e.fix for e in failures))
        qemu, busybox, kernel = found
        machine = Machine(qemu, BootImage.of(find_kernel(str(kernel)), busybox), has_kvm=True)
        return dataclasses.replace(machine, has_kvm=self._works_with_kvm(machine))

    def _works_with_kvm(self, machine: Machine) -> bool:
        """Boot once to find out. Under another hypervisor, /dev/kvm can open and yet never run a guest."""
        if not os.access(KVM, os.R_OK | os.W_OK):
            return False
        answer = machine.image.folder / f"kvm-{fingerprint(machine.qemu, *os.uname())}"
        with contextlib.suppress(OSError):
            works = answer.read_bytes() == b"yes"
            if works or time.time() - answer.stat().st_mtime < _RETRY_AFTER:
                return works
        with ThreadPoolExecutor(1) as thread:  # this one may be running a loop
            works = thread.submit(asyncio.run, self._boots(machine)).result()
        write_atomically(answer, b"yes" if works else b"no")
        return works

    async def _boots(self, machine: Machine) -> bool:
        base = system.system()
        base.add(system.runtime())
        plan = Plan("trial", (), Path("/"), {}, tuple(base.mounts), (), base.links, limits=Limits(128 << 20))
        try:
            sandbox = await self._boot(machine, plan, None, machine.image.folder, _TRIAL_SECONDS)
        except Unavailable:
            return False
        await sandbox.close()
        for stream in sandbox.process.streams:
            os.close(stream)
        return True


def _find_qemu() -> Path:
    if not (found := shutil.which("qemu-system-x86_64")):
        raise Unavailable(
            "QEMU is not installed.", "Install it: qemu-system-x86 on Debian, Ubuntu, Fedora and Arch."
        )
    return Path(found).resolve()
