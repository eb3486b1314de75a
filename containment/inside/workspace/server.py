"""The helper's requests, and its loop."""

import _thread
import contextlib
import itertools
import os
import select
import stat
import sys
import time
from collections.abc import Iterable

from ..channel import Message
from . import entries
from .areas import AreaWriter
from .copies import IN_GIT
from .helper_git import HelperGit
from .linked import LinkedWorktrees
from .refs import read_refs
from .scan import WorktreeScanner
from .watch import Watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .entries import Content

_MAX_NAMES = 100
_INCOMING = "incoming"  # in the helper's own folder: the pieces of a file that the host is sending
_sending = _thread.allocate_lock()
_FIRST_LOOK = 0.15  # a command that ends sooner never pays for watching
_SETTLE = 0.1
_LONGEST_REST = 0.4  # after a walk that took long
_POLL = 0.7


class HelperServer(AreaWriter):
    def __init__(self, folders: dict[str, str]) -> None:
        super().__init__(folders)
        self._git = HelperGit(folders["own"], folders["tree"], folders["git"])
        self._scanner = WorktreeScanner(self._areas["tree"], self._git, folders["own"])
        self._base: entries.Listing = {}
        self._passed_over: set[str] = set()
        self._linked = LinkedWorktrees(self._areas)
        self._refs: Message | None = None
        self._watcher: Watcher | None = None
        self._is_wanted = False  # the host waits to hear of a change
        self._look_at = 0.0
        self._look_cost = 0.0

    def do_expect(self, request: Message, content: bytes) -> None:
        """The content is the listing of the last checkpoint, then those of trees whose files always count."""
        cut = request["cut"]
        previous = entries.parse_listing(content[:cut])
        self._base = entries.parse_listing(content[cut:]) if request["has_base"] else dict(previous)
        self._copies.make_way(self._base.keys() - previous.keys())
        self._passed_over = {*request["passed_over"], *self._copies.given().keys() - self._base.keys()}
        self._linked.places = request["places"]
        self._scanner.expect(previous, set(self._base), self._passed_over)
        self._refs = self._refs or self._read_refs()

    def do_snapshot(self, request: Message, content: bytes) -> Message:
        started, scanner = time.monotonic(), self._scanner
        touched = self._watcher.take_touched() if self._watcher else None
        self._refs = self._read_refs()
        self._linked.find(self._scanner)
        for path, mode, data in scanner.changes(self._watch, touched if request["quick"] else None):
            _send_file(path, mode, data)
        self._look_cost = time.monotonic() - started
        # The host must hear of every file of which it has an older form.
        outdated = [path for path in scanner.skipped if path in scanner.previous]
        return {
            "git": self._refs,
            "has_linked": bool(self._linked.found),
            "nested": scanner.nested[:_MAX_NAMES],
            "skipped": sorted({*outdated, *scanner.skipped[:_MAX_NAMES]}),
        }

    def do_linked(self, request: Message, content: bytes) -> Message:
        self._linked.find(self._scanner)
        return {"linked": list(self._linked.describe(self._git, request["had"], self._check_objects))}

    def do_snapshot_linked(self, request: Message, content: bytes) -> Message:
        """The content is the listing to compare with."""
        listing = entries.parse_listing(content)
        left = self._linked.compare(request["identity"], listing, self._scanner, _send_file)
        return {"left": list(itertools.islice(left, _MAX_NAMES))}

    def do_unsaved(self, request: Message, content: bytes) -> Message:
        """What the snapshot just before has left behind. Its commits are in the history by now."""
        from . import unsaved

        scanner, private = self._scanner, self._areas["git"]
        passed_over = self._passed_over | self._linked.below(self._areas["tree"])
        worktree = unsaved.UnsavedFiles(self._areas["tree"], scanner.tracked_folders, passed_over)
        given, digest = self._copies.given(), self._copies.digest
        untouched = {path for path in given if digest(path) in (None, given[path])}
        carried = self._copies.carried()
        written = worktree.changed_in(request["carried"], self._areas["own"])
        found: dict[str, Iterable[str]] = {
            "ignored": worktree.ignored(scanner.ignored),
            "carried": itertools.chain(
                sorted(path for path in given.keys() - untouched if not path.startswith(IN_GIT)),
                (path for path in written if path not in carried or digest(path) != carried[path]),
            ),
            "git": (path for path in unsaved.in_git_directory(private) if IN_GIT + path not in untouched),
        }
        try:
            self._check_objects()
            blobs = unsaved.dangling_blobs(private, self._git, (scanner.previous, self._base), request["had"])
            staged = [(path, blob) for path, blob in (self._git.index() if blobs else ()) if blob in blobs]
        except OSError:
            found["git"] = ["objects", *found["git"]]  # what they hold is unknown
        else:
            found["staged"] = (f"{blob} {path}" for path, blob in staged)
            found["dropped"] = sorted(blobs - {blob for _, blob in staged})
        return {kind: list(itertools.islice(names, _MAX_NAMES)) for kind, names in found.items()}

    def do_refs(self, request: Message, content: bytes) -> Message:
        return {"git": read_refs(self._areas["git"], self._git.object_format)}

    def do_pack(self, request: Message, content: bytes) -> None:
        """Only what the history lacks: an amended commit shares nearly all with the one that it replaces."""
        self._check_objects()
        reached = self._git.reached(request["wanted"], request["had"], "--objects")
        if new := self._git.not_in_history(reached):
            for piece in self._git.pack(new):
                _send({"item": "pack"}, piece)

    def _check_objects(self) -> None:
        for path, status in self._areas["git"].walk("objects"):
            if not stat.S_ISDIR(status.st_mode) and not stat.S_ISREG(status.st_mode):
                raise OSError(f"{path} is not a file")  # git would follow a link, and wait on a pipe

    def do_piece(self, request: Message, content: bytes) -> None:
        with open(f"{self._areas['own'].root}/{_INCOMING}", "ab" if request["piece"] else "wb") as file:
            file.write(content)

    def do_replace(self, request: Message, content: bytes) -> Message:
        """Change one file of the worktree, unless the agent has written it since it was saved."""
        tree, own, path, new = self._areas["tree"], self._areas["own"], request["path"], request["new"]
        with tree.opened(path) as found:
            present = found and [found[0], entries.blob_id(found[1], self._git.object_format)]
        if present and present not in (new, request["old"]):
            return {"done": False}
        if present != new and not new:
            tree.remove(path)
        elif present != new:
            with own.opened(_INCOMING) as incoming:
                tree.write(path, incoming[1] if incoming and request["in_pieces"] else content, new[0])
        own.remove(_INCOMING, prune=False)
        return {"done": True}

    def do_carry(self, request: Message, content: bytes) -> None:
        own = self._areas["own"]
        with own.opened(_INCOMING) as incoming:
            whole = incoming[1] if incoming and request["in_pieces"] else content
            self._copies.carry(request["path"], request["mode"], whole)
        own.remove(_INCOMING, prune=False)

    def do_unskip(self, request: Message, content: bytes) -> None:
        """The content names files that were hidden, and that git inside must now look at."""
        self._git.unskip(set(os.fsdecode(content).split("\0")))

    def do_clear_locks(self, request: Message, content: bytes) -> None:
        """For a start: nothing runs inside, so a lock is that of a git which was killed."""
        private = self._areas["git"]
        for path, status in list(private.walk("")):
            if path.endswith(".lock") and stat.S_ISREG(status.st_mode):
                private.remove(path, prune=False)

    def do_clear_refs(self, request: Message, content: bytes) -> None:
        private = self._areas["git"]
        under_way = ("rebase-merge", "rebase-apply", "sequencer")
        for folder in ("refs", *under_way):
            for path, status in list(private.walk(folder)):
                if not stat.S_ISDIR(status.st_mode) and not path.startswith("refs/remotes/"):
                    private.remove(path, prune=folder in under_way)
        for path in ("logs/HEAD", "logs/refs/stash", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"):
            if private.read(path):
                private.remove(path, prune=False)

    def do_usage(self, request: Message, content: bytes) -> Message:
        walks = (self._areas[name].walk("") for name in ("tree", "git", "home", "output"))
        blocks = {status.st_ino: status.st_blocks for walk in walks for _, status in walk}
        return {"bytes": 512 * sum(blocks.values())}

    def do_export(self, request: Message, content: bytes) -> None:
        area = self._areas[request["area"]]
        for top in request["paths"]:
            if not (status := area.status(top)):
                continue
            for path, found in area.walk(top) if stat.S_ISDIR(status.st_mode) else [(top, status)]:
                if not stat.S_ISDIR(found.st_mode):
                    with area.opened(path) as file:
                        fits = file and entries.size_of(file[1]) <= entries.MAX_FILE_SIZE
                        _send_file(path, *(file if file and fits else (None, b"")))

    def do_memory(self, request: Message, content: bytes) -> None:
        from . import memory

        for name, found, problem in memory.read(self._areas["home"], request["path"]):
            _send({"item": name, "problem": problem}, found)

    def do_remove_home(self, request: Message, content: bytes) -> None:
        self._areas["home"].remove(request["path"], prune=False)

    def do_watch(self, request: Message, content: bytes) -> None:
        self._is_wanted = True
        pause = min(max(_SETTLE, self._look_cost), _LONGEST_REST) if self._watcher else _FIRST_LOOK
        self._look_at = time.monotonic() + pause

    def wait_for_request(self) -> None:
        while self._is_wanted:
            self._scanner.load_hashes()  # while there is time
            watcher = self._watcher
            pause = self._look_at - time.monotonic()
            if pause <= 0 and watcher and watcher.is_complete:
                if sys.stdin in select.select([sys.stdin, watcher.descriptor], [], [])[0]:
                    return
                time.sleep(_SETTLE)
                changed = watcher.drain()
            elif select.select([sys.stdin], [], [], max(pause, 0))[0]:
                return
            else:
                changed = (not watcher or not watcher.is_complete) and self._look()
            if changed:
                self._is_wanted = False
                _send({"changed": True})

    def _look(self) -> bool:
        if not self._watcher:
            self._watcher = Watcher()
            return True  # the checkpoint's own walk sets the watches
        started = time.monotonic()
        try:
            changed = (self._read_refs() != self._refs) | self._scanner.differs(self._watch)
        except OSError:
            changed = True  # the checkpoint will meet the error, and report it
        self._look_at = time.monotonic() + max(_POLL, 20 * (time.monotonic() - started))
        return changed

    def _read_refs(self) -> Message | None:
        private = self._areas["git"]
        if self._watcher:
            branches = (path for path, status in private.walk("refs/heads") if stat.S_ISDIR(status.st_mode))
            for folder in ("", "refs", "refs/heads", "refs/tags", *branches):
                self._watch(f"{private.root}/{folder}")
        return read_refs(private, self._git.object_format)

    def _watch(self, folder: str) -> None:
        if self._watcher:
            self._watcher.add(folder)


def _send(message: Message, content: bytes = b"") -> None:
    with _sending:
        entries.send(sys.stdout.buffer, message, content)


def _send_file(path: str, mode: str | None, content: "Content") -> None:
    if not isinstance(content, bytes):
        for piece in entries.chunks(content):
            _send({"item": path, "piece": True}, piece)
    _send({"item": path, "mode": mode}, content if isinstance(content, bytes) else b"")


def _send_heartbeats() -> None:
    """By these the host tells a helper that is busy from one that is stuck."""
    with contextlib.suppress(OSError):
        while True:
            time.sleep(entries.HEARTBEAT)
            _send({"alive": True})


def serve() -> int:
    """The host sends one request at a time, so nothing waits unseen in the buffer of stdin."""
    if not (first := entries.receive(sys.stdin.buffer)):
        return 0
    os.umask(first[0]["umask"])
    server = HelperServer(first[0]["folders"])
    _send({})
    _thread.start_new_thread(_send_heartbeats, ())
    while frame := entries.receive(sys.stdin.buffer):
        try:
            _send(getattr(server, f"do_{frame[0]['do']}")(*frame) or {})
        except BrokenPipeError:
            break
        except OSError as error:
            _send({"error": error.strerror or str(error), "errno": error.errno, "path": error.filename})
        server.wait_for_request()
    _sending.acquire()  # so that the interpreter does not end in the middle of a heartbeat
    return 0
