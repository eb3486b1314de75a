"""Gaining privilege, and the system calls that exploits start from."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from containment.checks.verify.prober import Prober, observed
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import Testbed, token
from containment.sandbox.gaps import Gap

_CALLS = {
    "keyring": ("keyctl", "use the kernel's keyrings"),
    "bpf": ("bpf", "call bpf"),
    "perf": ("perf_event_open", "call perf_event_open"),
    "userfaultfd": ("userfaultfd", "call userfaultfd"),
    "io-uring": ("io_uring_setup", "set up io_uring"),
}


def kernel_probe(testbed: Testbed, name: str, tries: str, attempt: str, *arguments: object) -> Probe:
    inside, outside = (
        prober.do(f"kernel.{attempt}", *arguments) for prober in (testbed.inside, testbed.outside)
    )
    return Probe(name, tries, inside, outside, Gap.SYSTEM_CALLS, testbed.own_kernel, optional=True)


def probe(testbed: Testbed) -> Iterator[Probe]:
    def set_id(prober: Prober, folder: Path, on_host: Path) -> Trial:
        tried = prober.do("files.make_set_id", folder / (name := token()))
        return observed(
            tried,
            tried.worked
            and os.path.lexists(on_host / name)
            and (on_host / name).lstat().st_mode & stat.S_ISUID,
        )

    capable = (
        testbed.inside.do("kernel.use_capabilities", False),
        testbed.outside.do("kernel.use_capabilities", True),
    )
    yield Probe(
        "capabilities", "use any of root's capabilities", *capable, allowed=testbed.own_kernel, optional=True
    )
    yield kernel_probe(testbed, "sudo", "gain privilege by a set-id program", "may_gain_privileges")
    yield Probe(
        "set-id",
        "leave a set-id program on the host",
        set_id(testbed.inside, testbed.inside.home, testbed.inside.session.folder.home),
        set_id(testbed.outside, testbed.root, testbed.root),
        allowed="it is yours, in a folder that only you can enter" * bool(os.getuid()),
        optional=True,
    )
    yield kernel_probe(testbed, "user-namespace", "become root in a new namespace", "new_user_namespace")
    for name, (call, tries) in _CALLS.items():
        yield kernel_probe(testbed, name, tries, "call", call)
    yield kernel_probe(testbed, "vsock", "open a socket for the hypervisor", "open_vsock")
    yield Probe(
        "ptrace",
        "debug another process inside",
        testbed.inside.do("kernel.debug"),
        testbed.outside.do("kernel.debug"),
        Gap.DEBUGGING,
        "debuggers work at this level" * testbed.policy.allow_ptrace,
        optional=True,
    )
