"""A flag, and what the rules may ask about the change that they judge."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from containment.inside.workspace.frames import LINK, Entry, Listing
from containment.workspace.changes import FileChange
from containment.workspace.review import LARGEST_DRAWN, Review
from containment.workspace.threeway import edited

_MOST_LINKS_FOLLOWED = 40


class Kind(StrEnum):
    CI = "CI"
    HOOK = "git hook"
    INSTALL = "install script"
    SOURCE = "new source"
    EDITOR = "editor task"
    SHELL = "shell"
    AGENT = "agent config"
    POLICY = "sandbox policy"
    EXECUTABLE = "executable"
    LINK = "symlink"
    REPOSITORY = "nested repository"
    SECRET = "secret"


@dataclass(frozen=True)
class Flag:
    path: str
    kind: Kind
    text: str  # it may quote the agent, and never quotes a secret


class Change:
    def __init__(self, review: Review, files: Sequence[FileChange]) -> None:
        self.review, self.files = review, files

    @cached_property
    def before(self) -> Listing:
        return self.review.git.listing(self.review.base)

    @cached_property
    def after(self) -> Listing:
        gone = {file.old_path: None for file in self.files}
        return edited(self.before, gone | {file.path: file.new for file in self.files})

    @cached_property
    def links(self) -> dict[str, str]:
        return self.links_in(self.after)

    def links_in(self, listing: Listing) -> dict[str, str]:
        links = {path: entry for path, entry in listing.items() if entry[0] == LINK}
        return {
            path: os.fsdecode(it or b"/") for path, it in zip(links, self.read(links.values()), strict=True)
        }

    def read(self, entries: Iterable[Entry | None]) -> Iterator[bytes | None]:
        """Each one's content, in one process: empty where there is no file, None where it is too large."""
        blobs = [entry and entry[1] for entry in entries]
        sizes = self.review.git.sizes(filter(None, blobs))
        contents = self.review.git.read([blob for blob in blobs if blob and sizes[blob] <= LARGEST_DRAWN])
        for blob in blobs:
            yield b"" if not blob else next(contents) if sizes[blob] <= LARGEST_DRAWN else None
        next(contents, None)  # lets git end

    def destination(self, link: str, links: dict[str, str]) -> str | None:
        """Where a link leads, through any others; None if that is outside the project, or nowhere."""
        reached: list[str] = []
        ahead, followed = link.split("/")[::-1], 0
        root = f"{self.review.root}/"
        while ahead:
            name = ahead.pop()
            if name == "..":
                if not reached:
                    return None
                reached.pop()
            elif (target := links.get("/".join([*reached, name]))) is not None:
                if (followed := followed + 1) > _MOST_LINKS_FOLLOWED:
                    return None
                if target.startswith("/"):
                    if not f"{target}/".startswith(root):
                        return None
                    reached, target = [], target[len(root) :]
                ahead += target.split("/")[::-1]
            elif name not in ("", "."):
                reached.append(name)
        return "/".join(reached)
