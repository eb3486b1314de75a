"""Puts the redacted files of a set-up where the agent looks for them inside."""

import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from containment.host.agents import setup_cache
from containment.host.agents.setup_reader import SetupFile, SetupReader, SetupTree, needs_mount
from containment.host.provisions import Provisions
from containment.policy.plan import HOME, Access, Mount
from containment.policy.policy import Policy
from containment.policy.secrets import scan_text

ORIGIN = "your agent's set-up"

_MAX_WRITTEN_FILES = 32  # past these, a mount is quicker than writing each
_MAX_WRITTEN_BYTES = 1 << 20


class SetupPlacer:
    """Writes small folders into the session's HOME, and mounts large ones from a cached copy."""

    def __init__(self, policy: Policy, reader: SetupReader, provisions: Provisions) -> None:
        self._reader, self._provisions = reader, provisions
        self.has_mounts = policy.capabilities.mounts
        # An engine in a VM has no overlays.
        self.has_overlays = policy.capabilities.copy_on_write and not policy.image
        self.placed: set[Path] = set()  # inside
        self._prefetched: dict[Path, tuple[Path, SetupTree] | None] = {}

    def covers(self, inside: Path) -> bool:
        return not self.placed.isdisjoint((inside, *inside.parents))

    def prefetch(self, sources: Iterable[Path]) -> None:
        """Check the cached copies of these folders in parallel, ahead of `bring`."""
        keys = {it: self._key(it) for it in sources if self.has_overlays and os.path.isdir(it)}
        if len(kept := [source for source, key in keys.items() if setup_cache.is_stored(key)]) > 1:
            with ThreadPoolExecutor() as pool:
                loaded = pool.map(setup_cache.load, map(keys.get, kept), kept)
                self._prefetched |= zip(kept, loaded, strict=True)

    def _load(self, key: object, source: Path) -> tuple[Path, SetupTree] | None:
        return self._prefetched.pop(source) if source in self._prefetched else setup_cache.load(key, source)

    def bring(
        self, source: Path, inside: Path, *, writable: bool, skips: Callable[[str], bool] = lambda _: False
    ) -> SetupTree:
        """Put a redacted copy of `source` at `inside`. Returns its tree, without files if cached."""
        self._note(source, inside)
        writable &= inside.is_relative_to(HOME)
        can_mount = self.has_overlays if writable else self.has_mounts
        access = Access.COPY_ON_WRITE if writable else Access.READ
        key = self._key(source) if can_mount and source.is_dir() else None
        if key and (kept := self._load(key, source)):
            self._mount(kept[0], inside, access)
            self._provisions.left_out += kept[1].left_out
            return kept[1]
        read_at, tree = time.time(), self._reader.read(source, skips)
        self._provisions.left_out += tree.left_out
        if key and not _is_small(tree):
            self._mount(setup_cache.store(key, tree, read_at), inside, access)
        elif tree.files and can_mount and not writable:
            self._mount(setup_cache.store_by_content(tree.files), inside, access)
        elif inside.is_relative_to(HOME):
            self._write(tree, inside)
        elif tree.files:
            self._show_original(source, inside, tree.is_exact)
        return tree

    def put(self, content: bytes, source: Path, inside: Path, *, is_exact: bool = False) -> None:
        """Put `content` at `inside` in place of `source`, afresh at each start."""
        self._note(source, inside)
        if os.path.lexists(source) and (denial := self._reader.denial(source)):
            self._provisions.left_out.append(denial)
        elif inside.is_relative_to(HOME):
            self._provisions.home_files[str(inside.relative_to(HOME))] = content
        elif self.has_mounts:
            file = SetupFile(content, content.startswith(b"#!"))
            self._mount(setup_cache.store_by_content({"": file}), inside, Access.READ)
        else:
            self._show_original(source, inside, is_exact)

    def show(self, source: Path, inside: Path, access: Access = Access.READ) -> None:
        """Mount `source` as it is, unscanned. If the backend cannot mount it there, HOME gets a copy."""
        self._note(source, inside)
        if self.has_mounts or source == inside:
            self._mount(Path(os.path.realpath(source)), inside, access)
        else:
            self.bring(source, inside, writable=False)

    def _note(self, source: Path, inside: Path) -> None:
        self.placed.add(inside)
        self._reader.taken.add(source)

    def _key(self, source: Path) -> object:
        """The cache key: all that a copy depends on, other than its files.

        Secrets that the scan recognises anyway are left out of it, since logins change often.
        """
        reader = self._reader
        unscannable = sorted(secret for secret in reader.secrets if secret and not scan_text(secret))
        real = Path(os.path.realpath(source))
        project = reader.root if real.is_relative_to(reader.root) or reader.root.is_relative_to(real) else ""
        key = source, real, os.stat(real).st_ino, unscannable, reader.mounted, reader.home.folders, project
        ceiling = reader.ceiling
        return (*key, ceiling.denied_paths, ceiling.contact) if ceiling.denied_paths else key

    def _mount(self, source: Path, inside: Path, access: Access) -> None:
        self._provisions.mounts.append(Mount(source, inside, access, ORIGIN))

    def _write(self, tree: SetupTree, inside: Path) -> None:
        always, once = self._provisions.home_files, self._provisions.first_home_files
        for name, file in tree.files.items():
            if not file.is_link:
                # What the person has let in since must replace what an earlier start wrote.
                files = always if name in tree.handed_in else once
                files[str((inside / name).relative_to(HOME))] = file.content

    def _show_original(self, source: Path, inside: Path, is_exact: bool) -> None:
        if is_exact and source == inside:
            self.show(source, inside)
        else:
            reason = "The landlock backend cannot show a cleaned copy in its place."
            self._provisions.left_out.append(needs_mount(source, reason))


def _is_small(tree: SetupTree) -> bool:
    """Whether a tree can be written into HOME, which makes no links, and only scripts executable."""
    files = tree.files.values()
    is_plain = not any(it.is_link or (it.is_executable and b"\0" in it.content) for it in files)
    size = sum(len(it.content) for it in files)
    return is_plain and len(files) <= _MAX_WRITTEN_FILES and size <= _MAX_WRITTEN_BYTES
