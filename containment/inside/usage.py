"""What the processes of this namespace use, and how often their cgroup's limits were met."""

import contextlib
import os

# The file under cgroup v2, the file under v1, and the line of it that counts.
_COUNTERS = {
    "memory": ("memory.events", "memory/memory.oom_control", "oom_kill"),
    "pids": ("pids.events", "pids/pids.events", "max"),
}


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read().decode("latin-1")
    return ""


def processes() -> dict[int, list[str]]:
    """By pid, the fields of its `stat` from the third on: state, parent, …"""
    names = filter(str.isdigit, os.listdir("/proc"))
    found = {int(name): _read(f"/proc/{name}/stat").rpartition(")")[2].split() for name in names}
    return {pid: fields for pid, fields in found.items() if fields}


def measure() -> dict[str, int]:
    stats = processes().values()
    usage = {
        "memory": sum(int(fields[21]) for fields in stats) * os.sysconf("SC_PAGE_SIZE"),
        "pids": sum(int(fields[17]) for fields in stats),
        "cpu_ms": sum(int(n) for fields in stats for n in fields[11:15]) * 1000 // os.sysconf("SC_CLK_TCK"),
    }
    for limit, (new, old, name) in _COUNTERS.items():
        words = (_read(f"/sys/fs/cgroup/{new}") or _read(f"/sys/fs/cgroup/{old}")).split()
        usage[f"{limit}_hits"] = int(dict(zip(words[::2], words[1::2], strict=False)).get(name, 0))
    return usage
