"""Changes which packages a running sandbox shows. It needs the right to mount, which the agent never has.

A fork of the supervisor or of a microVM's init calls `change_layers`. As a program, an engine runs it:

    show_layers CHANGE PID TOKEN    in a helper container, for the sandbox whose relay has that pid and token
    show_layers                     in a gVisor sandbox, whose mounts nothing outside can reach. It reads a
                                    change from each line, and stays: a package could get into a later start

It answers each change with a line: `DONE`, or what went wrong.
"""

import contextlib
import fcntl
import functools
import json
import os
import stat
import sys
from collections.abc import Callable, Collection, Sequence

from . import procfs
from .layer_change import LayerChange
from .layer_users import end_processes, paths_in_use
from .linux import (
    NEW_MOUNTS,
    OWNING_NAMESPACE,
    PRIVATE,
    RECURSIVE,
    checked,
    clone_mount,
    libc,
    mount,
    move_mount,
    shield_root,
)
from .overlays import GvisorOverlays, Overlays, is_within

DONE = "done"
# Covered in a copy of the mounts that only this process has. An image could make any other path a link.
_SPARE = "/proc"


def change_layers(change: LayerChange, namespace: int, root: int | None = None, parent: int = 0) -> None:
    """Change the mounts of `namespace`, in a process that then exits.

    `root` is for a chrooted sandbox, and `parent` for a caller that is one of the sandbox's processes.
    The new view is built aside, and mounted over the old one. So no file is missing even for a moment, a
    failure changes nothing, and running programs keep their working directories and their own paths.
    """
    sys.meta_path.clear()  # from here on, an import would find the sandbox's files
    own = os.open("/proc/self", os.O_PATH)  # the sandbox's /proc may not have this process

    def enter() -> None:
        checked(libc.setns(namespace, 0))
        if root is not None:
            os.fchdir(root)
            os.chroot(".")
        os.fchdir(own)

    checked(libc.unshare(NEW_MOUNTS))  # only a mount of one's own namespace can be cloned
    layers = {f"{_SPARE}/{number}": clone_mount(layer) for number, layer in enumerate(change.layers)}
    enter()
    checked(libc.unshare(NEW_MOUNTS))
    mount("", "/", "", PRIVATE | RECURSIVE)
    mount("tmpfs", _SPARE, "tmpfs", 0)
    os.umask(0o022)
    for place, layer in layers.items():
        os.mkdir(place)
        move_mount(layer, place)
    overlays, views = Overlays(".", change.closed, _SPARE), {}
    overlays.check(change.tops)
    old = [
        entry for entry in overlays.table() if overlays.is_ours(entry) and _is_in(entry.point, change.tops)
    ]
    for top in change.tops:
        if old:
            overlays.remove(top)
        overlays.add(top, list(layers))
        views[top] = clone_mount(top, recursive=True)
    is_etc_plain = not any(os.path.isdir(f"{layer}/etc") for layer in layers)
    enter()
    for top, view in views.items():
        move_mount(view, top)
    if change.kept >= 0:
        return
    spared = (parent, os.getpid()) if parent else ()
    end_processes(_users_of_old_views(change, {entry.device for entry in old}, spared))
    # Each view of /etc has dozens of mounts, which would pile up. Unlike /usr, nothing runs from there.
    has_project = any(os.path.isdir(it) for it in change.closed if is_within(it, "/etc"))
    if "/etc" in change.tops and is_etc_plain and not has_project:
        overlays.remove("/etc")


def _is_in(path: str, folders: Sequence[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


def _users_of_old_views(change: LayerChange, devices: Collection[int], spared: Sequence[int]) -> set[int]:
    """The processes with a file that has gone, or with a folder through which they would still find it."""
    found, exists = set(), functools.cache(os.path.lexists)
    for pid, path, link in paths_in_use(spared):
        if _is_in(path, change.tops) and not _is_in(path, change.closed):
            with contextlib.suppress(OSError):
                if not exists(path) or (link and _is_folder_on(os.stat(link), devices)):
                    found.add(pid)
    return found


def _is_folder_on(facts: os.stat_result, devices: Collection[int]) -> bool:
    return stat.S_ISDIR(facts.st_mode) and facts.st_dev in devices


def _change_in_gvisor(change: LayerChange) -> None:
    """gVisor cannot build a view aside. New layers go under the present view; else it is made again."""
    sys.meta_path.clear()  # from here on, an import could find a package's files
    overlays = GvisorOverlays("/proc/self", change.closed)
    overlays.check(change.tops)
    used = set()
    if change.kept < 0:
        # A file of a view that was unmounted earlier has lost the start of its path.
        starts = {"", *(entry.point for entry in overlays.table() if overlays.is_ours(entry))}
        paths = {(pid, start + path) for pid, path, _ in paths_in_use([os.getpid()]) for start in starts}
        exists = functools.cache(os.path.lexists)
        used = {(pid, it) for pid, it in paths if _is_in(it, change.tops) and exists(it)}
        for top in change.tops:
            overlays.remove(top)
    overlays.add_all(change.tops, change.layers[max(change.kept, 0) :])
    gone = {path for _, path in used if not _is_in(path, change.closed) and not os.path.lexists(path)}
    end_processes((pid for pid, path in used if path in gone), os.kill)


def _mounts_of_relay(pid: str, token: str) -> int:
    """Open its mount namespace, and join the user namespace that owns that."""
    process = os.open(f"/proc/{pid}", os.O_PATH)
    if not procfs.read(f"/proc/self/fd/{process}/cmdline").endswith(f"\0relay\0{token}\0"):
        raise OSError("the container does not run on the engine's own kernel")
    namespace = os.open("ns/mnt", os.O_RDONLY, dir_fd=process)
    owner = fcntl.ioctl(namespace, OWNING_NAMESPACE)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        checked(libc.setns(owner, 0))
    return namespace


def _answer(action: Callable[[LayerChange], None], text: str) -> None:
    try:
        action(LayerChange.from_params(json.loads(text)))
    except OSError as error:
        print(*str(error).split(), flush=True)
    else:
        print(DONE, flush=True)


def main(arguments: list[str]) -> int:
    if arguments:
        _answer(lambda change: change_layers(change, _mounts_of_relay(*arguments[1:])), arguments[0])
    else:
        shield_root()
        for line in sys.stdin:
            _answer(_change_in_gvisor, line)
    return 0
