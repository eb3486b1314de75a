"""Keeps a tree of host processes within its limits: by a cgroup, or else by rlimits and a watchdog."""

import collections
import contextlib
import math
import os
import re
import shutil
import signal
from collections.abc import Sequence

from containment.inside import procfs
from containment.policy.plan import Limits
from containment.sandbox import processes
from containment.sandbox.base import Strength, Usage
from containment.sandbox.cgroups import ControlGroup

_TICKS = os.sysconf("SC_CLK_TCK")


def rlimits(limits: Limits) -> dict[str, int]:
    """The rlimits to set inside, where only the sandbox's own processes are counted."""
    wanted = {"RLIMIT_NPROC": limits.pids, "RLIMIT_FSIZE": limits.disk}
    return {"RLIMIT_CORE": 0} | {name: value for name, value in wanted.items() if value}


class LimitEnforcer:
    """Enforces memory, process and CPU limits on a process tree. Create it before `root` forks."""

    def __init__(
        self, root: int, limits: Limits, *, proc: str | None = None, in_memory: Sequence[str] = ()
    ) -> None:
        self._root = root
        self._limits = limits
        self._proc = proc  # a /proc that shows just this tree, if there is one
        self._in_memory = in_memory  # tmpfs mounts
        self._group = ControlGroup(root, limits)
        self._hits: collections.Counter[str] = collections.Counter()
        self._was_full = False
        self.is_frozen = False
        if limits.cpus and "cpus" not in self._group.folders:
            os.sched_setaffinity(root, sorted(os.sched_getaffinity(0))[-math.ceil(limits.cpus) :])

    @property
    def strength(self) -> Strength:
        without_cgroup = {
            "memory": "watchdog",
            "pids": "rlimit" if os.getuid() else "watchdog",
            "cpus": "affinity, in whole cores",
        }
        ways = collections.defaultdict(list)
        for limit, way in without_cgroup.items():
            if getattr(self._limits, limit):
                ways["cgroup" if limit in self._group.folders else way].append(limit)
        return Strength(tuple(f"{' and '.join(limits)} by {way}" for way, limits in ways.items()))

    def close(self) -> None:
        self._group.remove()

    def freeze(self) -> None:
        self.is_frozen = True
        processes.stop_all(self._root)

    def thaw(self) -> None:
        self.is_frozen = False
        processes.continue_all(self._root)

    def poll(self) -> Usage:
        """Measure the tree, and enforce the limits that the kernel does not."""
        proc = self._proc or "/proc"
        memory = threads = ticks = 0
        for pid in procfs.pids(proc) if self._proc else processes.process_tree(self._root):
            if stat := procfs.stat(pid, proc):
                memory += _sum_of(f"{proc}/{pid}/status", "RssAnon", "RssShmem")
                threads += stat.threads
                ticks += stat.cpu_ticks
                if self.is_frozen and stat.state in "RS":  # a timer of its own can send SIGCONT
                    processes.stop_all(self._root)
        memory += self._files_in_memory()
        self._enforce(memory, threads)
        return Usage(memory, threads, ticks / _TICKS, self._hits + collections.Counter(self._group.hits()))

    def _enforce(self, memory: int, threads: int) -> None:
        limits, by_kernel = self._limits, self._group.folders
        if limits.memory and "memory" not in by_kernel and memory > limits.memory:
            self._kill_largest(limits.memory)
        if limits.pids and "pids" not in by_kernel:
            is_full = threads >= limits.pids * 0.95
            self._hits["pids"] += is_full and not self._was_full
            self._was_full = is_full
            if threads > limits.pids + 1:  # the rlimit does not bind root
                processes.signal_all([self._root], signal.SIGKILL)

    def _kill_largest(self, limit: int) -> None:
        """Kill the largest processes until the rest fit, as the kernel would. Shared pages count once."""
        sizes = {pid: _own_memory(pid) for pid in processes.process_tree(self._root)[1:]}
        while sizes and sum(sizes.values()) + self._files_in_memory() > limit:
            largest = max(sizes, key=sizes.__getitem__)
            self._hits["memory"] += 1
            processes.kill_and_wait([largest])
            del sizes[largest]

    def _files_in_memory(self) -> int:
        size = 0
        for folder in self._in_memory:
            with contextlib.suppress(OSError):
                size += shutil.disk_usage(folder).used
        return size


def _own_memory(pid: int) -> int:
    proportional = _sum_of(f"/proc/{pid}/smaps_rollup", "Pss_Anon", "Pss_Shmem")
    return proportional or _sum_of(f"/proc/{pid}/status", "RssAnon", "RssShmem")


def _sum_of(file: str, *fields: str) -> int:
    sizes = re.findall(rf"^(?:{'|'.join(fields)}):\s+(\d+) kB", procfs.read(file), re.MULTILINE)
    return 1024 * sum(map(int, sizes))
