"""Finds the file systems mounted within a read-only mount, which an engine omits or leaves writable."""

import os
from collections.abc import Sequence
from pathlib import Path

from containment.inside import procfs
from containment.policy.plan import Mount


def submounts(read_only: Sequence[Mount], every: Sequence[Mount]) -> list[Mount]:
    """A read-only mount for each, unless another of `every` lies over its place."""
    points, found = sorted({entry.point for entry in procfs.mounts_in()}), []
    for mount in read_only:
        folder = os.path.join(os.path.realpath(mount.source), "")
        for point in (point for point in points if point.startswith(folder) and os.path.exists(point)):
            target = mount.target / point.removeprefix(folder)
            above = (other.target for other in every if target.is_relative_to(other.target))
            if max(above, key=lambda path: len(path.parts)) == mount.target:
                found.append(Mount(Path(point), target))
    return found
