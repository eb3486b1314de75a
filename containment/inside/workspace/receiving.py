"""Handles the requests by which a helper on another machine gets the project, as git objects.

Its own folder has a second git directory, `trees`, for what the host's store has and the history lacks.
"""

import contextlib
import io
import os
import stat
import time
import zlib
from collections.abc import Sequence

from . import protocol
from .areas import AreaWriter
from .helper_git import HelperGit
from .objects import stand_in_for
from .refs import check_objects, text_of

_RECEIVED = "received"  # in the helper's own folder: the trees that it was last sent
_MAX_RECEIVED = 8
_MAX_WORKERS = 8
_CHECKOUT_TIMEOUT = 1800


class ObjectReceiver(AreaWriter):
    def __init__(self, folders: dict[protocol.Area, str]) -> None:
        super().__init__(folders)
        self._own = own = folders["own"]
        self._history = os.path.join(os.path.dirname(own), "history")
        self._git = HelperGit(own, folders["tree"], folders["git"])
        self._trees = HelperGit(f"{own}/trees", folders["tree"], folders["git"])

    def do_receive_files(self, request: protocol.ReceiveFiles, payload: bytes) -> None:
        contents = io.BytesIO(payload)
        for piece in request.pieces:
            path = f"{self._own if piece.place == 'own' else self._history}/{piece.path}"
            _write_piece(path, piece.offset, contents.read(piece.size), is_last=piece.is_last)

    def do_check_out(self, request: protocol.CheckOutTree, payload: bytes) -> None:
        for folder in (self._own, f"{self._own}/trees"):
            os.makedirs(f"{folder}/refs", exist_ok=True)
            _write_piece(f"{folder}/HEAD", 0, b"ref: refs/heads/main\n")
        for blob in request.withheld:  # under the name of the real one, which git does not check as it reads
            text = stand_in_for(blob)
            _write_piece(self._loose(blob), 0, zlib.compress(b"blob %d\0%s" % (len(text), text)))
        self._add_new_objects(f"{self._own}/trees/objects")
        self._note_trees([request.tree])
        self._fill_worktree(request.tree, seed := f"{self._own}/seed")
        with open(seed, "rb") as file:
            self._write_index(request.commit, payload, file.read())  # its times spare git inside a rehash

    def _fill_worktree(self, tree: str, index: str) -> None:
        """Check the tree out. A file that is there already is a mount point, and is written in place."""
        area, seeded = self._areas["tree"], {"GIT_INDEX_FILE": index}
        points = {path for path, status in area.walk("") if not stat.S_ISDIR(status.st_mode)}
        workers = f"checkout.workers={min(len(os.sched_getaffinity(0)), _MAX_WORKERS)}"
        self._trees.run("read-tree", tree, env=seeded)
        paths = os.fsdecode(self._trees.run("ls-files", "-z", env=seeded)).split("\0")[:-1]
        for path in points.intersection(paths):
            with open(f"{area.root}/{path}", "wb") as file:
                file.write(self._trees.run("cat-file", "blob", f"{tree}:{path}"))
        names = _nul_terminated([path for path in paths if path not in points])
        words = ("-c", workers, "checkout-index", "--index", "-z", "--stdin")
        self._trees.run(*words, input=names, env=seeded, timeout=_CHECKOUT_TIMEOUT)
        # git distrusts a file of the same second as its index, and `commit -a` would store each one again.
        second = int(time.time()) * 10**9
        for place in (f"{area.root}/{path}" for path in paths):
            if os.lstat(place).st_mtime_ns >= second:
                os.utime(place, ns=(second - 1, second - 1), follow_symlinks=False)
        self._trees.run("update-index", "-q", "--refresh", env=seeded, timeout=_CHECKOUT_TIMEOUT)

    def do_reset_index(self, request: protocol.ResetIndex, payload: bytes) -> None:
        self._write_index(request.commit, payload)

    def _write_index(self, commit: str | None, absent: bytes, seed: bytes = b"") -> None:
        """Write the agent's index anew, as `private_git.write_index` does on the host."""
        own, draft = self._areas["own"], f"{self._own}/new-index"
        drafted = {"GIT_INDEX_FILE": draft}
        for stale in ("new-index", "new-index.lock"):
            own.remove(stale, prune=False)
        if seed:
            own.write("new-index", seed)
        self._trees.run("read-tree", *(("--reset", "-i", commit) if commit else ("--empty",)), env=drafted)
        if absent:
            tracked = set(self._trees.run("ls-files", "-z", env=drafted).split(b"\0")[:-1])
            names = b"".join(path + b"\0" for path in tracked.intersection(absent.split(b"\0")))
            self._trees.run("update-index", "--skip-worktree", "-z", "--stdin", input=names, env=drafted)
        with open(draft, "rb") as file:
            self._areas["git"].write("index", file)
        os.unlink(draft)

    def do_list_received(self, request: protocol.ListReceived, payload: bytes) -> protocol.ReceivedListed:
        folders = [name for name in os.listdir(self._history) if len(name) == 2]
        loose = [folder + rest for folder in folders for rest in os.listdir(f"{self._history}/{folder}")]
        return protocol.ReceivedListed(text_of(self._areas["own"], _RECEIVED).split(), loose)

    def do_replace_stand_ins(self, request: protocol.ReplaceStandIns, payload: bytes) -> None:
        self._add_new_objects(self._history)
        for blob in request.blobs:
            os.unlink(self._loose(blob))

    def do_keep(self, request: protocol.KeepObjects, payload: bytes) -> None:
        if new := self._new_objects(request.wanted, request.had):
            os.makedirs(f"{self._history}/pack", exist_ok=True)
            self._git.pack_into(new, f"{self._history}/pack/pack")

    def _new_objects(self, wanted: list[str], had: list[str]) -> list[str]:
        check_objects(self._areas["git"])
        return self._git.not_in_history(self._git.reached(wanted, had, "--objects"))

    def _receive_trees(self, trees: Sequence[str], pack: bytes) -> list[bytes]:
        """Store a pack of trees, and list these."""
        if pack:
            self._trees.run("unpack-objects", "-q", input=pack)
        self._note_trees(trees)
        listings = {tree: self._listed(tree) for tree in set(trees)}
        return [listings[tree] for tree in trees]

    def _listed(self, tree: str) -> bytes:
        return self._trees.run("ls-tree", "-r", "-z", tree)

    def _note_trees(self, trees: Sequence[str]) -> None:
        earlier = [name for name in text_of(self._areas["own"], _RECEIVED).split() if name not in trees]
        self._areas["own"].write(_RECEIVED, " ".join([*earlier, *trees][-_MAX_RECEIVED:]).encode())

    def _add_new_objects(self, folder: str) -> None:
        pack = f"{self._own}/{protocol.NEW_OBJECTS}"
        if os.path.getsize(pack):
            # In a folder of its own, or git would take each stand-in for a collision.
            os.makedirs(empty := f"{self._own}/empty", exist_ok=True)
            alone = {"GIT_OBJECT_DIRECTORY": empty}
            name = self._trees.run("index-pack", pack, env=alone, timeout=_CHECKOUT_TIMEOUT).decode().strip()
            os.makedirs(f"{folder}/pack", exist_ok=True)
            for kind in ("pack", "idx"):
                os.rename(f"{pack.removesuffix('pack')}{kind}", f"{folder}/pack/pack-{name}.{kind}")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{pack.removesuffix('pack')}rev")

    def _loose(self, blob: str) -> str:
        return f"{self._history}/{blob[:2]}/{blob[2:]}"


def _nul_terminated(paths: list[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def _write_piece(path: str, offset: int, content: bytes, *, is_last: bool = True) -> None:
    """Write part of a file, which gets its name only once it is whole."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(draft := f"{path}.part", "r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(content)
    if is_last:
        os.rename(draft, path)
