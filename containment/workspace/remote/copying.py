"""Copies to the other machine, and back, the files that no checkpoint has. What comes back is hostile."""

import contextlib
import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.messages import BadMessage
from containment.inside.workspace import deltas, parcels, protocol
from containment.inside.workspace.entries import folders_of, is_dot_git, is_under, parents_of
from containment.inside.workspace.inventory import (
    INVENTORY,
    LIMITS,
    MAX_BYTES,
    MAX_ENCODED,
    MAX_FILES,
    OWN_NOTES,
    FileStatus,
    Inventory,
    InventoryTaker,
    WhyLeft,
)
from containment.inside.workspace.nofollow import NoFollowFolder
from containment.inside.workspace.protocol import Area, BlockDigests, FileSelection
from containment.text import plain
from containment.workspace.helper import HelperClient

SHOWN_AS = {"tree": "", "git": ".git/", "home": "~/", "output": "/output/", "own": ""}
_LARGEST_REQUEST = 4 << 20
Lock = contextlib.AbstractContextManager[object]


def inventory_to_send(folder: Path, selection: FileSelection, saved: Collection[str] = ()) -> InventoryTaker:
    """List an area here. Raises beyond the limits: what did not go over would later seem deleted."""
    taken = InventoryTaker(NoFollowFolder(str(folder)), selection, saved).take()
    for path in (path for path, why in taken.left.items() if why == "limit"):
        raise ContainmentError(
            f"At {SHOWN_AS[selection.area]}{plain(path)}, the files that no checkpoint holds pass the limit "
            f"of {LIMITS} for another machine.",
            "Carry less, or use a backend on this machine.",
        )
    return taken


def send_files(
    helper: HelperClient, folders: Mapping[Area, Path], files: Mapping[Area, Collection[str]]
) -> None:
    """Copy these files into areas that are empty but for the checkpoint."""
    frames = (
        frame
        for area, paths in files.items()
        for path in paths
        for frame in parcels.frames_of(area, NoFollowFolder(str(folders[area])), path, parcels.NO_BLOCKS)
    )
    for parcel, is_last in parcels.pack(frames):
        helper.ask(protocol.UnpackParcel(is_last), parcel)


