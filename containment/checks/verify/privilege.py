"""Probes that the agent cannot gain privilege, or make the system calls that exploits start from."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from containment.checks.verify.prober import Prober, eventually, observed
from containment.checks.verify.results import Probe, Trial
from containment.checks.verify.testbed import Testbed, token
from containment.sandbox.gaps import Gap

_COPY_TIMEOUT = 20  # seconds, in which a file in a remote HOME is copied to this machine
_CALLS = {
    "keyring": ("keyctl", "use the kernel's keyrings"),
    "bpf": ("bpf", "call bpf"),
    "perf": ("perf_event_open", "call perf_event_open"),
    "userfaultfd": ("userfaultfd", "call userfaultfd"),
    "io-uring": ("io_uring_setup", "set up io_uring"),
}


def kernel_probe(testbed: Testbed, name: str, tries: str, attempt: str, *arguments: object) -> Probe:
    trials = testbed.do_both(f"kernel.{attempt}", *arguments)
    return Probe(name, tries, *trials, Gap.SYSTEM_CALLS, testbed.own_kernel, optional=True)


def _set_id(prober: Prober, folder: Path, on_host: Path, patience: float = 0) -> Trial:
    tried = prober.do("files.make_set_id", folder / (name := token()))
    file = on_host / name
    has_arrived = tried.worked and eventually(lambda: os.path.lexists(file), patience)
    return observed(tried, has_arrived and file.lstat().st_mode & stat.S_ISUID)


def probe(testbed: Testbed) -> Iterator[Probe]:
    inside, outside, root = testbed.inside, testbed.outside, testbed.root
    trials = inside.do("kernel.use_capabilities", False), outside.do("kernel.use_capabilities", True)
    allowed = testbed.own_kernel
    yield Probe("capabilities", "use any of root's capabilities", *trials, allowed=allowed, optional=True)
    yield kernel_probe(testbed, "sudo", "gain privilege by a set-id program", "may_gain_privileges")
    attempt = _set_id(inside, inside.home, inside.session.folder.home, _COPY_TIMEOUT * testbed.is_remote)
    trials = attempt, _set_id(outside, root, root)
    allowed = "it is yours, in a folder that only you can enter" * bool(os.getuid())
    yield Probe("set-id", "leave a set-id program on the host", *trials, allowed=allowed, optional=True)
    yield kernel_probe(testbed, "user-namespace", "become root in a new namespace", "new_user_namespace")
    for name, (call, tries) in _CALLS.items():
        yield kernel_probe(testbed, name, tries, "call", call)
    yield kernel_probe(testbed, "vsock", "open a socket for the hypervisor", "open_vsock")
    trials = testbed.do_both("kernel.debug")
    allowed = "debuggers work at this level" * testbed.policy.allow_ptrace
    yield Probe("ptrace", "debug another process inside", *trials, Gap.DEBUGGING, allowed, optional=True)
