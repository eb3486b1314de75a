"""Lays folders of unpacked packages under a sandbox's /usr, /etc and /opt, as read-only overlays.

The upper side of each overlay is what the sandbox shows at that place, never the host's folder. So the
system's files win, and nothing hidden reappears.
"""

import contextlib
import errno
import itertools
import os
from collections.abc import Collection, Iterator, Sequence

from .linux import BIND, NO_DEVICES, NO_SET_ID, READ_ONLY, RECURSIVE, checked, libc, mount
from .procfs import MountEntry, mounts_in

_SOURCE = "packages"  # what the mount table calls these overlays
_DETACH = 2


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


class Overlays:
    """Makes and removes the overlays in this process's mount namespace.

    `own` leads to this process's folder in /proc. Nothing is added within the `closed` mounts. `spare` is an
    empty folder to work in.
    """

    def __init__(self, own: str, closed: Collection[str], spare: str = "") -> None:
        self._own, self._closed, self._spare = own, closed, spare

    def table(self) -> list[MountEntry]:
        return mounts_in(f"{self._own}/mountinfo")

    def is_ours(self, entry: MountEntry) -> bool:
        return (entry.kind, entry.source) == ("overlay", _SOURCE)

    def check(self, tops: Sequence[str]) -> None:
        for top in tops:
            if not os.path.isdir(top) or os.path.islink(top):
                raise OSError(f"the image has no {top} folder, and the package has files there")

    def remove(self, top: str) -> None:
        """Unmount down to what the sandbox had at its start. The lowest of ours is always an overlay."""
        stack = [entry for entry in self.table() if entry.point == top]
        for _ in itertools.dropwhile(lambda entry: not self.is_ours(entry), stack):
            checked(libc.umount2(os.fsencode(top), _DETACH), top)

    def add(self, top: str, layers: Sequence[str]) -> None:
        points = {entry.point for entry in self.table() if entry.point.startswith(f"{top}/")}
        self._add(top, _folders_in(layers, top), points)

    def _add(self, folder: str, parts: Sequence[str], points: Collection[str]) -> None:
        """Cover `folder` with an overlay on `parts`, and lay again what was mounted beneath it."""
        if not parts or any(is_within(folder, mounted) for mounted in self._closed):
            return
        beneath = [point for point in points if point.startswith(f"{folder}/")]
        prefixes = tuple(f"{point}/" for point in beneath)
        covered = [it for it in beneath if not it.startswith(prefixes)]
        try:
            self._cover(folder, [folder, *parts], covered)
        except OSError as error:
            # Without root, the kernel refuses a layer in which the host has mounts of its own, as in WSL.
            if error.errno != errno.EINVAL or not covered:
                raise
            stand_in, covered = self._stand_in_for(folder)
            self._cover(folder, [stand_in, *parts], covered)
        for point in covered:
            if (within := _folders_in(parts, point.removeprefix(folder))) and os.path.isdir(point):
                self._add(point, within, beneath)

    def _cover(self, folder: str, layers: Sequence[str], covered: Sequence[str]) -> None:
        with self._held(layers) as lower, self._held(covered) as originals:
            mount(
                _SOURCE, folder, "overlay", READ_ONLY | NO_SET_ID | NO_DEVICES, f"lowerdir={':'.join(lower)}"
            )
            for original, point in zip(originals, covered, strict=True):
                self._bind(original, point)

    def _bind(self, source: str, target: str) -> None:
        mount(source, target, "", BIND | RECURSIVE)

    @contextlib.contextmanager
    def _held(self, paths: Sequence[str]) -> Iterator[list[str]]:
        """Names that still lead to these paths once they are covered, and have no comma or colon."""
        with contextlib.ExitStack() as opened:
            names = []
            for path in paths:
                opened.callback(os.close, descriptor := os.open(path, os.O_PATH | os.O_NOFOLLOW))
                names.append(f"{self._own}/fd/{descriptor}")
            yield names

    def _stand_in_for(self, folder: str) -> tuple[str, list[str]]:
        """A folder with the same links, and a place to mount each other entry. Also returns those entries."""
        os.mkdir(stand_in := f"{self._spare}/stand-in-{len(os.listdir(self._spare))}")
        entries = []
        for entry in list(os.scandir(folder)):
            if entry.is_symlink():
                os.symlink(os.readlink(entry), f"{stand_in}/{entry.name}")
            else:
                (os.mkdir if entry.is_dir() else os.mknod)(f"{stand_in}/{entry.name}")
                entries.append(entry.path)
        return stand_in, entries


class GvisorOverlays(Overlays):
    """gVisor's overlay shows what is mounted within its layers, so only `closed` mounts are laid again."""

    def is_ours(self, entry: MountEntry) -> bool:
        return entry.kind == "overlay"  # it does not keep the source's name

    def remove(self, top: str) -> None:
        for entry in reversed(self.table()):
            if self.is_ours(entry) and is_within(entry.point, top):
                checked(libc.umount2(os.fsencode(entry.point), _DETACH), entry.point)

    def _add(self, folder: str, parts: Sequence[str], points: Collection[str]) -> None:
        """Go around the `closed` mounts where possible: one that is unmounted later loses its path."""
        if not parts or folder in self._closed or os.path.islink(folder) or not os.path.isdir(folder):
            return
        beneath = [point for point in points if point.startswith(f"{folder}/")]
        closed = [it for it in beneath if any(is_within(it, mounted) for mounted in self._closed)]
        names = {name for part in parts for name in os.listdir(part)}
        if closed and names <= set(os.listdir(folder)):
            for name in sorted(names):
                self._add(f"{folder}/{name}", _folders_in(parts, f"/{name}"), beneath)
        else:
            self._cover(folder, [folder, *parts], sorted(filter(os.path.isdir, closed)))

    def _bind(self, source: str, target: str) -> None:
        mount(f"{source}/.", target, "", BIND)  # older versions would mount the link itself


def _folders_in(layers: Sequence[str], path: str) -> list[str]:
    """`path` in each layer that has it as a folder. No link is followed: it could lead out of the layer."""
    found = list(layers)
    for name in path.split("/")[1:]:
        children = (f"{folder}/{name}" for folder in found)
        found = [child for child in children if os.path.isdir(child) and not os.path.islink(child)]
    return found
