"""Turns a plan into bubblewrap's command line."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

from containment.host.system import HOSTNAME
from containment.inside.linux import memfd_create
from containment.policy.plan import Access, Mount, Plan
from containment.sandbox import seccomp
from containment.sandbox.filesystem import (
    TEMPORARY,
    file_mode,
    overlay_layers,
    tmpfs_size,
    uncovered,
)

_NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts")
# These reveal the host's kernel and its users' keys; root may read most with no capability.
_HIDDEN_IN_PROC = ("keys", "key-users", "timer_list", "slabinfo", "vmallocinfo", "kpageflags", "kpagecgroup")


class Arguments(contextlib.ExitStack):
    """bubblewrap's arguments, and the descriptors that they name. Close it once bubblewrap has started."""

    def __init__(self, plan: Plan, options: Collection[str]) -> None:
        super().__init__()
        self.words: list[str] = []
        self.descriptors: list[int] = []
        self._options = options
        self._add_isolation(plan)
        self._add_files(plan)

    def _add(self, *words: object) -> None:
        self.words += map(str, words)

    def _data(self, content: bytes) -> int:
        descriptor = memfd_create("plan")
        self.callback(os.close, descriptor)
        self.descriptors.append(descriptor)
        os.pwrite(descriptor, content, 0)
        return descriptor

    def _add_isolation(self, plan: Plan) -> None:
        self._add(*_NAMESPACES, "--unshare-cgroup-try", "--hostname", HOSTNAME)
        self._add("--die-with-parent", "--as-pid-1", "--cap-drop", "ALL")
        if "--disable-userns" in self._options:  # otherwise seccomp alone refuses them
            self._add("--disable-userns")
        refused = seccomp.deny_rules(allow_ptrace=plan.allow_ptrace, keep_cores=bool(plan.limits.cpus))
        self._add("--seccomp", self._data(seccomp.compiled(refused)))

    def _add_files(self, plan: Plan) -> None:
        self._add("--proc", "/proc", "--dev", "/dev")
        for name in _HIDDEN_IN_PROC:
            if os.access(f"/proc/{name}", os.R_OK):
                self._add("--dev-bind", "/dev/null", f"/proc/{name}")
        for folder in TEMPORARY:
            if "--size" in self._options:
                self._add("--size", tmpfs_size(plan.limits))
            self._add("--perms", "1777", "--tmpfs", folder)
        self._add("--symlink", "../tmp", "/var/tmp")
        if Path("/opt") not in plan.links:  # packages may need it
            self._add("--dir", "/opt")
        mounts = plan.system + plan.mounts
        for path, text in uncovered(plan.links, mounts).items():
            self._add("--symlink", text, path)
        for mount in mounts:
            self._add_mount(mount)
        for path, content in plan.files.items():
            self._add("--perms", f"{file_mode(content):04o}")
            self._add("--file", self._data(content), path)
        self._add("--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/")

    def _add_mount(self, mount: Mount) -> None:
        if mount.access is Access.COPY_ON_WRITE and mount.scratch and "--overlay" in self._options:
            upper, work = overlay_layers(mount.scratch)
            self._add("--overlay-src", mount.source, "--overlay", upper, work, mount.target)
        elif mount.source == Path("/dev/kvm"):  # for QEMU; no --mount can name a device
            self._add("--dev-bind", mount.source, mount.target)
        else:
            self._add("--bind" if mount.access is Access.WRITE else "--ro-bind", mount.source, mount.target)
