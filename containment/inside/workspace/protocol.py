"""The messages between the host and the confined helper, and how they are framed. Both ends import this.

A frame is a message's line, the length of its payload in four bytes, and the payload. The host sends one
request at a time. The helper replies with any number of items, then the request's answer or `RequestFailed`.
A file over CHUNK_SIZE travels in chunks, ahead of the frame that names it.
"""

from collections.abc import Mapping, Sequence
from typing import IO, Annotated, Generic, Literal, TypeVar

from ..messages import BadMessage, Message, Schema
from .entries import EXECUTABLE, FILE, LINK, MAX_FILE_SIZE, Entry
from .objects import OBJECT_NAME

VERSION = 1
HEARTBEAT_INTERVAL = 1.0  # seconds
DATABASE_BUSY = "a database kept changing"  # the error of a `CopySession` that may work later
_MAX_LINE = 16 << 20
NEW_OBJECTS = "new.pack"  # in the helper's own folder: a pack for the request that follows

Frame = tuple[Message, bytes]
Area = Literal["tree", "git", "own", "home", "output"]  # a folder that the helper may write
ObjectPlace = Literal["history", "own"]
UnsavedKind = Literal["ignored", "carried", "staged", "git", "dropped"]  # `reports.py` explains each
BlockDigests = tuple[int, bytes]  # a file's size, and the digest of each block; see `parcels.py`
ObjectName = Annotated[str, OBJECT_NAME.fullmatch]


class HelperNotice(Message, method="notice"):
    """A heartbeat, or with `has_changed` the news that `WatchFiles` awaits. It may come at any time."""

    has_changed: bool = False


class ReplyItem(Message):
    """A frame that comes ahead of a request's answer."""


class FileChunk(ReplyItem, method="chunk"):
    """The next part of a large file or of a pack, as the payload."""


class SentFile(ReplyItem, method="file"):
    """A file from the helper. Its content is the payload, or else the chunks before it."""

    path: Annotated[str, lambda path: "\0" not in path]
    mode: Annotated[str, (FILE, EXECUTABLE, LINK)] | None  # None if it is gone, or cannot be exported


class SentDelta(ReplyItem, method="delta"):
    """Like `SentFile`, from another machine. The payload is a delta; see `deltas.py`."""

    path: Annotated[str, lambda path: "\0" not in path]
    mode: Annotated[str, (FILE, EXECUTABLE, LINK)]
    has_base: bool  # it builds on the same path in the last checkpoint, and not on nothing


class SentMemoryFile(ReplyItem, method="memory"):
    name: str
    problem: str  # a key of `memory.PROBLEMS`; empty if the payload is its content


class HelperAnswer(Message):
    """The frame that ends a reply."""


class RequestDone(HelperAnswer, method="done"):
    pass


class RequestFailed(HelperAnswer, method="failed"):
    error: str
    errno: int | None
    path: str


class RawRefs(Message):
    """The agent's refs as its files spell them, not yet checked."""

    head: str
    refs: dict[str, str]
    stashes: list[tuple[str, str]]  # commit and message


class RefsRead(HelperAnswer, method="refs"):
    git: RawRefs | None  # None if the git directory is destroyed


class WorktreeScanned(HelperAnswer, method="scanned"):
    git: RawRefs | None
    has_linked: bool  # the agent has added worktrees
    nested: list[str]  # this and the next are as in `Checkpoint`
    skipped: list[str]


class LinkedHead(Message):
    """A worktree that the agent has added."""

    identity: str
    path: str
    head: ObjectName | None = None  # None if its commit cannot be read
    first: ObjectName | None = None  # the oldest of the agent's own commits there


class LinkedListed(HelperAnswer, method="linked"):
    worktrees: list[LinkedHead]


class UnsavedFound(HelperAnswer, method="unsaved"):
    names: dict[UnsavedKind, list[str]]


class FileReplaced(HelperAnswer, method="replaced"):
    is_done: bool  # False if the agent has written it meanwhile


class DiskMeasured(HelperAnswer, method="usage"):
    size: Annotated[int, range(1 << 80)]


class SessionCopied(HelperAnswer, method="copied"):
    left_out: list[str]  # too deep, or another user's
    not_moved: list[str]  # databases that still name the original's folder


