"""Lays folders of unpacked packages under a sandbox's /usr, /etc and /opt, as read-only overlays.

The upper side of each overlay is what the sandbox shows at that place, never the host's folder. So the
system's files win, and nothing hidden reappears.
"""

import contextlib
import errno
import itertools
import os
from collections.abc import Collection, Iterator, Sequence

from .linux import BIND, NO_DEVICES, NO_SET_ID, READ_ONLY, RECURSIVE, REMOUNT, checked, libc, mount
from .procfs import MountEntry, mounts_in

_SOURCE = "packages"  # what the mount table calls these overlays
_FLAGS = READ_ONLY | NO_SET_ID | NO_DEVICES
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
                raise OSError(f"the sandbox has no {top} folder, and the package has files there")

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
            laid = self._cover(folder, [folder, *parts], covered)
        except OSError as error:
            # Without root, the kernel refuses a layer in which the host has mounts of its own, as in WSL.
            if error.errno != errno.EINVAL or not covered:
                raise
            stand_in, covered = self._stand_in_for(folder)
            laid = self._cover(folder, [stand_in, *parts], covered)
        for point in laid:
            if (within := _folders_in(parts, point.removeprefix(folder))) and os.path.isdir(point):
                self._add(point, within, beneath)

    def _cover(self, folder: str, layers: Sequence[str], covered: Sequence[str]) -> list[str]:
        """Returns those of the `covered` mounts that were laid again."""
        with self._held(layers) as lower, self._held(covered) as originals:
            mount(_SOURCE, folder, "overlay", _FLAGS, f"lowerdir={':'.join(lower)}")
            return [point for it, point in zip(originals, covered, strict=True) if self._bind(it, point)]

    def _bind(self, source: str, target: str) -> bool:
        try:
            mount(source, target, "", BIND | RECURSIVE)
        except FileNotFoundError:  # the host has deleted or replaced it, as `ldconfig` does with its cache
            if os.path.isfile(source):
                self._bind_copy(source, target)
            return False
        return True

    def _bind_copy(self, source: str, target: str) -> None:
        with open(source, "rb") as original, open(self._new_name(), "xb") as copy:
            os.fchmod(copy.fileno(), os.stat(source).st_mode & 0o555)
            while os.sendfile(copy.fileno(), original.fileno(), None, 1 << 30):
                pass
        mount(copy.name, target, "", BIND)
        mount("", target, "", REMOUNT | BIND | _FLAGS)

    def _new_name(self) -> str:
        return f"{self._spare}/made-{len(os.listdir(self._spare))}"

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
        os.mkdir(stand_in := self._new_name())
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

    def add_all(self, tops: Sequence[str], layers: Sequence[str]) -> None:
        """Find every place before the first mount, so that a refusal changes nothing."""
        points = {entry.point for entry in self.table()}
        closed = [it for it in points if any(is_within(it, mounted) for mounted in self._closed)]
        places = [place for top in tops for place in self._places(top, _folders_in(layers, top), closed)]
        for folder, parts, covered in places:
            self._cover(folder, [folder, *parts], covered)

    def _places(
        self, folder: str, parts: Sequence[str], closed: Collection[str]
    ) -> Iterator[tuple[str, Sequence[str], list[str]]]:
        """Go around the `closed` mounts where possible: one that is unmounted later loses its path."""
        if not parts or folder in closed or os.path.islink(folder) or not os.path.isdir(folder):
            return
        beneath = [point for point in closed if point.startswith(f"{folder}/")]
        names = {name for part in parts for name in os.listdir(part)}
        if beneath and names <= set(os.listdir(folder)):
            for name in sorted(names):
                yield from self._places(f"{folder}/{name}", _folders_in(parts, f"/{name}"), beneath)
            return
        for point in beneath:
            # gVisor binds no tree of mounts, and the agent could redirect a path within its own folders.
            if any(it.startswith(f"{point}/") for it in beneath):
                raise OSError(f"gVisor cannot add to {folder}, since {point} has mounts within it")
        yield folder, parts, list(filter(os.path.isdir, beneath))

    def _bind(self, source: str, target: str) -> bool:
        mount(f"{source}/.", target, "", BIND)  # older versions would mount the link itself
        return True


def _folders_in(layers: Sequence[str], path: str) -> list[str]:
    """`path` in each layer that has it as a folder. No link is followed: it could lead out of the layer."""
    found = list(layers)
    for name in path.split("/")[1:]:
        children = (f"{folder}/{name}" for folder in found)
        found = [child for child in children if os.path.isdir(child) and not os.path.islink(child)]
    return found
