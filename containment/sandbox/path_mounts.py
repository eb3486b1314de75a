"""Mounts a granted host path into a running sandbox, and unmounts it when the grant ends."""

import errno
import os
import time

from containment.errors import ContainmentError
from containment.inside import procfs
from containment.sandbox import processes
from containment.sandbox.namespaces import Namespaces

_MAX_ROUNDS = 8


def attach(namespaces: Namespaces, descriptor: int, target: str, writable: bool) -> None:
    try:
        namespaces.mount(descriptor, target, writable)
    except OSError as error:
        cause, fix = {
            errno.EINVAL: ("other file systems are mounted beneath it", "Grant a folder further down."),
            errno.ENOSYS: ("this kernel is older than Linux 5.12", "Start the session with --mount instead."),
            errno.ENOENT: ("it is no longer the file that was shown", "Ask for it again."),
            errno.ESTALE: ("it is no longer the file that was shown", "Ask for it again."),
        }.get(error.errno or 0, (error.strerror, "Start the session with --mount instead."))
        raise ContainmentError(f"That path cannot be attached: {cause}.", fix) from None


def detach(namespaces: Namespaces, init: int, target: str) -> None:
    """Unmount `target`, ending every process that holds it. If a holder stays hidden, all are ended."""
    if _is_unmounted(namespaces, target):
        return None
    was_frozen = (stat := procfs.stat(init)) and stat.state == "T"
    processes.stop_all(init)  # the search takes as long as the sandbox likes, so nothing runs meanwhile
    for _ in range(_MAX_ROUNDS):
        processes.kill_and_wait(pid for pid in processes.process_tree(init)[1:] if _may_hold(pid, target))
        if _is_unmounted(namespaces, target):
            return None if was_frozen else processes.continue_all(init)
        time.sleep(0.01)
    return processes.kill_and_wait([init])


def _is_unmounted(namespaces: Namespaces, target: str) -> bool:
    try:
        namespaces.unmount(target)
    except OSError:
        return False
    return True


def _may_hold(pid: int, target: str) -> bool:
    paths: list[str] = []
    for thread in procfs.names_in(f"/proc/{pid}/task"):
        folder = f"/proc/{pid}/task/{thread}"
        paths += [*procfs.links_in(f"{folder}/fd"), procfs.read_link(f"{folder}/cwd")]
    slot = os.path.dirname(target) + "/"
    return any(path.startswith(slot) for path in paths) or f" {slot}" in procfs.read(f"/proc/{pid}/maps")
