"""Lists the files that a session started now would not get: ignored, secret and encrypted ones."""

import os
from collections.abc import Sequence
from functools import cached_property

from containment.inside.workspace.entries import SUBMODULE, Listing, parents_of
from containment.workspace import secret_files
from containment.workspace.checkout import Checkout


class WithheldFiles:
    """The withheld files of one repository, which lies at `prefix`. Paths are from its own root."""

    def __init__(self, checkout: Checkout, prefix: str, reveal: Sequence[str]) -> None:
        self.checkout, self.prefix, self._reveal = checkout, prefix, reveal

    @cached_property
    def ignored(self) -> set[str]:
        """The top-most ignored files and folders."""
        return {path.rstrip("/") for path in self.checkout.ignored()}

    def ignored_as(self, path: str) -> str | None:
        """The one of `ignored` that is this path, or holds it."""
        return next((place for place in (path, *parents_of(path)) if place in self.ignored), None)

    @cached_property
    def tracked(self) -> Listing:
        rows = (row.split("\t", 1) for row in self._list("--stage"))
        return {path: (head[:6], head[7:-2]) for head, path in rows}

    @cached_property
    def _not_ignored(self) -> list[str]:
        return [*self.tracked, *self._list("--others", "--exclude-standard")]

    @cached_property
    def encrypted(self) -> set[str]:
        filters = self.checkout.attributes(self._not_ignored, "filter").items()
        paths = (path for path, found in filters if secret_files.encrypts(found["filter"]))
        return {path for path in paths if self._exists(path) and not self.is_revealed(path)}

    @cached_property
    def secrets(self) -> set[str]:
        """The files that are hidden for what they hold, whether ignored or not."""
        paths = filter(self.is_secret, [*self._not_ignored, *self.ignored])
        return self.encrypted.union(filter(self._exists, paths))

    @cached_property
    def everything(self) -> set[str]:
        """All withheld paths. An inner repository's git directory stands for all that it withholds."""
        inner = [path.rstrip("/") for path in self._not_ignored if path.endswith("/")]
        inner += [path for path, (mode, _) in self.tracked.items() if mode == SUBMODULE]
        return {*self.ignored, *self.secrets, *filter(self._exists, (f"{path}/.git" for path in inner))}

    @cached_property
    def folders(self) -> set[str]:
        return {folder for path in self.everything for folder in parents_of(path)}

    def is_secret(self, path: str) -> bool:
        file = self.checkout.root / path
        is_secret = secret_files.is_secret(path, lambda _: secret_files.first_bytes(file))
        return is_secret and not self.is_revealed(path)

    def is_revealed(self, path: str) -> bool:
        return secret_files.matches(self.prefix + path, self._reveal)

    def _exists(self, path: str) -> bool:
        return os.path.lexists(self.checkout.root / path)

    def _list(self, *options: str) -> list[str]:
        with self.checkout.reader() as git:
            return git.names("ls-files", "-z", *options)
