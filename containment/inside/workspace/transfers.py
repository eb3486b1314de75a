"""The helper's side of moving a session's files between two machines. `workspace.remote` is the host's."""

import contextlib
import os
import re
import stat
import zlib
from collections.abc import Iterator

from . import deltas, protocol
from .entries import MAX_IN_MEMORY, POPULATED_MARKER, Listing
from .file_copy import SQLITE_LOGS, SQLITE_START, copy_database, open_plain
from .inventory import INVENTORY, FileStatus, Inventory, InventoryTaker, WhyLeft, status_of
from .nofollow import NoFollowFolder
from .objects import Content, blob_id
from .parcels import DATABASE_FILES, FileBegins, Unpacker, content_frames, frames_of, pack
from .protocol import Area, BlockDigests, Frame
from .server import HelperServer, send_frame

try:
    import sqlite3
except ImportError:  # an image's Python may lack it
    sqlite3 = None  # type: ignore[assignment]

_BASES, _MOST_BASES = "bases", 32  # in the helper's own folder: large files as they last travelled
_LOOSE_OBJECT = re.compile(r"objects/([0-9a-f]{2})/([0-9a-f]{38,62})")


class TransferServer(HelperServer):
    """The helper on the other machine, which also takes and gives files in parcels and as deltas."""

    def __init__(self, folders: dict[Area, str]) -> None:
        super().__init__(folders)
        self._unpacker = Unpacker(self._areas)
        self._selections: dict[Area, protocol.FileSelection] = {}
        self._told: dict[Area, tuple[dict[str, FileStatus], dict[str, WhyLeft]]] = {}
        self._parcels: dict[Area, Iterator[tuple[bytes, bool]]] = {}
        self._before_scan: Listing = {}

    def do_scan(self, request: protocol.ScanWorktree, payload: bytes) -> protocol.WorktreeScanned:
        self._before_scan = dict(self._scanner.previous)
        return super().do_scan(request, payload)

    def _send_change(self, path: str, mode: str | None, content: Content) -> None:
        if not (mode and isinstance(content, bytes) and len(content) in deltas.WORTH_A_DELTA):
            super()._send_change(path, mode, content)
            return
        old = self._base_named(entry[1]) if (entry := self._before_scan.get(path)) else b""
        send_frame(protocol.SentDelta(path, mode, bool(old)), deltas.encode(old, content))
        self._keep_as_base(self._scanner.previous[path][1], content)

    def do_replace_by_delta(self, request: protocol.ReplaceByDelta, delta: bytes) -> protocol.FileReplaced:
        with self._areas["tree"].opened(request.path) as found:
            old = found and found[1]
        if not isinstance(old, bytes) or blob_id(old, self._git.object_format) != request.old[1]:
            return protocol.FileReplaced(False)
        self._keep_as_base(request.new[1], new := deltas.decode(old, delta))
        return self.do_replace(protocol.ReplaceFile(request.path, request.old, request.new), new)

    def _base_named(self, blob: str) -> bytes:
        """Find a blob's content, or else return nothing. One that was kept is not needed again."""
        own, content = self._areas["own"], b""
        with contextlib.suppress(OSError):
            if blob and (found := own.read(f"{_BASES}/{blob}")):
                own.remove(f"{_BASES}/{blob}", prune=False)
                content = found[1]
            elif int(self._trees.run("cat-file", "-s", blob)) <= MAX_IN_MEMORY:
                content = self._trees.run("cat-file", "blob", blob)
        return content if blob_id(content, self._git.object_format) == blob else b""

    def _keep_as_base(self, blob: str, content: bytes) -> None:
        own = self._areas["own"]
        with contextlib.suppress(OSError):  # a full disk must not stop a checkpoint
            own.write(f"{_BASES}/{blob}", content)
            kept = own.list(_BASES)
            for name in sorted(kept, key=lambda name: kept[name].st_mtime_ns)[:-_MOST_BASES]:
                own.remove(f"{_BASES}/{name}", prune=False)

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
        if area == "git":
            self._leave_out_saved_objects(files)
        self._told[area] = files, taken.left
        changed = {path: files.get(path) for path in {*files, *before} if files.get(path) != before.get(path)}
        inventory = Inventory(changed, None if taken.left == left_before else taken.left)
        if changed or inventory.left is not None:
            send_frame(protocol.FileChunk(), zlib.compress(INVENTORY.encode(inventory)))

    def _leave_out_saved_objects(self, files: dict[str, FileStatus]) -> None:
        """Those of the agent's commits have come home with a checkpoint, and are lent from the history."""
        loose = {it[1] + it[2]: it[0] for it in map(_LOOSE_OBJECT.fullmatch, files) if it}
        for name in loose.keys() - self._git.not_in_history(loose):
            del files[loose[name]]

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
