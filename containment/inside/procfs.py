"""Reads /proc, on the host or in a sandbox. A process may end at any time, so what is gone reads as empty."""

import contextlib
import os
from collections.abc import Iterator


class ProcessStat:
    """The fields of /proc/PID/stat that containment uses."""

    def __init__(self, text: str) -> None:
        fields = text.rpartition(")")[2].split()  # the command's name may hold spaces and brackets
        self.state = fields[0]
        self.parent, self.group, self.session = map(int, fields[1:4])
        self.cpu_ticks = sum(map(int, fields[11:15]))  # with those of the children that it has reaped
        self.threads, self.resident_pages = int(fields[17]), int(fields[21])
        self.started = int(fields[19])


class MountEntry:
    """The fields of a line of /proc/PID/mountinfo that containment uses."""

    def __init__(self, line: str) -> None:
        fields = line.split(" ")
        self.device = os.makedev(*map(int, fields[2].split(":")))
        start, *escaped = fields[4].split("\\")
        self.point = start + "".join(chr(int(part[:3], 8)) + part[3:] for part in escaped)
        self.kind, self.source = fields[fields.index("-") + 1 :][:2]


def read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())
    return ""


def read_link(path: str) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(path)
    return ""


def names_in(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []


def links_in(folder: str) -> Iterator[str]:
    """Where the links in a folder lead, read one at a time: a process may hold a million descriptors."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from filter(None, (read_link(entry.path) for entry in entries))


def mounts_in(table: str = "/proc/self/mountinfo") -> list[MountEntry]:
    return [MountEntry(line) for line in read(table).split("\n")[:-1]]


def pids(proc: str = "/proc") -> list[int]:
    return [int(name) for name in names_in(proc) if name.isdigit()]


def stat(pid: int, proc: str = "/proc") -> ProcessStat | None:
    return ProcessStat(text) if (text := read(f"{proc}/{pid}/stat")) else None


def all_stats(proc: str = "/proc") -> dict[int, ProcessStat]:
    return {pid: found for pid in pids(proc) if (found := stat(pid, proc))}


def parent_of(pid: int) -> int:
    """0 if the process has gone, or its parent is outside this namespace."""
    return found.parent if (found := stat(pid)) else 0


def descendants(root: int) -> list[int]:
    """Parents first. It reads every process's stat, which any kernel has."""
    children: dict[int, list[int]] = {}
    for pid, each in all_stats().items():
        children.setdefault(each.parent, []).append(pid)
    found = [root]
    for pid in found:
        found += children.pop(pid, ())
    return found[1:]
