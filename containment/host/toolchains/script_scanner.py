"""Finds secrets in tools' scripts and settings files, and keeps such files out of the mounts."""

import dataclasses
import glob
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from containment.host.provisions import Provisions
from containment.host.toolchains.result_cache import CachedResult
from containment.policy.lookalikes import Certainty
from containment.policy.plan import Access, Mount
from containment.policy.secrets import scan, with_article

_HEAD = 8192
_MAX_HANDWRITTEN = 256 << 10  # past it lies a bundle of libraries, where only known formats count
_MAX_READ = 16 << 20
_MANUALS = r"(?i)(readme|licen[cs]e|copying|changelog|notice)([.-].*)?"
# Where people put settings deep within an install: patterns for folders, and the names in them.
_SETTINGS_WITHIN = {
    "lib/python3*/site-packages": ("sitecustomize.py", "usercustomize.py"),
    "lib/node_modules/npm": ("npmrc",),
    "conf": ("settings.xml", "net.properties"),
}


def settings_within(install: Path) -> Iterator[Path]:
    """The paths where an install may keep settings. They need not exist."""
    for pattern, names in _SETTINGS_WITHIN.items():
        for folder in glob.glob(pattern, root_dir=install):
            yield from (install / folder / name for name in names)


class ScriptScanner:
    """Scans files for secrets, and caches each verdict on disk until its file changes."""

    def __init__(self) -> None:
        self._cache = CachedResult("scripts", None)
        self._verdicts: dict[str, Any] | None = None
        self._is_dirty = False

    def secret_in(self, file: Path) -> str:
        """Describe a file's first secret, as in "a GitHub token in line 2", or none. No link is followed."""
        try:
            status = os.lstat(file)
        except OSError:
            return ""
        if not stat.S_ISREG(status.st_mode) or re.fullmatch(_MANUALS, file.name):
            return ""
        if self._verdicts is None:
            self._verdicts = self._cache.load() or {}
        stamp = [status.st_ino, status.st_size, status.st_ctime_ns]
        if (known := self._verdicts.get(str(file))) is None or known[0] != stamp:
            known = self._verdicts[str(file)] = [stamp, _first_secret(file)]
            self._is_dirty = True
        return str(known[1])

    def save(self) -> None:
        if self._is_dirty and self._verdicts:
            self._cache.store({name: it for name, it in self._verdicts.items() if os.path.lexists(name)})
            self._is_dirty = False


def _first_secret(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(_HEAD)
            if b"\0" in content and not content.startswith(b"#!"):
                return ""  # a compiled program
            content += stream.read(_MAX_READ)
    except OSError:
        return ""
    for secret in scan(content):
        if secret.certainty is Certainty.KNOWN or secret.start < _MAX_HANDWRITTEN:
            line = content.count(b"\n", 0, secret.shape_start) + 1
            return f"{with_article(secret.kind)} in line {line:,}"
    return ""


def mount_around_withheld(found: Provisions) -> None:
    """Replace each mounted folder that holds a withheld file with the rest of its entries."""
    holders = {folder for file in found.withheld for folder in file.parents}
    pending, found.mounts = found.mounts, []
    for mount in pending:
        if mount.source in found.withheld:
            continue
        if mount.source not in holders or mount.access is not Access.READ:
            found.mounts.append(mount)
            continue
        for entry in sorted(mount.source.iterdir()):
            if entry.is_symlink():
                found.links[mount.target / entry.name] = os.readlink(entry)
            else:
                pending.append(dataclasses.replace(mount, source=entry, target=mount.target / entry.name))


def absent_scripts(found: Provisions, asked_for: tuple[Mount, ...], root: Path) -> dict[Path, str]:
    """The withheld files that really are absent: neither the project nor a mount shows them."""
    shown = [root, *(mount.source.resolve() for mount in asked_for)] if found.withheld else []
    shown += (mount.source for mount in found.mounts if mount.access is not Access.READ)
    return {file: what for file, what in found.withheld.items() if not any(map(file.is_relative_to, shown))}