class ParcelPacked(HelperAnswer, method="parcel"):
    is_last: bool


class IndexExamined(HelperAnswer, method="index"):
    is_plain: bool  # it can be made again from the commit


class StraysCleared(HelperAnswer, method="strays"):
    wrong: list[str]  # expected files that have to be written


class ReceivedListed(HelperAnswer, method="received"):
    trees: list[ObjectName]  # the latest that were sent, oldest first
    stand_ins: list[ObjectName]  # the blobs that were withheld


A = TypeVar("A", bound=HelperAnswer)


class HelperRequest(Message, Generic[A]):
    """A request whose answer is an `A`. The helper's `do_METHOD` carries it out."""


class OpenAreas(HelperRequest[RequestDone], method="open"):
    """Tells the helper its folders. It is the first request, and is never repeated."""

    folders: dict[Area, str]
    umask: int


class MakePaths(HelperRequest[RequestDone], method="make_paths"):
    area: Area
    folders: Sequence[str]
    files: Sequence[str] = ()


class WriteFile(HelperRequest[RequestDone], method="write"):
    area: Area
    path: str
    only_if_new: bool = False


class RemoveHomeFile(HelperRequest[RequestDone], method="remove_home"):
    path: str


class ConfigureGit(HelperRequest[RequestDone], method="configure"):
    core: Mapping[str, str]


class InjectFiles(HelperRequest[RequestDone], method="inject"):
    files: list[tuple[str, str, int]]  # path, mode and size; the payload is each one's content in turn
    tracked: list[str]


class ExpectTrees(HelperRequest[RequestDone], method="expect"):
    """Sets what scans compare with. The payload lists the last checkpoint, then files to save if ignored."""

    cut: int  # where the first listing ends
    has_base: bool  # False if the first is the only one
    passed_over: list[str]  # never saved: mount points and carried paths
    places: dict[str, Area]  # each area, by its path in the sandbox
    is_early: bool = False  # the areas are still being filled, so it counts only from `ApplyExpected`
    trees: Sequence[ObjectName] = ()  # in place of the listings; the payload is then a pack of what is new


class ApplyExpected(HelperRequest[RequestDone], method="apply_expected"): ...


class ScanWorktree(HelperRequest[WorktreeScanned], method="scan"):
    quick: bool


class ListLinked(HelperRequest[LinkedListed], method="linked"):
    had: list[str]  # here and below: commits that the host has, with their history; see `lent_tips`


class ScanLinked(HelperRequest[UnsavedFound], method="scan_linked"):
    identity: str  # the payload is the listing to compare with
    tree: ObjectName | None = None  # of the history, in place of that


class FindUnsaved(HelperRequest[UnsavedFound], method="unsaved"):
    carried: list[str]
    had: list[str]


class PackObjects(HelperRequest[RequestDone], method="pack"):
    wanted: list[str]
    had: list[str]
    is_thin: bool = False  # it may have deltas from objects of the history


class UploadChunk(HelperRequest[RequestDone], method="chunk"):
    is_first: bool


class ReplaceFile(HelperRequest[FileReplaced], method="replace"):
    path: str
    old: Entry | None
    new: Entry | None
    in_chunks: bool = False  # the content came by `UploadChunk`, not as the payload


class CarryFile(HelperRequest[RequestDone], method="carry"):
    path: str
    mode: str
    in_chunks: bool


class ExportFromArea(HelperRequest[RequestDone], method="export"):
    area: Area
    paths: list[str]


class ReadMemory(HelperRequest[RequestDone], method="memory"):
    path: str


class UnskipFiles(HelperRequest[RequestDone], method="unskip"):
    """Has git inside track files that were revealed. The payload is their paths, each ended by a NUL."""


class ReadRefs(HelperRequest[RefsRead], method="refs"):
    pass


class ClearLocks(HelperRequest[RequestDone], method="clear_locks"):
    pass


class ClearRefs(HelperRequest[RequestDone], method="clear_refs"):
    pass


class MeasureDisk(HelperRequest[DiskMeasured], method="usage"):
    pass


class WatchFiles(HelperRequest[RequestDone], method="watch"):
    pass


