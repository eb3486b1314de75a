"""What a package grant brings, as data: how it is shown to the person, and how a session stores it."""

import contextlib
import hashlib
import json
import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.inside.messages import Message
from containment.text import counted, plain
from containment.units import format_size

FORMAT = 1
_MAX_IN_DETAIL = 12  # packages
MAX_DOWNLOAD, MAX_UNPACKED, MAX_FILES = 2 << 30, 8 << 30, 500_000  # for one bundle


class PackageArchive(Message):
    name: str
    version: str
    architecture: str
    summary: str
    size: int
    unpacked_size: int
    digest: str  # ALGORITHM:HEX, from the source's list
    installed: str = ""  # the system's own version, where it has another


class Bundle(Message):
    name: str
    system: str  # the release or the image that it was worked out for
    archives: Sequence[PackageArchive]  # the package itself first. None if the system has it
    sources: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def key(self) -> str:
        """The name of its layer. Bundles of the same files share one."""
        digests = sorted(archive.digest for archive in self.archives)
        return hashlib.sha256(json.dumps([FORMAT, digests]).encode()).hexdigest()[:32]

    @property
    def size(self) -> int:
        return sum(archive.size for archive in self.archives)

    @property
    def unpacked_size(self) -> int:
        return sum(archive.unpacked_size for archive in self.archives)

    @property
    def totals(self) -> str:
        sizes = f"{format_size(self.size)} to download, {format_size(self.unpacked_size)} unpacked"
        return f"{counted(len(self.archives), 'package')}, {sizes}"

    def check_size(self) -> None:
        if self.size > MAX_DOWNLOAD or self.unpacked_size > MAX_UNPACKED:
            raise ContainmentError(
                f"{self.name} is too large: {self.totals}. The limits are {format_size(MAX_DOWNLOAD)} and "
                f"{format_size(MAX_UNPACKED)}.",
                "Ask for a smaller package, or have it installed on the machine or in the image.",
            )

    def contents(self) -> tuple[str, ...]:
        """The lines that the person reads before a yes."""
        if not self.archives:
            return ()
        first, *others = self.archives
        lines = [f"{first.name} {first.version}: {first.summary}", *self.notes]
        lines += ["It brings:"] if others else []
        if len(others) <= _MAX_IN_DETAIL:
            lines += (f"  {each.name} {each.version} ({format_size(each.size)})" for each in others)
        else:  # by name alone, so that they fit on one screen
            names = ", ".join(each.name for each in others)
            lines += (f"  {line}" for line in textwrap.wrap(names, 90, break_on_hyphens=False))
        lines += ["From:", *(f"  {source}" for source in self.sources)]
        return tuple(plain(line, limit=500) for line in lines)


def host_release() -> str:
    """Names this machine's release. Packages for one release do not fit the next."""
    words = []
    with contextlib.suppress(OSError):  # `platform` could read it, but every supervisor would load that
        text = Path("/etc/os-release").read_text(errors="replace")
        words = re.findall(r"(?m)^(?:VERSION_)?ID=\W?(\w+)", text)
    return " ".join([*sorted(words, reverse=True), os.uname().machine])


def load_bundles(path: Path) -> dict[str, Bundle]:
    """The bundles in a session's `packages.json`. A damaged or newer file counts as empty."""
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
        stored = json.loads(path.read_bytes())
        if stored["format"] == FORMAT:
            return {bundle.name: bundle for bundle in map(Bundle.from_params, stored["packages"])}
    return {}


def save_bundles(path: Path, bundles: Mapping[str, Bundle]) -> None:
    stored = {"format": FORMAT, "packages": list(bundles.values())}
    write_atomically(path, json.dumps(stored, default=Message.to_params).encode())
