"""The helper's side of moving a session's files between two machines. `workspace.remote` is the host's."""

import contextlib
import os
import stat
import zlib
from collections.abc import Iterator

from . import protocol
from .entries import POPULATED_MARKER
from .file_copy import SQLITE_LOGS, SQLITE_START, copy_database, open_plain
from .inventory import INVENTORY, FileStatus, Inventory, InventoryTaker, WhyLeft, status_of
from .nofollow import NoFollowFolder
from .parcels import DATABASE_FILES, FileBegins, Unpacker, content_frames, frames_of, pack
from .protocol import Area, BlockDigests, Frame
from .server import HelperServer, send_frame

try:
    import sqlite3
except ImportError:  # an image's Python may lack it
    sqlite3 = None  # type: ignore[assignment]


class TransferServer(HelperServer):
    """The helper on the other machine, which also takes and gives files in parcels."""

    def __init__(self, folders: dict[Area, str]) -> None:
        super().__init__(folders)
        self._unpacker = Unpacker(self._areas)
        self._selections: dict[Area, protocol.FileSelection] = {}
        self._told: dict[Area, tuple[dict[str, FileStatus], dict[str, WhyLeft]]] = {}
        self._parcels: dict[Area, Iterator[tuple[bytes, bool]]] = {}

    def do_unpack_parcel(self, request: protocol.UnpackParcel, parcel: bytes) -> None:
        self._unpacker.unpack(parcel, is_last=request.is_last)
        if request.is_last:  # whatever is newer than this, the agent has touched
            self._areas["own"].write(POPULATED_MARKER, b"")

    def do_inventory(self, request: protocol.TakeInventory, payload: bytes) -> None:
        area = request.area
        if request.selection:
            self._selections[area], self._told[area] = request.selection, ({}, {})
        saved = self._scanner.previous if area == "tree" else {}
        marker = self._areas["own"].status(POPULATED_MARKER)
        arrived = marker.st_mtime_ns if marker else 0
        taken = InventoryTaker(self._areas[area], self._selections[area], saved, arrived).take()
        files, (before, left_before) = taken.files, self._told[area]
        _fold_logs(self._areas[area], files)
        self._told[area] = files, taken.left
        changed = {path: files.get(path) for path in {*files, *before} if files.get(path) != before.get(path)}
        inventory = Inventory(changed, None if taken.left == left_before else taken.left)
        if changed or inventory.left is not None:
            send_frame(protocol.FileChunk(), zlib.compress(INVENTORY.encode(inventory)))

    def do_pack_parcel(self, request: protocol.PackParcel, payload: bytes) -> protocol.ParcelPacked:
        if request.wanted:
            self._parcels[request.area] = pack(self._frames(request.area, request.wanted))
        parcel, is_last = next(self._parcels[request.area])
        send_frame(protocol.FileChunk(), parcel)
        return protocol.ParcelPacked(is_last)

    def _frames(self, area: Area, wanted: dict[str, BlockDigests]) -> Iterator[Frame]:
        folder = self._areas[area]
        for path, had in wanted.items():
            if not _is_database(folder, path):
                yield from frames_of(area, folder, path, had)
                continue
            with contextlib.suppress(OSError), self._snapshot(area, path) as (file, original):
                status = os.fstat(file)
                mode, _, modified, _ = status_of(original)
                begins = FileBegins(area, path, mode, status.st_size, modified, bool(had[0]), True)
                yield from content_frames(begins, file, status, had)

    @contextlib.contextmanager
    def _snapshot(self, area: Area, path: str) -> Iterator[tuple[int, os.stat_result]]:
        """Open a copy of a database that holds its logs too, so that one rename puts it in place."""
        (parent, _, name), own, place = path.rpartition("/"), self._areas["own"], f"snapshots/{area}"
        with contextlib.ExitStack() as stack:
            for each in own.list(place):  # of a helper that was killed
                own.remove(f"{place}/{each}", prune=False)
            target = stack.enter_context(own.folder(place, make=True))
            with self._areas[area].folder(parent) as source:
                original = os.lstat(name, dir_fd=source)
                copy_database(source, target, name, path)
            if len(copies := os.listdir(target)) > 1:
                for each in copies:
                    os.chmod(each, 0o600, dir_fd=target)
                _apply_logs(f"{own.root}/{place}/{name}")
            stack.callback(os.close, file := open_plain(target, name)[0])
            os.unlink(name, dir_fd=target)
            yield file, original


def _is_database(folder: NoFollowFolder, path: str) -> bool:
    """Whether it is a SQLite database, and this Python can read it. If not, its logs travel as files."""
    parent, _, name = path.rpartition("/")
    with contextlib.suppress(OSError), folder.folder(parent) as descriptor:
        opened = open_plain(descriptor, name)[0]
        with open(opened, "rb", 0) as file:
            return file.read(len(SQLITE_START)) == SQLITE_START and sqlite3 is not None
    return False


def _fold_logs(folder: NoFollowFolder, files: dict[str, FileStatus]) -> None:
    """List each database without its logs, and as touched whenever one of them was."""
    for log in [path for path in files if path.endswith(DATABASE_FILES)]:
        database = log.rpartition("-")[0]
        if database in files and stat.S_ISREG(files[log][0]) and _is_database(folder, database):
            (mode, size, modified, touched), log_touched = files[database], files.pop(log)[3]
            if log.endswith(SQLITE_LOGS):
                files[database] = mode, size, modified, max(touched, log_touched, 1)


def _apply_logs(database: str) -> None:
    try:
        with contextlib.closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA schema_version")  # reading rolls a journal back
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.Error as error:
        raise OSError(str(error)) from None
