"""Puts a sandbox in a cgroup, v1 or v2, where this user is allowed to make one."""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

from containment.inside.procfs import read
from containment.policy.plan import Limits

_ROOT = Path("/sys/fs/cgroup")
_PERIOD = 100_000  # microseconds
_EVENTS = {"memory": (("memory.oom_control", "memory.events"), "oom_kill"), "pids": (("pids.events",), "max")}
_START_UNIT = (
    "org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager "
    "StartTransientUnit ssa(sv)a(sa(sv))"
)


class ControlGroup:
    """One sandbox's cgroup. `folders` has an entry for each limit that the kernel accepted."""

    def __init__(self, pid: int, limits: Limits) -> None:
        self.folders: dict[str, Path] = {}
        self._made: list[Path] = []
        self._name = f"containment-{os.getpid()}-{pid}"
        if (_ROOT / "cgroup.controllers").exists():
            self._join_unified(pid, limits)
        else:
            self._join_legacy(pid, limits)

    def hits(self) -> dict[str, int]:
        """How often each limit has killed or refused."""
        found = {}
        for limit, (files, counter) in _EVENTS.items():
            if folder := self.folders.get(limit):
                lines = "".join(read(str(folder / file)) for file in files).splitlines()
                found[limit] = sum(int(line.split()[1]) for line in lines if line.split()[0] == counter)
        return found

    def remove(self) -> None:
        for folder in self._made:
            with contextlib.suppress(OSError):
                folder.rmdir()

    def _join_legacy(self, pid: int, limits: Limits) -> None:
        settings = {
            ("memory", "memory"): limits.memory and {"memory.limit_in_bytes": limits.memory},
            ("pids", "pids"): limits.pids and {"pids.max": limits.pids},
            ("cpus", "cpu"): limits.cpus and {"cpu.cfs_quota_us": max(1000, int(limits.cpus * _PERIOD))},
        }
        for (limit, controller), values in settings.items():
            parent = _ROOT / controller / _cgroup_path(os.getpid(), controller)
            if values and self._enter(parent, pid, values):
                self.folders[limit] = parent / self._name
        if memory := self.folders.get("memory"):
            with contextlib.suppress(OSError):  # absent where swap is not accounted
                (memory / "memory.memsw.limit_in_bytes").write_text(str(limits.memory))

    def _join_unified(self, pid: int, limits: Limits) -> None:
        values = {
            "memory": ("memory.max", limits.memory),
            "pids": ("pids.max", limits.pids),
            "cpus": ("cpu.max", limits.cpus and f"{max(1000, int(limits.cpus * _PERIOD))} {_PERIOD}"),
        }
        if not self._ask_systemd(pid, limits):
            parent = _ROOT / _cgroup_path(os.getpid(), "")
            with contextlib.suppress(OSError):
                (parent / "cgroup.subtree_control").write_text("+memory +pids +cpu")
            self._enter(parent, pid, {file: value for file, value in values.values() if value})
        folder = _ROOT / _cgroup_path(pid, "")
        if folder.name.startswith(self._name):
            for limit, (file, value) in values.items():
                if value and read(str(folder / file))[:1].isdigit():
                    self.folders[limit] = folder

    def _enter(self, parent: Path, pid: int, values: "dict[str, int] | dict[str, int | str]") -> bool:
        if not os.access(parent, os.W_OK):
            return False
        _remove_stale(parent)
        folder = parent / self._name
        try:
            folder.mkdir(exist_ok=True)
            self._made.append(folder)
            for file, value in (values | {"cgroup.procs": pid}).items():
                (folder / file).write_text(str(value))
        except OSError:
            return False
        return True

    def _ask_systemd(self, pid: int, limits: Limits) -> bool:
        """Have systemd put the process in a transient scope, as `systemd-run --scope` does."""
        if not Path("/run/systemd/system").exists() or not (busctl := shutil.which("busctl")):
            return False
        numbers = {
            "MemoryMax": limits.memory,
            "MemorySwapMax": limits.memory and 1,
            "TasksMax": limits.pids,
            "CPUQuotaPerSecUSec": limits.cpus and int(limits.cpus * 1_000_000),
        }
        properties = [("PIDs", "au", "1", str(pid)), ("CollectMode", "s", "inactive-or-failed")]
        properties += [(name, "t", str(number)) for name, number in numbers.items() if number]
        bus = "--user" if os.getuid() else "--system"
        call = [busctl, bus, "--timeout=2", "call", *_START_UNIT.split(), f"{self._name}.scope", "fail"]
        # Without OOMPolicy, known from version 253, systemd ends the whole scope when one process is killed.
        for wanted in ([*properties, ("OOMPolicy", "s", "continue")], properties):
            words = [str(len(wanted)), *(word for each in wanted for word in each), "0"]
            if subprocess.run([*call, *words], capture_output=True).returncode == 0:
                deadline = time.monotonic() + 1
                while self._name not in _cgroup_path(pid, "") and time.monotonic() < deadline:
                    time.sleep(0.002)
                return True
        return False


def _cgroup_path(pid: int, controller: str) -> str:
    for line in read(f"/proc/{pid}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return path.lstrip("/")
    return ""


def _remove_stale(parent: Path) -> None:
    """Remove the groups of supervisors that were killed. One that is in use cannot be removed."""
    for folder in parent.glob("containment-*-*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > 60:
                folder.rmdir()