class AreaFetcher:
    """Makes a folder here like an area there, again and again. Nothing else may write it meanwhile."""

    def __init__(self, folder: Path, selection: FileSelection, lock: Lock) -> None:
        """It holds `lock` for each request, and not between them, so that checkpoints get their turn."""
        self._folder, self._selection, self._lock = NoFollowFolder(str(folder)), selection, lock
        self._area = selection.area
        self._ours: dict[str, FileStatus] = {}
        self._is_listed_here = False
        self._theirs: dict[str, FileStatus] = {}
        self._left: dict[str, WhyLeft] = {}
        self._wanted: dict[str, FileStatus] = {}  # what has yet to arrive
        self._refused: list[str] = []
        self._listed_by: HelperClient | None = None
        self._is_current = False  # all of the last inventory has arrived

    def list_here(self, selection: FileSelection, saved: Collection[str] = ()) -> None:
        """Look at the folder anew, after something else has written it. A checkpoint has `saved`."""
        if selection != self._selection:
            self._selection, self._listed_by = selection, None
        self._saved_folders = {"", *folders_of(saved)}
        known, self._ours = self._ours, InventoryTaker(self._folder, selection, saved).take().files
        for path, status in known.items():
            if found := self._ours.get(path):
                self._ours[path] = status if status[:3] == found[:3] else found
            elif path in saved or path in self._saved_folders or path in selection.skipped:
                continue
            elif self._folder.status(path):  # sent as work, though it is a cache or past the limit
                self._ours[path] = status
        self._sizes = {path: status[1] for path, status in self._ours.items()}
        self._total = sum(self._sizes.values())
        self._is_listed_here, self._is_current = True, False

    @property
    def left(self) -> dict[str, WhyLeft]:
        """What the last `fetch` did not bring, and why."""
        return {**dict.fromkeys([*self._refused, *self._wanted], "unusable"), **self._left}

    def fetch(
        self, helper: HelperClient, should_stop: Callable[[], bool] = bool, largest_new: int = MAX_BYTES
    ) -> int:
        """Returns how many bytes travelled. A file over `largest_new` comes only if it has come before."""
        if not self._is_listed_here:
            self.list_here(self._selection)
        try:
            is_current, self._is_current = self._is_current and helper is self._listed_by, False
            if not (moved := self._update_inventory(helper)) and is_current:
                self._is_current = True
                return 0
            theirs = self._acceptable()
            self._wanted = {path: status for path, status in theirs.items() if status != self._ours.get(path)}
            self._remove([path for path in self._ours if self._is_in_the_way(path, theirs)])
            for batch in self._batches(largest_new):
                moved += self._fetch_batch(helper, batch, should_stop)
                if should_stop():
                    return moved
            self._remove([path for path in self._ours.keys() - theirs.keys() if self._is_deleted(path)])
            self._is_current = not self._wanted
        except BadMessage as error:
            raise ContainmentError(f"The other machine sent what it must not: {error}.") from None
        return moved

    def _ask(self, helper: HelperClient, request: protocol.HelperRequest[protocol.A]) -> tuple[bytes, object]:
        with self._lock:
            frames = list(helper.stream(request))
        return frames[0][1], frames[-1][0]

    def _update_inventory(self, helper: HelperClient) -> int:
        is_known, self._listed_by = helper is self._listed_by, None
        if not is_known:
            self._theirs, self._left = {}, {}
        packed, _ = self._ask(
            helper, protocol.TakeInventory(self._area, None if is_known else self._selection)
        )
        if packed:
            news = INVENTORY.decode(deltas.decompress(packed, MAX_ENCODED + (1 << 20)))
            assert isinstance(news, Inventory)
            self._theirs = {path: status for path, status in (self._theirs | news.files).items() if status}
            self._left = self._left if news.left is None else news.left
            if len(self._theirs) > MAX_FILES or sum(map(len, self._theirs)) > MAX_ENCODED:
                raise BadMessage("it lists too many files")
        self._listed_by = helper
        return len(packed)

    def _acceptable(self) -> dict[str, FileStatus]:
        """Leave out what is the host's to write, and what lies in no folder: behind a link, say."""
        accepted, folders, skipped = {}, set(self._saved_folders), set(self._selection.skipped)
        self._refused = []
        for path, status in sorted(self._theirs.items()):
            parent = path.rpartition("/")[0]
            is_ours = (self._area == "tree" and not parent and is_dot_git(path)) or (
                self._area == "own" and (path not in OWN_NOTES or not stat.S_ISREG(status[0]))
            )
            if is_ours or path in skipped or path in self._saved_folders or parent not in folders:
                self._refused.append(path)
            else:
                accepted[path] = status
                folders.update([path] if stat.S_ISDIR(status[0]) else ())
        return accepted

    def _is_in_the_way(self, path: str, theirs: Mapping[str, FileStatus]) -> bool:
        """Whether a file is to become a folder, or the other way round."""
        if path in theirs:
            return stat.S_ISDIR(theirs[path][0]) != stat.S_ISDIR(self._ours[path][0])
        return any(it in theirs and not stat.S_ISDIR(theirs[it][0]) for it in parents_of(path))

    def _is_deleted(self, path: str) -> bool:
        is_needed_log = path.endswith(parcels.DATABASE_FILES) and path.rpartition("-")[0] in self._wanted
        return not (is_needed_log or "" in self._left or is_under(path, self._left.keys()))

    def _remove(self, paths: list[str]) -> None:
        for path in sorted(paths, reverse=True):
            if stat.S_ISDIR(self._ours[path][0]):
                parent, _, name = path.rpartition("/")
                with contextlib.suppress(OSError), self._folder.folder(parent, write=True) as descriptor:
                    os.rmdir(name, dir_fd=descriptor)  # unless it holds a cache of an earlier run's
            else:
                self._folder.remove(path, prune=False)
            self._total -= self._sizes.pop(path)
            del self._ours[path]

    def _batches(self, largest_new: int) -> Iterator[dict[str, BlockDigests]]:
        """Small files first, and git's index after the objects that it names."""
        batch, room = {}, _LARGEST_REQUEST
        for path in sorted(self._wanted, key=lambda path: (path == "index", self._wanted[path][1], path)):
            has_older = path in self._ours and stat.S_ISREG(self._ours[path][0])
            if not has_older and self._wanted[path][1] > largest_new:
                continue
            batch[path] = parcels.block_digests(self._folder, path) if has_older else parcels.NO_BLOCKS
            if (room := room - 12 * len(path) - 2 * len(batch[path][1])) < 0:
                yield batch
                batch, room = {}, _LARGEST_REQUEST
        if batch:
            yield batch

    def _fetch_batch(
        self, helper: HelperClient, batch: dict[str, BlockDigests], should_stop: Callable[[], bool]
    ) -> int:
        due, moved = set(batch), 0

        def admit(file: parcels.FileBegins) -> None:
            if file.area != self._area or file.path not in due:
                raise BadMessage("a file was not asked for")
            if stat.S_ISDIR(file.mode) != stat.S_ISDIR(self._wanted[file.path][0]):
                raise BadMessage("a file has become a folder, or a folder a file")
            if self._total + file.size > 2 * MAX_BYTES or len(self._ours) > 2 * MAX_FILES:
                raise BadMessage(f"the files pass the limit of {LIMITS}")
            due.remove(file.path)

        with contextlib.closing(parcels.Unpacker({self._area: self._folder}, admit, self._note)) as unpacker:
            while not should_stop():
                parcel, answer = self._ask(helper, protocol.PackParcel(self._area, {} if moved else batch))
                assert isinstance(answer, protocol.ParcelPacked)
                unpacker.unpack(parcel, is_last=answer.is_last)
                moved += len(parcel)
                if answer.is_last:
                    break
        return moved

    def _note(self, file: parcels.FileBegins) -> None:
        self._ours[file.path] = self._wanted.pop(file.path)
        self._total += file.size - self._sizes.get(file.path, 0)
        self._sizes[file.path] = file.size
