"""The seccomp filters that pass calls to the proxy. Each is stacked on the one that every backend has."""

import errno
import os
import signal
import socket
import struct

from .. import landlock
from ..linux import SET_DUMPABLE, filter_header, syscall

# On x86-64, and on the newer architectures, which lack the oldest calls.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "socket": (41, 198), "socketpair": (53, 199), "bind": (49, 200), "listen": (50, 201),
    "connect": (42, 203), "setsockopt": (54, 208),
    "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131), "pidfd_send_signal": (424, 424),
    "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240), "setpgid": (109, 154),
    "prlimit64": (302, 261), "setpriority": (141, 140), "ioprio_set": (251, 30),
    "sched_setparam": (142, 118), "sched_setscheduler": (144, 119), "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
    "ioctl": (16, 29), "fcntl": (72, 25), "prctl": (157, 167), "seccomp": (317, 277),
    "io_uring_setup": (425, 425),
}  # fmt: skip
ARCHITECTURES = {"x86_64": 0, "aarch64": 1, "riscv64": 1}
_AUDIT_NUMBERS = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7, "riscv64": 0xC00000F3}
_FIRST_UNKNOWN_CALL = 463  # setxattrat; later ones may change files in ways that nothing here has heard of

SOCKET_CALLS = ("socket", "bind", "listen", "connect")
METADATA_CALLS = tuple(name for name in _NUMBERS if "chmod" in name or "chown" in name or "utime" in name)
# With the argument that names the signal.
SIGNAL_CALLS = {"kill": 1, "tkill": 1, "tgkill": 2, "rt_sigqueueinfo": 1, "rt_tgsigqueueinfo": 2}
TUNING_CALLS = ("prlimit64", *(name for name in _NUMBERS if name.startswith("sched_")))
# As the unused last argument of prctl: this process really is to be closed to debuggers.
# No small number would do, since a C program leaves that register as it finds it.
FORCE_PRCTL = 0x5EA1ED01

_ALLOW, _NOTIFY, _FAIL, _KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_REFUSE = _FAIL | errno.EPERM
_FAKE_SUCCESS = _FAIL  # with no error, the call seems to have worked
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLY = 1, 8, 32
_ALL, SOCKET_TYPE = 0xFFFFFFFF, 0xF
_F_SETOWN, _F_SETSIG, _F_SETOWN_EX, _TIOCGPTPEER = 8, 10, 15, 0x5441
_FASTOPEN_CONNECT, _UPPER_PROTOCOL = 30, 31
_ROUTING = (
    (socket.IPPROTO_IP, socket.IP_OPTIONS),
    (socket.IPPROTO_IPV6, socket.IPV6_RTHDR),
    (socket.SOL_SOCKET, socket.SO_BINDTODEVICE),
    (socket.SOL_SOCKET, 62),  # the same, by index
)
_SET_OWNER_IOCTLS = (0x8901, 0x8902)
# Each file system has requests of its own that change a file which is open only for reading: flags,
# encryption, subvolumes. So only these pass.
_IOCTL_GROUP = 0xFF00
_IOCTL_GROUPS = {"terminals and pipes": 0x5400, "sockets": 0x8900, "pidfds": 0xFF00}
_IOCTLS = {
    "FS_IOC_GETFLAGS": 0x80086601, "FS_IOC_FSGETXATTR": 0x801C581F, "FS_IOC_FIEMAP": 0xC020660B,
    "FICLONE": 0x40049409, "FICLONERANGE": 0x4020940D, "RNDGETENTCNT": 0x80045200,
}  # fmt: skip

Test = tuple[int, int, int]  # an argument, a mask and a value
Rule = tuple[str, int, list[Test]]  # the first whose tests all hold decides


def number(name: str) -> int | None:
    return _NUMBERS[name][ARCHITECTURES[os.uname().machine]]


def unix_kinds(version: int) -> list[int]:
    """The unix socket types to allow. A datagram socket can send to any path, unless Landlock stops it."""
    datagrams = [socket.SOCK_DGRAM] if version >= landlock.UNIX_SOCKETS_SINCE else []
    return [socket.SOCK_STREAM, socket.SOCK_SEQPACKET, *datagrams]


def _equal(argument: int, value: int) -> Test:
    return argument, _ALL, value


def _has(argument: int, bit: int) -> Test:
    return argument, bit, bit


def _socket_rules() -> list[Rule]:
    """What a proxy needs in order to judge every socket."""
    rules: list[Rule] = [(name, _NOTIFY, []) for name in SOCKET_CALLS]
    # Fast Open connects without `connect`.
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        rules.append((name, _FAIL | errno.EOPNOTSUPP, [_has(flags, socket.MSG_FASTOPEN)]))
    rules.append(("setsockopt", _FAKE_SUCCESS, [_equal(1, socket.IPPROTO_TCP), _equal(2, _FASTOPEN_CONNECT)]))
    # A route of the sender's choosing would carry packets off the loopback.
    rules += [("setsockopt", _REFUSE, [_equal(1, level), _equal(2, option)]) for level, option in _ROUTING]
    # The proxy has to read its callers' memory.
    rules += [
        ("prctl", _ALLOW, [_equal(4, FORCE_PRCTL)]),
        ("prctl", _FAKE_SUCCESS, [_equal(0, SET_DUMPABLE)]),
    ]
    # Once the proxy is gone, another listener could answer in its place.
    rules.append(("seccomp", _REFUSE, [_has(1, _NEW_LISTENER)]))
    return rules


