"""Finds the manifests in a checkout, such as package.json, which tell what tools it uses."""

import os
from functools import cached_property
from itertools import islice
from pathlib import Path

_MAX_DEPTH = 2
_MAX_FOLDERS = 200
_MAX_ENTRIES = 500  # of a folder below the root
_NOT_PROJECTS = frozenset({"node_modules", "target", "vendor", "deps", "_build", "venv", "__pycache__"})


class ManifestIndex:
    """The file names in the checkout's root and two levels below it. No link is followed."""

    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout

    def files(self, *names: str) -> list[Path]:
        return [Path(folder, name) for folder, found in self._listings for name in names if name in found]

    def uses(self, *names: str) -> bool:
        return any(name in found for _, found in self._listings for name in names)

    @cached_property
    def _listings(self) -> list[tuple[str, set[str]]]:
        listings, pending = [], [(str(self.checkout), 0)]
        for folder, depth in islice(pending, _MAX_FOLDERS):
            try:
                with os.scandir(folder) as listing:
                    entries = list(islice(listing, _MAX_ENTRIES if depth else None))
            except OSError:
                continue
            listings.append((folder, {entry.name for entry in entries}))
            if depth < _MAX_DEPTH:
                pending += sorted((entry.path, depth + 1) for entry in entries if _may_be_project(entry))
        return listings


def has_link_in(checkout: Path, path: Path) -> bool:
    """Whether `path` passes through a link in the checkout, so that the project chooses where it leads."""
    links = filter(os.path.islink, (path, *path.parents))
    return any(Path(os.path.realpath(link.parent)).is_relative_to(checkout) for link in links)


def _may_be_project(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and entry.name[0] != "." and entry.name not in _NOT_PROJECTS
