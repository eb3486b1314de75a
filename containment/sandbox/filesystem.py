"""What the backends agree on about the files inside a sandbox or a confined helper."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from containment.host import system
from containment.host.provisions import Provisions
from containment.host.toolchains.programs import provide_program
from containment.inside import landlock
from containment.policy.plan import GRANTED_SOCKETS, GRANTS, Access, Limits, Mount, Plan

TEMPORARY = ("/tmp", "/dev/shm")
HOST_DEVICES = tuple(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty"))
# The plan has stand-ins for those in /etc, which a backend without mounts cannot put in place.
READABLE_WITHOUT_MOUNTS = ("/proc", "/etc/passwd", "/etc/group", "/etc/hosts", "/etc/nsswitch.conf")


def tmpfs_size(limits: Limits) -> int:
    return limits.memory // 2 if limits.memory else 4 << 30


def file_mode(content: bytes) -> int:
    """The mode of one of the plan's files: read-only, and executable if it is a script."""
    return 0o555 if content.startswith(b"#!") else 0o444


def uncovered(links: Mapping[Path, str], mounts: Sequence[Mount]) -> dict[Path, str]:
    """The symlinks that no mount lies over."""
    targets = {mount.target for mount in mounts}
    return {path: text for path, text in links.items() if targets.isdisjoint([path, *path.parents])}


def overlay_layers(scratch: Path) -> tuple[Path, Path]:
    """Make an overlay's upper and work folders."""
    layers = scratch / "upper", scratch / "work"
    for folder in layers:
        folder.mkdir(parents=True, exist_ok=True)
    return layers


def landlock_rights(plan: Plan) -> dict[str, int]:
    """Landlock rules that back up the mounts. They also keep sockets in read-only folders out of reach."""
    writable: list[Path | str] = [*TEMPORARY, "/dev", GRANTED_SOCKETS]
    writable += (mount.target for mount in plan.mounts if mount.access is not Access.READ)
    return {
        "/": landlock.READ,
        # Rules cannot be added later, so whether a grant is writable is left to its mount.
        str(GRANTS): landlock.EVERYTHING & ~landlock.CONNECT_SOCKET,
    } | dict.fromkeys(map(str, writable), landlock.EVERYTHING)


def helper_plan(base: Provisions, readable: Sequence[Path], writable: Sequence[Path], *, git: bool) -> Plan:
    """A confined helper's plan, on the system files in `base`. `git` adds the host's if they lack it."""
    mounts = [Mount(path, path) for path in readable] + [Mount(path, path, Access.WRITE) for path in writable]
    search = os.pathsep.join(system.SYSTEM_PATH)
    if git and (program := shutil.which("git")) and not shutil.which("git", path=search):
        mounts += provide_program(real := Path(program).resolve()).mounts
        search += f"{os.pathsep}{real.parent}"
    mounts = system.runtime().mounts + sorted(mounts, key=lambda mount: len(mount.target.parts))
    variables = {"PATH": search, "LANG": "C.UTF-8"}
    return Plan(
        "helper", (), Path("/"), variables, tuple(base.mounts), tuple(mounts), base.links, allow_ptrace=False
    )
