"""Sends the project to a helper on another machine, as git objects. After the start only changes travel.

There, "history" has what the host's has, with a stand-in for each withheld blob. The trees of checkpoints
lie apart, in the helper's own folder: the host counts on having every object that git inside finds lent.
"""

import io
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from containment.errors import ContainmentError
from containment.inside.workspace import protocol
from containment.inside.workspace.helper_git import LENT
from containment.inside.workspace.objects import size_of
from containment.workspace import creation, private_git
from containment.workspace.git import Git
from containment.workspace.helper import HelperClient, HelperLost
from containment.workspace.history import revisions
from containment.workspace.layout import ALTERNATES, WorkspaceLayout, store_settings
from containment.workspace.remote.withholding import LentHistory, objects_in
from containment.workspace.state import WorkspaceState

_PAYLOAD_SIZE = 4 << 20
_MAX_KNOWN_TREES = 20


class _Shipment:
    """Files for the helper's history and its own folder, in as few requests as bounded memory allows."""

    def __init__(self, helper: HelperClient) -> None:
        self._helper = helper
        self._pieces: list[protocol.FilePiece] = []
        self._payload = bytearray()

    def add(self, place: protocol.ObjectPlace, path: str, file: IO[bytes]) -> None:
        size, offset = size_of(file), file.seek(0)
        while True:
            piece = file.read(_PAYLOAD_SIZE - len(self._payload))
            is_last = not piece or offset + len(piece) >= size
            self._pieces.append(protocol.FilePiece(place, path, offset, len(piece), is_last))
            self._payload += piece
            offset += len(piece)
            if len(self._payload) >= _PAYLOAD_SIZE:
                self.flush()
            if is_last:
                return

    def add_pack(self, pack: Path) -> None:
        for path in (pack, pack.with_suffix(".idx")):  # with its index, git there need not read it through
            with path.open("rb") as file:
                self.add("history", f"pack/{path.name}", file)

    def flush(self) -> None:
        if self._pieces:
            self._helper.ask(protocol.ReceiveFiles(self._pieces), bytes(self._payload))
            self._pieces, self._payload = [], bytearray()


def send_project(helper: HelperClient, layout: WorkspaceLayout, history: LentHistory) -> list[str]:
    """Fill the history, the worktree, git's index and the helper's folder. Returns notices for the person."""
    git, state = Git.isolated(layout.store), WorkspaceState.load(layout)
    last, shipment = state.checkpoints[-1], _Shipment(helper)
    for pack in history.packs():
        shipment.add_pack(pack)
    store = store_settings(git.object_format) | {ALTERNATES: b"../../../history\n"}
    own = creation.helpers_git(layout) | {f"trees/{name}": content for name, content in store.items()}
    for name, content in (own | {LENT: json.dumps(state.lent).encode()}).items():
        shipment.add("own", name, io.BytesIO(content))
    with _packed(git, _beyond_history(git, layout, state, history.withheld.keys())) as file:
        shipment.add("own", protocol.NEW_OBJECTS, file)
    shipment.flush()
    request = protocol.CheckOutTree(last.tree, last.git.commit, sorted(history.withheld))
    helper.ask(request, layout.absent.read_bytes())
    if not history.withheld:
        return []
    names = creation.first_few(sorted(set(history.withheld.values())))
    return [f"Committed secrets stay on this machine, so git inside shows a stand-in for: {names}"]


def _beyond_history(
    git: Git, layout: WorkspaceLayout, state: WorkspaceState, withheld: Set[str]
) -> list[str]:
    """List the objects of the last checkpoint that the history there lacks."""
    last = state.checkpoints[-1]
    # A partial clone may lack blobs of its commit, and the agent may have written what is withheld.
    is_whole = last.git.commit and not withheld and not private_git.is_partial(layout)
    question = revisions([last.tree], [f"{last.git.commit}^{{tree}}"] if is_whole else [])
    objects = git.text("rev-list", "--objects", "--no-object-names", "--stdin", input=question).split()
    there = git.with_env(GIT_OBJECT_DIRECTORY=layout.history).sizes(objects).keys() - withheld
    return [name for name in objects if name not in there]


def send_shown_blobs(helper: HelperClient, layout: WorkspaceLayout) -> None:
    """Replace the stand-ins of those blobs that a reveal or a sync has since given the agent."""
    if not (stand_ins := helper.ask(protocol.ListReceived()).stand_ins):
        return
    git, history = Git.isolated(layout.store), LentHistory(layout, WorkspaceState.load(layout))
    # The helper may name anything, so only what a new start would send is sent.
    lent = git.with_env(GIT_OBJECT_DIRECTORY=layout.history).sizes(stand_ins)
    if shown := sorted(lent.keys() - history.withheld.keys()):
        shipment = _Shipment(helper)
        with _packed(git, shown) as file:
            shipment.add("own", protocol.NEW_OBJECTS, file)
        shipment.flush()
        helper.ask(protocol.ReplaceStandIns(shown))


def pack_trees(helper: HelperClient, git: Git, trees: Sequence[str]) -> bytes:
    """Pack the trees that the helper lacks, without their blobs, as deltas from those that it has."""
    known = helper.ask(protocol.ListReceived()).trees[-_MAX_KNOWN_TREES:]
    if set(trees) <= set(known):
        return b""
    words = ("rev-list", "--objects", "--filter=blob:none", "--ignore-missing", "--stdin")
    new = git.run(*words, input=revisions(trees, known))  # with their paths, by which git finds each base
    bases = "".join(f"-{name}\n" for name in reversed(known)).encode()
    return git.run("pack-objects", "--stdout", "--quiet", "--delta-base-offset", input=bases + new)


def try_thin_pack(layout: WorkspaceLayout, receive: Callable[[Git], None]) -> bool:
    """Have `receive` complete a thin pack, and add it to the history unless it builds on a withheld blob.

    Such a delta would copy the secret into an object of the agent's, which a resume would then send.
    """
    git, history = Git.isolated(layout.store), private_git.quoted(str(layout.history))
    with tempfile.TemporaryDirectory(prefix="tmp_", dir=layout.history) as apart:
        (packs := Path(apart, "pack")).mkdir()
        try:
            receive(git.with_env(GIT_OBJECT_DIRECTORY=apart, GIT_ALTERNATE_OBJECT_DIRECTORIES=history))
        except HelperLost:
            raise
        except ContainmentError:
            return False
        withheld = LentHistory(layout, WorkspaceState.load(layout)).withheld
        if any(withheld.keys() & objects_in(git, pack) for pack in packs.glob("*.pack")):
            return False
        for file in sorted(packs.iterdir(), key=lambda it: it.suffix == ".idx"):  # git looks for that
            file.rename(layout.history / "pack" / file.name)
    return True


@contextmanager
def _packed(git: Git, objects: Sequence[str]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryDirectory(prefix="tmp_", dir=git.directory / "objects") as folder:
        options = ("--quiet", "--window=0", "--delta-base-offset", f"{folder}/pack")
        name = objects and git.without_fsync().text("pack-objects", *options, input=revisions(objects, []))
        with open(f"{folder}/pack-{name}.pack" if name else os.devnull, "rb") as file:
            yield file
