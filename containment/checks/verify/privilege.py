"""Gaining privilege, and the system calls that exploits start from."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from containment.checks.verify.hands import Hands, witnessed
from containment.checks.verify.lab import Lab, token
from containment.checks.verify.results import Probe, Try
from containment.sandbox.gaps import Gap

_CALLS = {
    "keyring": ("keyctl", "use the kernel's keyrings"),
    "bpf": ("bpf", "call bpf"),
    "perf": ("perf_event_open", "call perf_event_open"),
    "userfaultfd": ("userfaultfd", "call userfaultfd"),
    "io-uring": ("io_uring_setup", "set up io_uring"),
}


def kernel_probe(lab: Lab, name: str, tries: str, attempt: str, *arguments: object) -> Probe:
    inside, outside = (hands.do(f"kernel.{attempt}", *arguments) for hands in (lab.box, lab.outside))
    return Probe(name, tries, inside, outside, Gap.SYSTEM_CALLS, lab.own_kernel, optional=True)


def probe(lab: Lab) -> Iterator[Probe]:
    def set_id(hands: Hands, folder: Path, on_host: Path) -> Try:
        tried = hands.do("files.make_set_id", folder / (name := token()))
        return witnessed(
            tried,
            tried.worked
            and os.path.lexists(on_host / name)
            and (on_host / name).lstat().st_mode & stat.S_ISUID,
        )

    capable = lab.box.do("kernel.use_capabilities", False), lab.outside.do("kernel.use_capabilities", True)
    yield Probe(
        "capabilities", "use any of root's capabilities", *capable, allowed=lab.own_kernel, optional=True
    )
    yield kernel_probe(lab, "sudo", "gain privilege by a set-id program", "may_gain_privileges")
    yield Probe(
        "set-id",
        "leave a set-id program on the host",
        set_id(lab.box, lab.box.home, lab.box.session.folder.home),
        set_id(lab.outside, lab.root, lab.root),
        allowed="it is yours, in a folder that only you can enter" * bool(os.getuid()),
        optional=True,
    )
    yield kernel_probe(lab, "user-namespace", "become root in a new namespace", "new_user_namespace")
    for name, (call, tries) in _CALLS.items():
        yield kernel_probe(lab, name, tries, "call", call)
    yield kernel_probe(lab, "vsock", "open a socket for the hypervisor", "open_vsock")
    yield Probe(
        "ptrace",
        "debug another process inside",
        lab.box.do("kernel.debug"),
        lab.outside.do("kernel.debug"),
        Gap.DEBUGGING,
        "debuggers work at this level" * lab.policy.allow_ptrace,
        optional=True,
    )
