"""Tracks the few files of a tree that affect other paths: links, npm manifests and files called HEAD.

They are carried from one commit to the next, so that no rule has to go through every file of every commit.
"""

import os
import posixpath
from functools import cached_property
from typing import NamedTuple, Self

from containment.inside.workspace.entries import LINK, Entry, Listing, parents_of
from containment.workspace.flags.npm_scripts import files_run_at_install
from containment.workspace.flags.project import ProjectFacts
from containment.workspace.git import Edits
from containment.workspace.threeway import edited

_MAX_LINKS_FOLLOWED = 40


class LinkRoute(NamedTuple):
    """Where a symlink in the project leads."""

    target: str  # as the link has it
    destination: str | None  # through any other links; None if that is outside the project, or nowhere
    detours: tuple[str, ...] = ()  # folders that it enters and leaves again


class ReferringFiles:
    def __init__(self, project: ProjectFacts, files: Listing, earlier: Self | None = None) -> None:
        self._project = project
        self._files = {path: entry for path, entry in files.items() if _refers(path, entry)}
        self._targets: dict[Entry, str] = earlier._targets if earlier else {}
        self._scripts: dict[Entry, list[str]] = earlier._scripts if earlier else {}

    def edited(self, edits: Edits) -> "ReferringFiles":
        if not any(path in self._files or (new and _refers(path, new)) for path, new in edits.items()):
            return self
        return ReferringFiles(self._project, edited(self._files, edits), self)

    @cached_property
    def folders_with_head(self) -> set[str]:
        return {posixpath.dirname(path) for path in self._files if _is_head(path)}

    @cached_property
    def install_scripts(self) -> dict[str, str]:
        """The files that npm runs at an install, each with the package.json that names it."""
        manifests = {path: entry for path, entry in self._files.items() if _is_manifest(path)}
        unread = list(set(manifests.values()) - self._scripts.keys())
        for content, entry in zip(self._project.read(unread), unread, strict=True):
            self._scripts[entry] = files_run_at_install(content or b"")
        return {
            posixpath.normpath(posixpath.join(posixpath.dirname(manifest), script)): manifest
            for manifest, entry in manifests.items()
            for script in self._scripts[entry]
        }

    @cached_property
    def routes(self) -> dict[str, LinkRoute]:
        """Where each link leads."""
        links = {path: entry for path, entry in self._files.items() if entry[0] == LINK}
        unread = list(set(links.values()) - self._targets.keys())
        for content, entry in zip(self._project.read(unread), unread, strict=True):
            self._targets[entry] = os.fsdecode(content or b"/")
        targets = {path: self._targets[entry] for path, entry in links.items()}
        return {link: _follow(link, targets, f"{self._project.review.root}/") for link in links}


def _refers(path: str, entry: Entry) -> bool:
    return entry[0] == LINK or _is_manifest(path) or _is_head(path)


def _is_manifest(path: str) -> bool:
    return f"/{path}".endswith("/package.json")


def _is_head(path: str) -> bool:
    return path[-5:].lower() in ("head", "/head")


def _follow(link: str, targets: dict[str, str], root: str) -> LinkRoute:
    reached: list[str] = []
    left: list[str] = []
    ahead, followed, lost = link.split("/")[::-1], 0, LinkRoute(targets[link], None)
    while ahead:
        name = ahead.pop()
        if name == "..":
            if not reached:
                return lost
            left.append("/".join(reached))
            reached.pop()
        elif (target := targets.get("/".join([*reached, name]))) is not None:
            if (followed := followed + 1) > _MAX_LINKS_FOLLOWED:
                return lost
            if target.startswith("/"):
                if not f"{target}/".startswith(root):
                    return lost
                reached, target = [], target[len(root) :]
            ahead += target.split("/")[::-1]
        elif name not in ("", "."):
            reached.append(name)
    return LinkRoute(targets[link], "/".join(reached), tuple(sorted(set(left) - set(parents_of(link)))))
