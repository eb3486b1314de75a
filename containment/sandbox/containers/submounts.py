"""Finds the file systems mounted within a read-only mount, which an engine omits or leaves writable."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from containment.inside import procfs
from containment.policy.plan import Mount


def submounts(read_only: Sequence[Mount], every: Sequence[Mount]) -> list[Mount]:
    """A read-only mount for each, unless another of `every` lies over its place."""
    points, found = _mount_points(), []
    for mount in read_only:
        folder = os.path.join(os.path.realpath(mount.source), "")
        for point in (point for point in points if point.startswith(folder) and os.path.exists(point)):
            target = mount.target / point.removeprefix(folder)
            above = (other.target for other in every if target.is_relative_to(other.target))
            if max(above, key=lambda path: len(path.parts)) == mount.target:
                found.append(Mount(Path(point), target))
    return found


def _mount_points() -> list[str]:
    lines = procfs.read("/proc/self/mountinfo").split("\n")[:-1]
    escaped = sorted({line.split(" ")[4] for line in lines})
    return [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point) for point in escaped]
