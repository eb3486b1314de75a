"""The helper's requests, and its loop."""

import itertools
import os
import select
import stat
import sys
import time

from ..channel import Message
from . import frames
from .areas import Areas
from .owngit import OwnGit
from .refs import read_refs
from .scan import Scanner
from .watch import Watcher

_FIRST_LOOK = 0.15  # a command that ends sooner never pays for watching
_SETTLE = 0.1
_LONGEST_REST = 0.4  # after a walk that took long
_POLL = 0.7


class Server(Areas):
    def __init__(self, folders: dict[str, str]) -> None:
        super().__init__(folders)
        self._git = OwnGit(folders["own"], folders["tree"], folders["git"])
        self._scanner = Scanner(self._areas["tree"], self._git, folders["own"])
        self._refs: Message | None = None
        self._watcher: Watcher | None = None
        self._is_wanted = False  # the host waits to hear of a change
        self._look_at = 0.0
        self._look_cost = 0.0

    def do_expect(self, request: Message, content: bytes) -> None:
        """The content is the listing of the last checkpoint, then those of trees whose files always count."""
        cut = request["cut"]
        previous = frames.parse_listing(content[:cut])
        tracked = set(frames.parse_listing(content[cut:]) if request["has_base"] else previous)
        self._scanner.expect(previous, tracked, set(request["passed_over"]))
        self._refs = self._refs or self._read_refs()

    def do_snapshot(self, request: Message, content: bytes) -> Message:
        started = time.monotonic()
        touched = self._watcher.take_touched() if self._watcher else None
        self._refs = self._read_refs()
        for path, mode, data in self._scanner.changes(self._watch, touched if request["quick"] else None):
            _send({"item": path, "mode": mode}, data)
        self._look_cost = time.monotonic() - started
        return {
            "git": self._refs,
            "nested": self._scanner.nested[:100],
            "skipped": self._scanner.skipped[:100],
            "ignored": list(itertools.islice(self._scanner.ignored_work(), 100)),
        }

    def do_refs(self, request: Message, content: bytes) -> Message:
        return {"git": read_refs(self._areas["git"])}

    def do_pack(self, request: Message, content: bytes) -> None:
        for path, status in self._areas["git"].walk("objects"):
            if not stat.S_ISDIR(status.st_mode) and not stat.S_ISREG(status.st_mode):
                raise OSError(f"{path} is not a file")  # git would follow a link, and wait on a pipe
        pack = self._git.pack(request["wanted"], request["had"])
        for start in range(0, len(pack), 1 << 24):
            _send({"item": "pack"}, pack[start : start + (1 << 24)])

    def do_replace(self, request: Message, content: bytes) -> Message:
        """Change one file of the worktree, unless the agent has written it since it was saved."""
        tree, path, mode = self._areas["tree"], request["path"], request["mode"]
        found, status = tree.read(path), tree.status(path)
        if found == ((mode, content) if mode else None):
            return {"done": True}
        if found and [found[0], frames.blob_id(found[1])] != request["old"]:
            return {"done": False}
        if not found and status and frames.mode_of(status):
            return {"done": False}  # too large to have been saved
        if mode:
            tree.write(path, content, mode)
        else:
            tree.remove(path)
        return {"done": True}

    def do_clear_refs(self, request: Message, content: bytes) -> None:
        private = self._areas["git"]
        under_way = ("rebase-merge", "rebase-apply", "sequencer")
        for folder in ("refs/heads", "refs/tags", *under_way):
            for path, status in list(private.walk(folder)):
                if not stat.S_ISDIR(status.st_mode):
                    private.remove(path, prune=folder in under_way)
        for path in ("refs/stash", "logs/refs/stash", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"):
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
                    mode, data = area.read(path) or (None, b"")
                    _send({"item": path, "mode": mode}, data)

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
        return read_refs(private)

    def _watch(self, folder: str) -> None:
        if self._watcher:
            self._watcher.add(folder)


def _send(message: Message, content: bytes = b"") -> None:
    frames.send(sys.stdout.buffer, message, content)


def serve() -> int:
    """The host sends one request at a time, so nothing waits unseen in the buffer of stdin."""
    if not (first := frames.receive(sys.stdin.buffer)):
        return 0
    os.umask(first[0]["umask"])
    server = Server(first[0]["folders"])
    _send({})
    while frame := frames.receive(sys.stdin.buffer):
        try:
            _send(getattr(server, f"do_{frame[0]['do']}")(*frame) or {})
        except BrokenPipeError:
            break
        except OSError as error:
            _send({"error": error.strerror or str(error), "errno": error.errno, "path": error.filename})
        server.wait_for_request()
    return 0
