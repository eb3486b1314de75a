"""Measures a container or microVM from within, for the relay."""

import os

from . import procfs
from .init_messages import Measurement


def measure() -> Measurement:
    stats = procfs.all_stats().values()
    return Measurement(
        memory=sum(each.resident_pages for each in stats) * os.sysconf("SC_PAGE_SIZE"),
        pids=sum(each.threads for each in stats),
        cpu_ms=sum(each.cpu_ticks for each in stats) * 1000 // os.sysconf("SC_CLK_TCK"),
        memory_hits=_cgroup_counter("oom_kill", v2="memory.events", v1="memory/memory.oom_control"),
        pids_hits=_cgroup_counter("max", v2="pids.events", v1="pids/pids.events"),
    )


def _cgroup_counter(name: str, *, v2: str, v1: str) -> int:
    words = (procfs.read(f"/sys/fs/cgroup/{v2}") or procfs.read(f"/sys/fs/cgroup/{v1}")).split()
    return int(words[words.index(name) + 1]) if name in words else 0