class CopySession(HelperRequest[SessionCopied], method="copy_session"):
    """Fills the empty areas from another session's. The payload is the worktree's new `.git`."""

    sources: dict[Area, str]
    overlays: list[tuple[str, str, str]]  # the source, the target, and what to call it
    is_live: bool  # its agent is running
    carried: list[str]
    branches: tuple[str, str] | None  # a ref, and its new name
    moved: tuple[str, str] | None  # both sessions' folders, if the agent sees its files at their real paths


class FileSelection(Message):
    """Which of an area's files travel: all but caches, and what the last checkpoint has."""

    area: Area
    skipped: list[str]  # these do not
    kept: list[str]  # these do in any case


class TakeInventory(HelperRequest[RequestDone], method="inventory"):
    """Yields a compressed `inventory.Inventory` as one chunk, unless nothing has changed."""

    area: Area
    selection: FileSelection | None  # None asks for what has changed since the last time


class PackParcel(HelperRequest[ParcelPacked], method="pack_parcel"):
    """Yields one parcel of these files, as a chunk."""

    area: Area
    wanted: dict[str, BlockDigests]  # empty for the next parcel of the same files


class UnpackParcel(HelperRequest[RequestDone], method="unpack_parcel"):
    is_last: bool


class ExamineIndex(HelperRequest[IndexExamined], method="examine_index"):
    commit: str  # the payload is the paths that are marked as absent, each ended by a NUL


class ClearStrays(HelperRequest[StraysCleared], method="clear_strays"):
    """Moves out of the worktree the files that would count as new work, and compares the others."""


class DropWithheld(HelperRequest[RequestDone], method="drop_withheld"):
    """Removes the agent's own copies of these lent blobs, which a repack makes, from its git directory."""

    blobs: list[ObjectName]


# The requests from here on are only for a helper on another machine.


class FilePiece(Message):
    place: ObjectPlace
    path: str
    offset: int
    size: int
    is_last: bool


class ReceiveFiles(HelperRequest[RequestDone], method="receive_files"):
    pieces: list[FilePiece]  # the payload is each one's content in turn


class CheckOutTree(HelperRequest[RequestDone], method="check_out"):
    """Adds NEW_OBJECTS, fills the empty worktree, and then does as `ResetIndex`."""

    tree: ObjectName
    commit: ObjectName | None
    withheld: list[ObjectName]


class ResetIndex(HelperRequest[RequestDone], method="reset_index"):
    commit: ObjectName | None  # the payload is the paths to mark as absent, each ended by a NUL


class ReplaceByDelta(HelperRequest[FileReplaced], method="replace_by_delta"):
    path: str
    old: Entry
    new: Entry


class ListReceived(HelperRequest[ReceivedListed], method="list_received"):
    pass


class ReplaceStandIns(HelperRequest[RequestDone], method="replace_stand_ins"):
    blobs: list[ObjectName]  # NEW_OBJECTS has them


class KeepObjects(HelperRequest[RequestDone], method="keep"):
    """Copies to the history what `PackObjects` sent, once the host has put it in its own."""

    wanted: list[str]
    had: list[str]


TO_HELPER = Schema(VERSION, *HelperRequest.__subclasses__())
FROM_HELPER = Schema(VERSION, HelperNotice, *ReplyItem.__subclasses__(), *HelperAnswer.__subclasses__())


def send(stream: IO[bytes], schema: Schema, message: Message, payload: bytes = b"") -> None:
    for part in (schema.encode(message) + len(payload).to_bytes(4), payload):
        view = memoryview(part)
        while view:
            view = view[stream.write(view) :]
    stream.flush()


def receive(stream: IO[bytes], schema: Schema) -> Frame | None:
    """Read a frame from a buffered stream. Returns None at its end, and raises BadMessage for bad input."""
    if not (line := stream.readline(_MAX_LINE)):
        return None
    message, length = schema.decode(line), stream.read(4)
    if (size := int.from_bytes(length)) > MAX_FILE_SIZE:
        raise BadMessage("a frame's payload is too large")
    payload = stream.read(size)
    return (message, payload) if (len(length), len(payload)) == (4, size) else None
