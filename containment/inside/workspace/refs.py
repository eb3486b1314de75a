"""Reads the agent's HEAD, refs and stashes straight from the files, so that its config is never loaded."""

import os
import re
import stat

from .nofollow import NoFollowFolder
from .protocol import RawRefs

_LARGEST = 16 << 20
_NOT_ITS_OWN = ("refs/remotes/", "refs/stash", "refs/bisect/", "refs/original/", "refs/rewritten/")
_LEFT_DETACHED = re.compile(r"(?m)^([0-9a-f]{40,64}) [^\t\n]*\tcheckout: moving from \1 to ")
_NAME_LENGTHS = (40, 64)
_MOST_DETACHED = 100
_INDEX_TABLE = 1032  # where a pack's index lists its objects, right after their number


def text_of(private: NoFollowFolder, path: str) -> str:
    found = private.read(path, _LARGEST)
    return os.fsdecode(found[1]).strip() if found else ""


def all_refs(private: NoFollowFolder) -> dict[str, str]:
    rows = (line.partition(" ") for line in text_of(private, "packed-refs").split("\n"))
    refs = {name: tip for tip, _, name in rows if name.startswith("refs/")}
    for name, _ in private.walk("refs"):
        if not name.endswith(".lock") and len(tip := text_of(private, name)) in _NAME_LENGTHS:
            refs[name] = tip
    return refs


def read_refs(private: NoFollowFolder, object_format: str) -> RawRefs | None:
    """Read HEAD, the refs and the stashes. Returns None if the git directory has been destroyed.

    A commit that only a detached HEAD holds or held, here or in another worktree, gets a name of its own.
    """
    head = text_of(private, "HEAD")
    if not head or not private.status("objects/info/alternates") or not private.status("refs"):
        return None
    refs = {name: tip for name, tip in all_refs(private).items() if not name.startswith(_NOT_ITS_OWN)}
    detached = _LEFT_DETACHED.findall(text_of(private, "logs/HEAD"))[-_MOST_DETACHED:]
    detached += (text_of(private, f"worktrees/{name}/HEAD") for name in private.list("worktrees"))
    has_detached = any(len(tip) in _NAME_LENGTHS for tip in detached)
    made = own_objects(private, object_format) if has_detached else set()
    refs |= {f"refs/detached/{tip[:12]}": tip for tip in detached if tip in made}
    log = text_of(private, "logs/refs/stash").split("\n")
    stashes = [(line.split(" ")[1], line.partition("\t")[2]) for line in log if " " in line]
    return RawRefs(head.removeprefix("ref: "), refs, stashes)


def own_objects(private: NoFollowFolder, object_format: str) -> set[str]:
    """Return the names of the objects in the agent's git directory, loose or packed."""
    names: set[str] = set()
    length = 64 if object_format == "sha256" else 40
    for path, _ in private.walk("objects"):
        if loose := re.fullmatch(f"objects/([0-9a-f]{{2}})/([0-9a-f]{{{length - 2}}})", path):
            names.add(loose[1] + loose[2])
        elif path.endswith(".idx") and (found := private.read(path)):
            count = int.from_bytes(found[1][_INDEX_TABLE - 4 : _INDEX_TABLE])
            table = found[1][_INDEX_TABLE : _INDEX_TABLE + length // 2 * count].hex()
            names.update(table[at : at + length] for at in range(0, len(table), length))
    return names


def check_objects(private: NoFollowFolder) -> None:
    """Raise OSError unless git can safely read the agent's objects: it follows links, and waits on pipes."""
    for path, status in private.walk("objects"):
        if not stat.S_ISDIR(status.st_mode) and not stat.S_ISREG(status.st_mode):
            raise OSError(f"{path} is not a file")
