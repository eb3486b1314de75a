"""Caches the facts that the flag rules need and that are the same for every commit of a review."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property

from containment.errors import ContainmentError
from containment.inside.workspace.entries import Entry, Listing
from containment.workspace.flags import sources
from containment.workspace.git import Git
from containment.workspace.review import Review

MAX_READ_BYTES = 16 << 20


class ProjectFacts:
    def __init__(self, review: Review) -> None:
        self.review = review
        self._sizes: dict[str, int] = {}

    def measure(self, entries: Iterable[Entry | None]) -> None:
        """Fetch these blobs' sizes with one git process, ahead of many reads."""
        self._sizes |= self.review.git.sizes({it[1] for it in entries if it and it[1] not in self._sizes})

    def read(self, entries: Iterable[Entry | None]) -> Iterator[bytes | None]:
        """Each entry's content, by one git process: empty if there is no file, None if it is too large."""
        self.measure(entries := list(entries))
        blobs, sizes = [entry and entry[1] for entry in entries], self._sizes
        contents = self.review.git.read([blob for blob in blobs if blob and sizes[blob] <= MAX_READ_BYTES])
        for blob in blobs:
            yield b"" if not blob else next(contents) if sizes[blob] <= MAX_READ_BYTES else None
        next(contents, None)  # lets git end

    @cached_property
    def base(self) -> Listing:
        return self.review.git.listing(self.review.base)

    @cached_property
    def registries(self) -> set[str]:
        return sources.registries(self.review.root)

    @cached_property
    def hook_folders(self) -> list[str]:
        """Where the person's git looks for hooks, from the project's root."""
        root, named = self.review.root, self._config("--get-all", "core.hooksPath")
        written = [os.path.relpath(root / os.path.expanduser(folder), root) for folder in named]
        return [*written, *map(self.relative, named)]

    @cached_property
    def git_settings(self) -> list[str]:
        """The files that the person's git reads its settings from, or would if they were there."""
        files = {origin.removeprefix("file:") for origin in self._config("--show-origin", "--list")[::2]}
        includes = self._config("--show-origin", "--get-regexp", r"^include(if\..*)?\.path$")
        for origin, setting in zip(includes[::2], includes[1::2], strict=True):
            included = os.path.expanduser(setting.partition("\n")[2])
            files.add(os.path.join(os.path.dirname(origin.removeprefix("file:")), included))
        return [self.relative(file) for file in files]

    def relative(self, path: str) -> str:
        """Where a path of the host's leads, from the project's root."""
        root = self.review.root
        return os.path.relpath(os.path.realpath(root / os.path.expanduser(path)), root)

    def _config(self, *question: str) -> list[str]:
        with contextlib.suppress(ContainmentError):  # a checkout that is gone is reported by the merge
            return Git.personal(self.review.root).names("config", "-z", *question, ok=(0, 1))
        return []
