"""Works out what a sandbox would find at a path, without starting one, for `explain`.

The plan gives the mounts, and the project's files come from a worktree made as a session's is.
"""

import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from containment.policy.plan import HOME, Access, Mount, Plan
from containment.sandbox.filesystem import HOST_DEVICES, READABLE_WITHOUT_MOUNTS, TEMPORARY
from containment.session.planning import DryRun

_MAX_LINKS = 40
_ROOT = Path("/")


class ResolvedPath(NamedTuple):
    """A path inside the sandbox, with its links resolved."""

    path: Path
    mount: Mount | None = None  # the innermost that holds it
    source: Path | None = None  # the host's file that shows there
    is_made: bool = False  # by containment or the kernel, for the session alone

    @property
    def exists(self) -> bool:
        return self.is_made or bool(self.source and os.path.lexists(self.source))


class PathResolver:
    """Resolves paths as the sandbox's kernel would. It calls `worktree` only for a path in the project."""

    def __init__(
        self, dry_run: DryRun, root: Path, worktree: Callable[[], Path], *, has_mounts: bool
    ) -> None:
        plan = dry_run.plan
        self._root, self._worktree, self.has_mounts = root, worktree, has_mounts
        self._links = {**plan.links, Path("/var/tmp"): "../tmp"} if has_mounts else {}
        self._home_files = {HOME / name for name in dry_run.home_files} if has_mounts else set()
        mounts = _with_mounts(plan) if has_mounts else _without_mounts(plan, root)
        self.mounts = {mount.target: mount for mount in mounts}
        self._own = {
            mount.target for mount in self.mounts.values() if mount.source.is_relative_to(dry_run.folder)
        } | set(map(Path, TEMPORARY) if has_mounts else ())

    def find(self, path: Path) -> ResolvedPath:
        """Resolve a path. Links are followed as inside, where they may lead elsewhere than on the host."""
        here, pending, links = _ROOT, list(reversed(path.parts)), 0
        while pending:
            part = pending.pop()
            if part == "..":
                if not self._has_parent(here):
                    return ResolvedPath(path)
                here = here.parent
            elif (text := self._link_at(here / part)) is None:
                here /= part
            elif (links := links + 1) > _MAX_LINKS:
                return ResolvedPath(path)
            else:
                pending += reversed(Path(text).parts)
        return self._at(here)

    def elsewhere(self, real: Path) -> Iterator[ResolvedPath]:
        """The paths inside at which the host's file `real` may appear."""
        yield self.find(real)
        for mount in self.mounts.values():
            if mount.target not in self._own and real.is_relative_to(source := mount.source.resolve()):
                yield self.find(mount.target / real.relative_to(source))

    def parts_below(self, folder: Path) -> list[Path]:
        return [target for target in self.mounts if folder in target.parents]

    def access_to_new(self, path: Path) -> Access | None:
        """The access that a new file at `path` would have; None if none can be made."""
        nearest = next((each for each in map(self._at, path.parents) if each.exists), None)
        if not (nearest and (mount := nearest.mount)):
            return None
        if not self.has_mounts and nearest.path == mount.target and self._root in mount.target.parents:
            mount = self.mounts[self._root]  # a dependency folder is then one of the worktree's, with links
        is_open = not nearest.source or (nearest.source.is_dir() and permits(nearest.source, os.W_OK))
        return mount.access if is_open and mount.access is not Access.READ else None

    def _has_parent(self, folder: Path) -> bool:
        """Whether `..` works in `folder`. With no mounts, the worktree is not at the project's path."""
        if folder == self._root:
            return self.has_mounts
        if not self.has_mounts and not folder.is_relative_to(self._root):
            return folder.is_dir()
        return self._at(folder).exists or any(folder in path.parents for path in (*self.mounts, *self._links))

    def _link_at(self, path: Path) -> str | None:
        place = self._at(path)
        if path in self._links and not (place.mount and place.source):
            return self._links[path]
        source = place.source if self.has_mounts or place.mount else path
        return os.readlink(source) if source and os.path.islink(source) else None

    def _at(self, path: Path) -> ResolvedPath:
        mount = next(filter(None, map(self.mounts.get, (path, *path.parents))), None)
        if not mount:
            return ResolvedPath(path)
        below = path.relative_to(mount.target)
        if mount.target == self._root:
            return ResolvedPath(path, mount, self._worktree() / below)
        if mount.target in self._own:
            is_there = path == mount.target or any(file.is_relative_to(path) for file in self._home_files)
            return ResolvedPath(path, mount, is_made=is_there)
        if mount.origin == _GENERATED:
            return ResolvedPath(path, mount, is_made=path == mount.target)
        if mount.origin == _KERNEL and mount.target.name == "proc":
            is_there = os.path.exists(path) and not (below.parts and below.parts[0].isdigit())
            return ResolvedPath(path, mount, is_made=is_there)
        return ResolvedPath(path, mount, mount.source.resolve() / below)


_GENERATED = "a stand-in that containment writes; yours is not shown"
_KERNEL = "the sandbox's own"


def _devices() -> list[Mount]:
    return [Mount(path, path, Access.WRITE, _KERNEL) for path in map(Path, HOST_DEVICES)]


def _with_mounts(plan: Plan) -> list[Mount]:
    return [
        *(Mount(path, path, Access.WRITE, "empty, and the sandbox's own") for path in map(Path, TEMPORARY)),
        Mount(Path("/proc"), Path("/proc"), origin=_KERNEL),
        *_devices(),
        *(() if plan.image else plan.system),
        *plan.mounts,
        *(Mount(path, path, origin=_GENERATED) for path in plan.files),
    ]


def _without_mounts(plan: Plan, root: Path) -> list[Mount]:
    """What a backend without mounts allows: each source at its own path, and no overlays."""
    mounts = [
        *(Mount(path, path, origin="system") for path in map(Path, READABLE_WITHOUT_MOUNTS)),
        *_devices(),
    ]
    for mount in (*plan.system, *plan.mounts):
        is_layered = mount.access is Access.COPY_ON_WRITE
        if not (is_layered and mount.target.is_relative_to(HOME)):
            target = mount.target if mount.target.is_relative_to(root) else mount.source.resolve()
            mounts.append(
                dataclasses.replace(mount, target=target, access=Access.READ if is_layered else mount.access)
            )
    return mounts


def permits(path: Path, wanted: int) -> bool:
    """As `os.access`, for a process with no capabilities: inside, a file's mode binds root too."""
    if os.getuid():
        return os.access(path, wanted)

    def allows(each: Path, bit: int) -> bool:
        status = each.stat()
        return bool(status.st_mode >> (6 if status.st_uid == 0 else 3 if status.st_gid == 0 else 0) & bit)

    return allows(path, wanted) and all(allows(folder, os.X_OK) for folder in path.parents)