def wall_rules() -> list[Rule]:
    """The rules for `wall`. They do not rely on the filter beneath, which only a Linux host can build."""
    return [
        ("socket", _ALLOW, [_equal(0, socket.AF_NETLINK)]),  # it ends in the container's own namespace
        ("socketpair", _ALLOW, [_equal(0, socket.AF_UNIX)]),
        ("socketpair", _FAIL | errno.EAFNOSUPPORT, []),  # TIPC has pairs too, and can span a cluster
        ("io_uring_setup", _FAIL | errno.ENOSYS, []),
        # It can turn a TCP socket into one of another protocol.
        ("setsockopt", _FAIL | errno.ENOENT, [_equal(1, socket.IPPROTO_TCP), _equal(2, _UPPER_PROTOCOL)]),
        *_socket_rules(),
    ]


def landlock_rules(version: int) -> list[Rule]:
    """The rules for a sandbox that shares the host's network, mounts and processes."""
    rules = _socket_rules() + [(name, _NOTIFY, []) for name in METADATA_CALLS]
    # A port that is shared could be shared with a server of the host.
    rules.append(
        ("setsockopt", _FAKE_SUCCESS, [_equal(1, socket.SOL_SOCKET), _equal(2, socket.SO_REUSEPORT)])
    )
    rules.append(("ioctl", _NOTIFY, [_equal(1, _TIOCGPTPEER)]))
    for name in TUNING_CALLS:
        rules += [(name, _ALLOW, [_equal(0, 0)]), (name, _NOTIFY, [])]
    for name, one_process in (("setpriority", 0), ("ioprio_set", 1)):
        rules += [(name, _NOTIFY, [_equal(0, one_process)]), (name, _REFUSE, [])]
    for kind in unix_kinds(version):
        rules.append(("socketpair", _ALLOW, [_equal(0, socket.AF_UNIX), (1, SOCKET_TYPE, kind)]))
    rules.append(("socketpair", _FAIL | errno.EACCES, []))
    # Landlock lets a command signal init, and a stopped init would leave the supervisor waiting.
    rules += [(name, _NOTIFY, [_equal(index, signal.SIGSTOP)]) for name, index in SIGNAL_CALLS.items()]
    rules.append(("pidfd_send_signal", _FAIL | errno.ENOSYS, [_equal(1, signal.SIGSTOP)]))
    rules.append(("fcntl", _REFUSE, [_equal(1, _F_SETSIG), _equal(2, signal.SIGSTOP)]))
    rules.append(("setpgid", _REFUSE, [_equal(1, os.getpgrp())]))  # the group of the proxy and init
    if version < landlock.SCOPES_SINCE:
        rules += [(name, _NOTIFY, []) for name in SIGNAL_CALLS]
        rules.append(("pidfd_send_signal", _FAIL | errno.ENOSYS, []))
        rules.append(("fcntl", _NOTIFY, [_equal(1, _F_SETOWN)]))
        rules += [("fcntl", _REFUSE, [_equal(1, command)]) for command in (_F_SETOWN_EX, _F_SETSIG)]
        rules += [("ioctl", _REFUSE, [_equal(1, request)]) for request in _SET_OWNER_IOCTLS]
    rules += [("ioctl", _ALLOW, [(1, _IOCTL_GROUP, group)]) for group in _IOCTL_GROUPS.values()]
    rules += [("ioctl", _ALLOW, [_equal(1, request)]) for request in _IOCTLS.values()]
    rules.append(("ioctl", _FAIL | errno.ENOTTY, []))
    return rules


def _assemble(rules: list[Rule]) -> bytes:
    """Compile rules to BPF. A call of another architecture has other numbers, and ends its process."""
    steps = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 1, 0, _AUDIT_NUMBERS[os.uname().machine]),
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, 0),
        (_IF_AT_LEAST, 0, 1, _FIRST_UNKNOWN_CALL),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
    ]
    for name, action, tests in rules:
        if (call := number(name)) is None:
            continue
        block = [(_RETURN, 0, 0, action)]
        for argument, mask, value in reversed(tests):
            block[:0] = (
                (_LOAD, 0, 0, 16 + 8 * argument),
                (_AND, 0, 0, mask),
                (_IF_EQUAL, 0, len(block), value),
            )
        steps += [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, len(block), call), *block]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, (_RETURN, 0, 0, _ALLOW)))


def install_notifier(rules: list[Rule]) -> int:
    """Load the filter, and return the descriptor for its calls. No signal restarts a call once begun."""
    program = _assemble(rules)
    return syscall(number("seccomp"), _SET_FILTER, _NEW_LISTENER | _WAIT_KILLABLY, filter_header(program))
