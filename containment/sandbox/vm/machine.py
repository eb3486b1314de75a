"""Renders a plan for a microVM: as the jail that holds QEMU, and as the guest's own layout."""

import dataclasses
import math
import os
import re
import shlex
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from containment import code_snapshot
from containment.directories import state_directory
from containment.host import system
from containment.host.toolchains.programs import provide_program
from containment.inside.relay_messages import GuestLayout, Share
from containment.policy.hatches import Kind, parse_grant
from containment.policy.plan import GRANTS, Access, Limits, Mount, Plan
from containment.policy.policy import Policy
from containment.sandbox.vm.image import BOOT_COMMAND, BootImage

KVM = Path("/dev/kvm")
WIRE_PORT = 1024  # on the jail's own loopback
_ROOT = Path("/guest")  # where the jail has the plan
_KERNEL, _INITRAMFS = Path("/boot/kernel"), Path("/boot/initramfs")

_MEBIBYTE = 1 << 20
_KERNEL_MEMORY = 160 * _MEBIBYTE  # and a share of all that it manages
_QEMU_MEMORY = 768 * _MEBIBYTE
_QEMU_THREADS = 128  # besides one for each core
_MAX_EMULATED_MEMORY = 4096 * _MEBIBYTE  # an emulator takes longer to boot with each gibibyte

_KERNEL_OPTIONS = "console=ttyS0 quiet loglevel=3 panic=-1 reboot=t pci=off i8042.noaux i8042.nokbd"
# Self-tests and tracing, which take an emulator seconds.
_SLOW_STEPS = "ftrace_check_for_weak_functions,trace_eval_init,tracer_init_tracefs"
_EMULATED_OPTIONS = (
    f"tsc=reliable no_timer_check mitigations=off cryptomgr.notests initcall_blacklist={_SLOW_STEPS}"
)
# An emulator walks five levels of page tables slowly, and does "fast" string copies a byte at a time.
_EMULATED_CPU = "max,la57=off,erms=off,fsrm=off"


@dataclass(frozen=True)
class Machine:
    """A QEMU, a boot image, and whether KVM works with them."""

    qemu: Path
    image: BootImage
    has_kvm: bool

    def memory(self, limits: Limits) -> int:
        """The memory that the guest's programs may use."""
        wanted = limits.memory or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
        return wanted if self.has_kvm else min(wanted, _MAX_EMULATED_MEMORY)

    def cores(self, limits: Limits) -> int:
        """The guest's cores. Emulation gets one: on a busy host, two spin on each other and are slower."""
        return min(len(os.sched_getaffinity(0)), math.ceil(limits.cpus or 255)) if self.has_kvm else 1

    def jail(self, plan: Plan) -> Plan:
        base = system.system()
        base.add(system.runtime())
        if not system.is_system(self.qemu):
            base.add(provide_program(self.qemu))
        # A kernel that unpacks itself also moves to a random address.
        kernel = self.image.kernel.image if self.has_kvm else self.image.unpacked_kernel
        own = [Mount(kernel, _KERNEL), Mount(self.image.initramfs, _INITRAMFS)]
        own += [Mount(KVM, KVM, Access.WRITE)] * self.has_kvm
        shared = [dataclasses.replace(mount, target=_in_jail(mount.target)) for mount in _mounts(plan)]
        files = {**plan.files, BOOT_COMMAND: os.fsencode(shlex.join(system.inside_command("vm_init")))}
        return Plan(
            name=plan.name,
            command=tuple(self._command(plan)),
            directory=Path("/"),
            environment={},
            system=tuple(base.mounts),
            mounts=(*own, *shared),
            links=base.links | {_in_jail(path): text for path, text in plan.links.items()},
            files={_in_jail(path): content for path, content in files.items()},
            limits=dataclasses.replace(
                plan.limits,
                memory=self._ram(plan.limits) + _QEMU_MEMORY,
                pids=self.cores(plan.limits) + _QEMU_THREADS,
            ),
            allow_ptrace=False,
        )

    def layout(self, plan: Plan, policy: Policy) -> GuestLayout:
        """What `inside.vm_init` builds in the guest."""
        mounts = _mounts(plan)
        binds = [(_share_of(mount, policy.mounts), str(mount.target)) for mount in mounts]
        binds += [("fixed", str(path)) for path in plan.files]
        links = {
            str(path): text
            for path, text in plan.links.items()
            if not any(path.is_relative_to(mount.target) for mount in mounts)
        }
        memory, pids = self.memory(plan.limits), plan.limits.pids
        takes_layers = Kind.PACKAGE in {*policy.hatches, *(parse_grant(it).kind for it in policy.grants)}
        account = system.HOSTNAME, os.getuid(), os.getgid()
        return GuestLayout(binds, links, *account, memory, pids, time.time(), takes_layers)

    def _ram(self, limits: Limits) -> int:
        return self.memory(limits) * 33 // 32 + _KERNEL_MEMORY

    def _command(self, plan: Plan) -> Iterator[str]:
        yield str(self.qemu)
        yield from ("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none")
        yield from ("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny")
        yield from ("-machine", "microvm,acpi=on,rtc=on", "-global", "virtio-mmio.force-legacy=false")
        yield from ("-m", f"{self._ram(plan.limits) // _MEBIBYTE}M", "-smp", str(self.cores(plan.limits)))
        if self.has_kvm:
            yield from ("-accel", "kvm", "-cpu", "host", "-append", _KERNEL_OPTIONS)
        else:
            words = f"{_KERNEL_OPTIONS} {_EMULATED_OPTIONS} tsc_early_khz={_clock_khz()}"
            yield from ("-accel", "tcg,tb-size=512", "-cpu", _EMULATED_CPU, "-append", words)
        yield from ("-kernel", str(_KERNEL), "-initrd", str(_INITRAMFS), "-serial", "stdio")
        yield from ("-chardev", f"socket,id=wire,host=127.0.0.1,port={WIRE_PORT},nodelay=on")
        yield from ("-device", "virtio-serial-device,max_ports=2", "-device", "virtserialport,chardev=wire")
        shares = {"fixed": _ROOT, "live": _ROOT}
        if any(mount.target == GRANTS for mount in plan.mounts):
            shares["grants"] = GRANTS
        for name, folder in shares.items():
            yield from ("-fsdev", f"local,id={name},path={folder},security_model=none,multidevs=remap")
            yield from ("-device", f"virtio-9p-device,fsdev={name},mount_tag={name}")


def _mounts(plan: Plan) -> list[Mount]:
    """The plan's mounts, less those under /sys: the guest has its own."""
    return [mount for mount in plan.system + plan.mounts if not mount.target.is_relative_to("/sys")]


def _in_jail(path: Path) -> Path:
    """Where the jail has a path of the guest. /grants stays, since the jail attaches paths there."""
    return path if path == GRANTS else _ROOT / path.relative_to("/")


def _share_of(mount: Mount, personal: Collection[Mount]) -> Share:
    """The share for a mount. The guest caches "fixed" for good, for quick starts, and never "live"."""
    if mount.target == GRANTS:
        return "grants"
    if mount.source.is_relative_to(code_snapshot.package()):
        return "fixed"
    may_change = mount in personal or mount.source.is_relative_to(state_directory())
    return "live" if may_change or mount.access is not Access.READ else "fixed"


def _clock_khz() -> int:
    """The CPU's rate, which an emulated guest counts by and cannot measure. BogoMIPS are twice it."""
    found = re.search(r"^bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return round(float(found[1]) * 500) if found else 2_500_000
