"""Applies Landlock, with which a process limits the files that it and its children may use."""

import os
import stat
import struct

from .linux import SET_NO_NEW_PRIVS, prctl, syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1

EXECUTE, WRITE_FILE, READ_FILE, READ_DIRECTORY = 1, 2, 4, 8
TRUNCATE, DEVICE_IOCTL, CONNECT_SOCKET = 1 << 14, 1 << 15, 1 << 16
READ = EXECUTE | READ_FILE | READ_DIRECTORY
EVERYTHING = (1 << 17) - 1
_ON_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | DEVICE_IOCTL | CONNECT_SOCKET
TRUNCATE_SINCE, TCP_SINCE, SCOPES_SINCE, UNIX_SOCKETS_SINCE = 3, 4, 6, 9
_SINCE_VERSION = {TRUNCATE: TRUNCATE_SINCE, DEVICE_IOCTL: 5, CONNECT_SOCKET: UNIX_SOCKETS_SINCE}
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = _BIND_AND_CONNECT = 3


def version() -> int:
    """The kernel's Landlock ABI, or 0. Version 1 counts as none: it forbids every move between folders."""
    try:
        found = syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0
    return found if found > 1 else 0


def restrict(rights: dict[str, int], *, newest: int = 1 << 16, scoped: bool = True, tcp: bool = True) -> int:
    """Limit this thread, and all it starts, to these rights beneath these paths. Returns the version used.

    If the kernel can, `scoped` also confines signals and abstract sockets, and `tcp=False` forbids TCP.
    """
    if not (found := min(version(), newest)):
        return 0
    handled = EVERYTHING & ~sum(right for right, since in _SINCE_VERSION.items() if found < since)
    scopes = _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if scoped and found >= SCOPES_SINCE else 0
    network = _BIND_AND_CONNECT if not tcp and found >= TCP_SINCE else 0
    ruleset = syscall(_CREATE_RULESET, struct.pack("QQQ", handled, network, scopes), 24, 0)
    for path, allowed in rights.items():
        try:
            place = os.open(path, os.O_PATH)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        usable = handled if stat.S_ISDIR(os.fstat(place).st_mode) else handled & _ON_FILES
        if allowed & usable:
            syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed & usable, place), 0)
        os.close(place)
    prctl(SET_NO_NEW_PRIVS, 1)
    syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    return found
