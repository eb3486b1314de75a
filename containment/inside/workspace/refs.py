"""The agent's HEAD, branches, tags and stashes, read from the files so that its config is never loaded."""

import os

from ..channel import Message
from .beneath import Beneath

_LARGEST = 16 << 20


def _text(private: Beneath, path: str) -> str:
    found = private.read(path, _LARGEST)
    return os.fsdecode(found[1]).strip() if found else ""


def read_refs(private: Beneath) -> Message | None:
    """None where the git directory has been destroyed."""
    head = _text(private, "HEAD")
    if not head or not private.status("objects/info/alternates") or not private.status("refs"):
        return None
    rows = (line.partition(" ") for line in _text(private, "packed-refs").split("\n"))
    refs = {name: tip for tip, _, name in rows if name.startswith(("refs/heads/", "refs/tags/"))}
    for folder in ("refs/heads", "refs/tags"):
        for name, _ in private.walk(folder):
            if not name.endswith(".lock") and len(tip := _text(private, name)) == 40:
                refs[name] = tip
    log = _text(private, "logs/refs/stash").split("\n")
    stashes = [[line[41:81], line.partition("\t")[2]] for line in log if line]
    return {"head": head.removeprefix("ref: "), "refs": refs, "stashes": stashes}
