"""The system calls that a sandbox may not make, compiled to BPF."""

import contextlib
import errno
import hashlib
import os
import stat
from typing import NamedTuple

from containment.directories import cache_directory
from containment.files import write_atomically
from containment.inside.linux import memfd_create
from containment.sandbox.base import Unavailable


class DenyRule(NamedTuple):
    """Makes `calls` fail with `error`; with `argument`, only when its bits under `mask` equal `value`."""

    calls: str
    error: int = errno.EPERM
    argument: int | None = None
    mask: int = 0
    value: int = 0


_LOW_BITS = 0xFFFFFFFF  # the kernel ignores the rest of an int argument, so a filter must too
_CLONE_NEWUSER = 0x10000000
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
# unix, inet, inet6, netlink. The others include vsock, which no network namespace contains.
_FAMILIES = (1, 2, 10, 16)
_LAST_FAMILY = 63

_ALWAYS = (
    # The person's keyrings are not namespaced.
    DenyRule("add_key keyctl request_key"),
    # New namespaces and mounts open up much of the kernel.
    DenyRule("unshare setns mount umount umount2 pivot_root chroot"),
    DenyRule("clone", argument=0, mask=_CLONE_NEWUSER, value=_CLONE_NEWUSER),
    # A filter cannot read these calls' arguments. ENOSYS makes the C library use the older ones.
    DenyRule("clone3 open_tree move_mount fsopen fsconfig fsmount fspick mount_setattr", errno.ENOSYS),
    # io_uring makes system calls that no filter sees.
    DenyRule("io_uring_setup io_uring_enter io_uring_register", errno.ENOSYS),
    # The usual first steps of a kernel exploit, and the host's log.
    DenyRule("bpf perf_event_open userfaultfd syslog open_by_handle_at uselib acct quotactl"),
    DenyRule("kexec_load kexec_file_load init_module finit_module delete_module reboot swapon swapoff"),
    # Typing into the terminal.
    DenyRule("ioctl", argument=1, mask=_LOW_BITS, value=_TIOCSTI),
    DenyRule("ioctl", argument=1, mask=_LOW_BITS, value=_TIOCLINUX),
    *(
        DenyRule("socket", errno.EAFNOSUPPORT, 0, _LOW_BITS, family)
        for family in range(_LAST_FAMILY + 1)
        if family not in _FAMILIES
    ),
)
_DEBUGGING = (DenyRule("ptrace process_vm_readv process_vm_writev pidfd_getfd"),)
_MORE_CORES = (DenyRule("sched_setaffinity"),)  # where affinity is what keeps a limit on cores
# What root's sandbox writes belongs to root: a set-id file in a shared folder would be a way to become root.
_SET_ID_FILES = (
    DenyRule("openat2", errno.ENOSYS),
    *(
        DenyRule(calls, argument=argument, mask=bit, value=bit)
        for calls, argument in (
            ("chmod fchmod creat mknod", 1),
            ("fchmodat fchmodat2 open mknodat", 2),
            ("openat", 3),
        )
        for bit in (stat.S_ISUID, stat.S_ISGID)
    ),
)
_NEWER_THAN_LIBSECCOMP = {"fchmodat2": 452, "mount_setattr": 442}  # one number on every architecture


def deny_rules(
    *, allow_ptrace: bool, keep_cores: bool = False, is_remote: bool = False
) -> tuple[DenyRule, ...]:
    is_root = os.getuid() == 0 and not is_remote
    groups = ((_DEBUGGING, not allow_ptrace), (_MORE_CORES, keep_cores), (_SET_ID_FILES, is_root))
    return _ALWAYS + tuple(rule for rules, applies in groups if applies for rule in rules)


def compiled(rules: tuple[DenyRule, ...], machine: str = "") -> bytes:
    """The BPF program for these rules, for this processor or the one that `uname -m` calls `machine`.

    It is cached, which saves loading libseccomp: 7 to 13 ms a start.
    """
    machine = machine or os.uname().machine
    digest = hashlib.sha256(repr((rules, machine)).encode()).hexdigest()
    cached = cache_directory() / "seccomp" / f"1-{digest[:24]}.bpf"
    with contextlib.suppress(OSError):
        if program := cached.read_bytes():
            return program
    program = _compile(rules, machine)
    with contextlib.suppress(OSError):
        write_atomically(cached, program)
    return program


def _compile(rules: tuple[DenyRule, ...], machine: str) -> bytes:
    try:
        import pyseccomp  # only when the cache is cold; it raises if libseccomp is missing
    except (ImportError, RuntimeError, OSError):
        raise Unavailable(
            "libseccomp is not installed.",
            "Install it: libseccomp2 on Debian and Ubuntu, libseccomp elsewhere.",
        ) from None

    # Calls of any other architecture, 32-bit ones included, end the process.
    program = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    program.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
    if machine != os.uname().machine:
        program.add_arch(getattr(pyseccomp.Arch, machine.upper()))
        program.remove_arch(pyseccomp.Arch.NATIVE)
    for rule in rules:
        tests = []
        if rule.argument is not None:
            tests.append(pyseccomp.Arg(rule.argument, pyseccomp.MASKED_EQ, rule.mask, rule.value))
        for call in rule.calls.split():
            program.add_rule(pyseccomp.ERRNO(rule.error), _NEWER_THAN_LIBSECCOMP.get(call, call), *tests)
    with open(memfd_create("seccomp"), "w+b") as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()
