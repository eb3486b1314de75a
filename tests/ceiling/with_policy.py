"""Runs a command that sees a folder as /etc/containment, in a mount namespace that the caller has made.

Arguments: that folder, an empty folder to build the new /etc in, and the command.
"""

import ctypes
import os
import sys

BIND, RECURSIVE = 0x1000, 0x4000
libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind=None, flags=BIND | RECURSIVE, options=None):
    if libc.mount(os.fsencode(source), os.fsencode(target), kind, flags, options):
        raise OSError(ctypes.get_errno(), f"cannot mount {target}")


def main(folder, stage, *command):
    mount("etc", stage, b"tmpfs", 0, b"mode=755")
    for name, source in ({it: f"/etc/{it}" for it in os.listdir("/etc")} | {"containment": folder}).items():
        target = f"{stage}/{name}"
        if os.path.islink(source):
            os.symlink(os.readlink(source), target)
        else:
            os.mkdir(target) if os.path.isdir(source) else os.close(os.open(target, os.O_CREAT))
            mount(source, target)
    mount(stage, "/etc")
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
