"""Finds where an agent keeps its memory of one project, on the host and inside, as the agent itself does."""

import itertools
import os
import re
import string
import struct
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from containment.errors import ContainmentError
from containment.policy.profiles.memory import DASHED_PATH, PROJECT

_MAX_NAME = 200
_MARKER = ".project_root"
_MAX_LINKS = 40


@dataclass(frozen=True)
class MemoryPlace:
    """One folder or file of memory. `path` and `host` may have {project} in them."""

    path: str  # from HOME, inside
    host: str
    naming: str
    root: str
    directory: str  # where the agent starts
    comes_in: bool
    setting: str = ""  # FILE#place, by which the agent can be told its folder

    def inside(self, root: Path | None = None) -> str:
        """Its path from HOME in the sandbox. `root` is where the sandbox has the project, if it is moved."""
        root = root or Path(self.root)
        directory = root / os.path.relpath(self.directory, self.root)
        return self.path.replace(PROJECT, _dashed(root) if self.naming == DASHED_PATH else _short(directory))

    def on_host(self, *, claim: bool = False) -> Path:
        """Its resolved path on the host. `claim` marks the folder as this project's, where needed."""
        above, found, below = self.host.rpartition(PROJECT)
        name = ""
        if found and self.naming == DASHED_PATH:
            name = _dashed(_main_checkout(Path(self.root)))
        elif found:
            name = _marked(Path(above), Path(self.directory), claim=claim)
        return _resolved(Path(above + name + below), Path(self.root))


def _dashed(root: Path) -> str:
    """Claude Code's name for a project. It counts in UTF-16, and ends a long one with a base-36 hash."""
    encoded = unicodedata.normalize("NFC", str(root)).encode("utf-16-le", "replace")
    units = struct.unpack(f"<{len(encoded) // 2}H", encoded)
    name = re.sub("[^a-zA-Z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= _MAX_NAME:
        return name
    number, digits = 0, ""
    for unit in units:
        number = (31 * number + unit) % (1 << 32)
    number = min(number, (1 << 32) - number)
    while number or not digits:
        number, digit = divmod(number, 36)
        digits = (string.digits + string.ascii_lowercase)[digit] + digits
    return f"{name[:_MAX_NAME]}-{digits}"


def _main_checkout(root: Path) -> Path:
    """The checkout whose memory a worktree shares. It must link back, or any folder could claim it."""
    with suppress(OSError, ValueError):
        own = root / (root / ".git").read_text().removeprefix("gitdir:").strip()
        common, back = (
            (own / (own / name).read_text().strip()).resolve() for name in ("commondir", "gitdir")
        )
        if back == root / ".git" and own.resolve().parent == common / "worktrees":
            return common.parent if common.name == ".git" else common
    return root


def _short(directory: Path) -> str:
    return re.sub("[^a-z0-9]+", "-", directory.name.lower()).strip("-") or "project"


def _marked(above: Path, directory: Path, *, claim: bool) -> str:
    """Gemini CLI's name for a project: the folder whose marker names it, or else the first free one."""
    short = _short(directory)
    for marker in sorted(above.glob(f"{short}*/{_MARKER}")):
        with suppress(OSError):
            if os.fsdecode(marker.read_bytes()).strip() == str(directory):
                return marker.parent.name
    names = (f"{short}-{number}" if number else short for number in itertools.count())
    name = next(name for name in names if not os.path.lexists(above / name))
    if claim:
        (above / name).mkdir(mode=0o700, parents=True)
        (above / name / _MARKER).write_bytes(os.fsencode(directory))
    return name


def _resolved(path: Path, root: Path) -> Path:
    """Follow the person's links, and refuse one in the project: it may have come with a clone or a merge."""
    for _ in range(_MAX_LINKS):
        link = next(filter(os.path.islink, reversed((path, *path.parents))), None)
        if link is None:
            return Path(os.path.normpath(path))
        if link.parent.resolve().is_relative_to(root):
            break
        path = link.parent / link.readlink() / path.relative_to(link)
    raise ContainmentError(
        f"{path} lies behind a link in the project, or a loop of links.", "Keep the memory in a real folder."
    )
