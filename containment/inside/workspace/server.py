"""The helper's main loop, and its handlers for the host's requests."""

import contextlib
import itertools
import os
import select
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ..messages import Message
from . import entries, memory, protocol, unsaved
from .copies import IN_GIT
from .linked import LinkedWorktrees
from .objects import Content, blob_id, chunks, size_of
from .receiving import ObjectReceiver
from .refs import check_objects, read_refs
from .scan import WorktreeScanner
from .watch import Watcher

_MAX_NAMES = 100
_INCOMING = "incoming"  # in the helper's own folder: the pieces of a file that the host is sending
_sending = threading.Lock()
_FIRST_PAUSE = 0.15  # a command that ends sooner never pays for watching
_SETTLE = 0.1
_LONGEST_PAUSE = 0.4  # after a walk that took long
_POLL_INTERVAL = 0.7


class HelperServer(ObjectReceiver):
    def __init__(self, folders: dict[protocol.Area, str]) -> None:
        super().__init__(folders)
        self._scanner = WorktreeScanner(self._areas["tree"], self._git, folders["own"])
        self._base: entries.Listing = {}
        self._apply_expected: Callable[[], None] = lambda: None
        self._passed_over: set[str] = set()
        self._linked = LinkedWorktrees(self._areas)
        self._refs: protocol.RawRefs | None = None
        self._watcher: Watcher | None = None
        self._host_awaits_change = False
        self._next_poll = 0.0
        self._scan_time = 0.0

    def do_expect(self, request: protocol.ExpectTrees, payload: bytes) -> None:
        if request.trees:
            last, *others = self._receive_trees(request.trees, payload)
        else:
            last, *others = payload[: request.cut], payload[request.cut :]
        previous = entries.parse_listing(last)
        self._base = entries.parse_listing(b"".join(others)) if request.has_base else dict(previous)
        self._apply_expected = partial(self._expect, request, previous)
        if not request.is_early:
            self._apply_expected()

    def do_apply_expected(self, request: protocol.ApplyExpected, payload: bytes) -> None:
        self._apply_expected()

    def _expect(self, request: protocol.ExpectTrees, previous: entries.Listing) -> None:
        self._copies.withdraw(self._base.keys() - previous.keys())
        self._passed_over = {*request.passed_over, *self._copies.injected().keys() - self._base.keys()}
        self._linked.places = request.places
        self._scanner.expect(previous, set(self._base), self._passed_over)
        self._refs = self._refs or self._read_refs()

    def do_scan(self, request: protocol.ScanWorktree, payload: bytes) -> protocol.WorktreeScanned:
        started, scanner = time.monotonic(), self._scanner
        touched = self._watcher.take_touched() if self._watcher else None
        self._refs = self._read_refs()
        self._linked.find(self._scanner)
        for path, mode, data in scanner.changes(self._watch, touched if request.quick else None):
            self._send_change(path, mode, data)
        self._scan_time = time.monotonic() - started
        # The host must hear of every file of which it has an older form.
        outdated = [path for path in scanner.skipped if path in scanner.previous]
        nested, skipped = scanner.nested[:_MAX_NAMES], sorted({*outdated, *scanner.skipped[:_MAX_NAMES]})
        return protocol.WorktreeScanned(self._refs, bool(self._linked.found), nested, skipped)

    def _send_change(self, path: str, mode: str | None, content: Content) -> None:
        _send_file(path, mode, content)

    def do_linked(self, request: protocol.ListLinked, payload: bytes) -> protocol.LinkedListed:
        self._linked.find(self._scanner)
        return protocol.LinkedListed(list(self._linked.describe(self._git, request.had)))

    def do_scan_linked(self, request: protocol.ScanLinked, payload: bytes) -> protocol.UnsavedFound:
        listing = entries.parse_listing(self._listed(request.tree) if request.tree else payload)
        left = self._linked.compare(request.identity, listing, self._scanner, _send_file)
        return _unsaved({"ignored": left})

    def do_unsaved(self, request: protocol.FindUnsaved, payload: bytes) -> protocol.UnsavedFound:
        """List the work that the last scan could not save. The host has its commits by this time."""
        scanner, private = self._scanner, self._areas["git"]
        passed_over = self._passed_over | self._linked.below(self._areas["tree"])
        worktree = unsaved.UnsavedFiles(self._areas["tree"], scanner.tracked_folders, passed_over)
        injected, digest = self._copies.injected(), self._copies.digest
        untouched = {path for path in injected if digest(path) in (None, injected[path])}
        carried = self._copies.carried()
        written = worktree.changed_in(request.carried, self._areas["own"])
        found: dict[protocol.UnsavedKind, Iterable[str]] = {
            "ignored": worktree.ignored(scanner.ignored),
            "carried": itertools.chain(
                sorted(path for path in injected.keys() - untouched if not path.startswith(IN_GIT)),
                (path for path in written if path not in carried or digest(path) != carried[path]),
            ),
            "staged": (),
            "git": (path for path in unsaved.in_git_directory(private) if IN_GIT + path not in untouched),
        }
        try:
            check_objects(self._areas["git"])
            blobs = unsaved.dangling_blobs(private, self._git, (scanner.previous, self._base), request.had)
            staged = [(path, blob) for path, blob in (self._git.index() if blobs else ()) if blob in blobs]
        except OSError:
            found["git"] = ["objects", *found["git"]]  # what they hold is unknown
        else:
            found["staged"] = (f"{blob} {path}" for path, blob in staged)
            found["dropped"] = sorted(blobs - {blob for _, blob in staged})
        return _unsaved(found)

    def do_refs(self, request: protocol.ReadRefs, payload: bytes) -> protocol.RefsRead:
        return protocol.RefsRead(self._own_refs())

    def do_clear_locks(self, request: protocol.ClearLocks, payload: bytes) -> None:
        """Delete git's lock files before a start. Nothing runs inside, so a killed git left them."""
        private = self._areas["git"]
        for path, status in list(private.walk("")):
            if path.endswith(".lock") and stat.S_ISREG(status.st_mode):
                private.remove(path, prune=False)

    def do_pack(self, request: protocol.PackObjects, payload: bytes) -> None:
        """Send only the objects that the host lacks: an amended commit shares most with its original."""
        if new := self._new_objects(request.wanted, request.had):
            new = self._git.with_bases(new, request.wanted, request.had) if request.is_thin else new
            for piece in self._git.pack(new):
                send_frame(protocol.FileChunk(), piece)

    def do_chunk(self, request: protocol.UploadChunk, payload: bytes) -> None:
        with open(f"{self._areas['own'].root}/{_INCOMING}", "wb" if request.is_first else "ab") as file:
            file.write(payload)

    @contextlib.contextmanager
    def _uploaded(self, in_chunks: bool, payload: bytes) -> Iterator[Content]:
        with self._areas["own"].opened(_INCOMING) as incoming:
            yield incoming[1] if incoming and in_chunks else payload
        self._areas["own"].remove(_INCOMING, prune=False)

    def do_replace(self, request: protocol.ReplaceFile, payload: bytes) -> protocol.FileReplaced:
        """Change one file of the worktree, unless the agent has written it since it was saved."""
        tree, path, new = self._areas["tree"], request.path, request.new
        with tree.opened(path) as found:
            present = found and (found[0], blob_id(found[1], self._git.object_format))
        if present and present not in (new, request.old):
            return protocol.FileReplaced(False)
        with self._uploaded(request.in_chunks, payload) as content:
            if present != new and new:
                tree.write(path, content, new[0])
            elif present != new:
                tree.remove(path)
        return protocol.FileReplaced(True)

    def do_carry(self, request: protocol.CarryFile, payload: bytes) -> None:
        with self._uploaded(request.in_chunks, payload) as content:
            self._copies.carry(request.path, request.mode, content)

    def do_unskip(self, request: protocol.UnskipFiles, payload: bytes) -> None:
        self._git.unskip(set(os.fsdecode(payload).split("\0")))

    def do_clear_refs(self, request: protocol.ClearRefs, payload: bytes) -> None:
        private = self._areas["git"]
        under_way = ("rebase-merge", "rebase-apply", "sequencer")
        for folder in ("refs", *under_way):
            for path, status in list(private.walk(folder)):
                if not stat.S_ISDIR(status.st_mode) and not path.startswith("refs/remotes/"):
                    private.remove(path, prune=folder in under_way)
        for path in ("logs/HEAD", "logs/refs/stash", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"):
            if private.read(path):
                private.remove(path, prune=False)

    def do_usage(self, request: protocol.MeasureDisk, payload: bytes) -> protocol.DiskMeasured:
        walks = (area.walk("") for name, area in self._areas.items() if name != "own")
        blocks = {status.st_ino: status.st_blocks for walk in walks for _, status in walk}
        return protocol.DiskMeasured(512 * sum(blocks.values()))

    def do_export(self, request: protocol.ExportFromArea, payload: bytes) -> None:
        area = self._areas[request.area]
        for top in request.paths:
            if not (status := area.status(top)):
                continue
            for path, found in area.walk(top) if stat.S_ISDIR(status.st_mode) else [(top, status)]:
                if not stat.S_ISDIR(found.st_mode):
                    with area.opened(path) as file:
                        fits = file and size_of(file[1]) <= entries.MAX_FILE_SIZE
                        _send_file(path, *(file if file and fits else (None, b"")))

    def do_memory(self, request: protocol.ReadMemory, payload: bytes) -> None:
        for name, found, problem in memory.read(self._areas["home"], request.path):
            send_frame(protocol.SentMemoryFile(name, problem), found)

    def do_remove_home(self, request: protocol.RemoveHomeFile, payload: bytes) -> None:
        self._areas["home"].remove(request.path, prune=False)

    def do_copy_session(self, request: protocol.CopySession, payload: bytes) -> protocol.SessionCopied:
        from .forking import copy_session  # late: only a fork needs it

        return protocol.SessionCopied(
            *(it[:_MAX_NAMES] for it in copy_session(self._areas, request, payload))
        )

    def do_examine_index(self, request: protocol.ExamineIndex, payload: bytes) -> protocol.IndexExamined:
        from .restoring import is_index_plain  # late: only a remote session needs it

        return protocol.IndexExamined(is_index_plain(self._areas, self._git, request.commit, payload))

    def do_drop_withheld(self, request: protocol.DropWithheld, payload: bytes) -> None:
        from .restoring import drop_withheld  # late: only a remote session needs it

        drop_withheld(self._areas, self._git, request.blobs)

    def do_clear_strays(self, request: protocol.ClearStrays, payload: bytes) -> protocol.StraysCleared:
        from .restoring import clear_strays  # late: only a remote session needs it

        self._linked.find(self._scanner)
        return protocol.StraysCleared(clear_strays(self._areas, self._git, self._scanner))

    def do_watch(self, request: protocol.WatchFiles, payload: bytes) -> None:
        self._host_awaits_change = True
        pause = min(max(_SETTLE, self._scan_time), _LONGEST_PAUSE) if self._watcher else _FIRST_PAUSE
        self._next_poll = time.monotonic() + pause

    def wait_for_request(self) -> None:
        """Watch the files, if the host has asked, until one changes or the next request comes."""
        while self._host_awaits_change:
            self._scanner.load_hashes()  # while there is time
            watcher = self._watcher
            pause = self._next_poll - time.monotonic()
            if pause <= 0 and watcher and watcher.is_complete:
                if sys.stdin in select.select([sys.stdin, watcher.descriptor], [], [])[0]:
                    return
                time.sleep(_SETTLE)
                changed = watcher.drain()
            elif select.select([sys.stdin], [], [], max(pause, 0))[0]:
                return
            else:
                changed = (not watcher or not watcher.is_complete) and self._poll()
            if changed:
                self._host_awaits_change = False
                send_frame(protocol.HelperNotice(has_changed=True))

    def _poll(self) -> bool:
        if not self._watcher:
            self._watcher = Watcher()
            return True  # the checkpoint's own walk sets the watches
        started = time.monotonic()
        try:
            changed = (self._read_refs() != self._refs) | self._scanner.differs(self._watch)
        except OSError:
            changed = True  # the checkpoint will meet the error, and report it
        self._next_poll = time.monotonic() + max(_POLL_INTERVAL, 20 * (time.monotonic() - started))
        return changed

    def _read_refs(self) -> protocol.RawRefs | None:
        private = self._areas["git"]
        if self._watcher:
            branches = (path for path, status in private.walk("refs/heads") if stat.S_ISDIR(status.st_mode))
            for folder in ("", "refs", "refs/heads", "refs/tags", *branches):
                self._watch(f"{private.root}/{folder}")
        return self._own_refs()

    def _own_refs(self) -> protocol.RawRefs | None:
        if raw := read_refs(self._areas["git"], self._git.object_format):
            lent = self._git.lent
            raw.refs = {
                name: tip for name, tip in raw.refs.items() if lent.get(name) != tip or name == raw.head
            }
        return raw

    def _watch(self, folder: str) -> None:
        if self._watcher:
            self._watcher.add(folder)


def _unsaved(found: dict[protocol.UnsavedKind, Iterable[str]]) -> protocol.UnsavedFound:
    return protocol.UnsavedFound({kind: list(itertools.islice(it, _MAX_NAMES)) for kind, it in found.items()})


def send_frame(message: Message, payload: bytes = b"") -> None:
    with _sending:
        protocol.send(sys.stdout.buffer, protocol.FROM_HELPER, message, payload)


def _send_file(path: str, mode: str | None, content: Content) -> None:
    if not isinstance(content, bytes):
        for chunk in chunks(content):
            send_frame(protocol.FileChunk(), chunk)
    send_frame(protocol.SentFile(path, mode), content if isinstance(content, bytes) else b"")


def _send_heartbeats() -> None:
    """Send heartbeats, by which the host tells a busy helper from a stuck one."""
    with contextlib.suppress(OSError):
        while True:
            time.sleep(protocol.HEARTBEAT_INTERVAL)
            send_frame(protocol.HelperNotice())


def serve(kind: type[HelperServer] = HelperServer) -> int:
    """Answer requests until stdin ends. They come one at a time, so none waits unseen in its buffer."""
    first = protocol.receive(sys.stdin.buffer, protocol.TO_HELPER)
    if not first or not isinstance(first[0], protocol.OpenAreas):
        return 0
    os.umask(first[0].umask)
    server = kind(first[0].folders)
    send_frame(protocol.RequestDone())
    threading.Thread(target=_send_heartbeats, daemon=True).start()
    while frame := protocol.receive(sys.stdin.buffer, protocol.TO_HELPER):
        assert isinstance(frame[0], protocol.HelperRequest)
        try:
            send_frame(server.ask(frame[0], frame[1]))
        except BrokenPipeError:
            break
        except OSError as error:
            reason, path = error.strerror or str(error), str(error.filename or "")
            send_frame(protocol.RequestFailed(reason, error.errno, path))
        server.wait_for_request()
    _sending.acquire()  # so that the interpreter does not end in the middle of a heartbeat
    return 0
