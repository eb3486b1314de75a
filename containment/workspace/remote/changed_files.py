"""Moves a changed file of the worktree as a delta, in a checkpoint and in a sync or a rollback."""

from collections.abc import Iterable, Iterator
from functools import cache

from containment.errors import ContainmentError
from containment.inside.messages import BadMessage
from containment.inside.workspace import deltas, protocol
from containment.inside.workspace.entries import MAX_IN_MEMORY, SUBMODULE, Entry
from containment.inside.workspace.objects import Content, chunks, size_of
from containment.inside.workspace.protocol import Frame
from containment.workspace.git import Git
from containment.workspace.helper import HelperClient

LARGEST_REPLY = 16 << 30  # bytes


def expand_deltas(git: Git, tree: str, reply: Iterable[Frame]) -> Iterator[Frame]:
    """Yield a scan's frames with each file whole. The helper cannot name a base, which might be a secret."""
    listing, room = cache(git.listing), LARGEST_REPLY
    for message, payload in reply:
        if isinstance(message, protocol.SentDelta):
            old = _content_of(git, listing(tree).get(message.path)) if message.has_base else b""
            try:
                message, payload = protocol.SentFile(message.path, message.mode), deltas.decode(old, payload)
                if (room := room - len(payload)) < 0:
                    raise BadMessage("the files are too large for one checkpoint")
            except BadMessage as error:
                raise ContainmentError(f"The other machine sent what it must not: {error}.") from None
        yield message, payload


def replace_by_delta(
    helper: HelperClient, git: Git, path: str, old: Entry, new: Entry, content: Content
) -> bool:
    """Returns False if the file has to be sent whole."""
    if size_of(content) not in deltas.WORTH_A_DELTA:
        return False
    delta = deltas.encode(_content_of(git, old), b"".join(chunks(content)))
    return helper.ask(protocol.ReplaceByDelta(path, old, new), delta).is_done


def _content_of(git: Git, entry: Entry | None) -> bytes:
    """Empty unless it is a file that fits in memory."""
    blobs = [entry[1]] if entry and entry[0] != SUBMODULE else []
    return b"".join(b"".join(chunks(it)) for it in git.contents(blobs) if size_of(it) <= MAX_IN_MEMORY)
