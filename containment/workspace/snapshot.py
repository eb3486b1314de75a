"""Copies the person's current files into the store, which is the session's own git repository.

Uncommitted and untracked work is included. Ignored files are not, nor are files that look secret, unless the
`reveal` patterns name them or, with `fixtures`, they are committed test data.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from containment.errors import ContainmentError
from containment.inside.workspace import entries
from containment.inside.workspace.entries import FILE, LINK, SUBMODULE, Listing, can_save, parents_of
from containment.workspace.checkout import Checkout
from containment.workspace.conversion import Conversion
from containment.workspace.git import Git, difference
from containment.workspace.secret_files import encrypts, first_bytes, is_fixture, is_secret, matches
from containment.workspace.state import Omissions, WorkspaceState

MAX_UNTRACKED = 200_000
_LARGE_BYTES, _BYTES_PER_FILE = 8 << 20, 4096  # for guessing whether reading will be slow
_CONVERTED = ":(exclude,attr:!filter !working-tree-encoding)"  # the paths that have either attribute
_MAX_PATHSPECS = 100  # git compares each with every path


@dataclass
class CheckoutSnapshot:
    """The checkout's files at one moment, and what was left out. The store has all their blobs."""

    files: Listing = field(default_factory=dict)
    hidden: list[str] = field(default_factory=list)  # secret or encrypted
    left_out: list[str] = field(default_factory=list)  # too large, unreadable, or another worktree
    sparse: set[str] = field(default_factory=set)  # tracked, but not checked out
    from_base: set[str] = field(default_factory=set)  # in `files` as the base has them, and not read
    converted: set[str] = field(default_factory=set)  # has a git filter or an encoding
    maybe_modified: set[str] = field(default_factory=set)  # may differ from the index
    repositories: set[str] = field(default_factory=set)  # submodules and nested repositories
    outward_links: dict[str, str] = field(default_factory=dict)  # absolute, or leading out of the checkout

    def omissions(self) -> Omissions:
        return Omissions(self.hidden, self.left_out, self.outward_links)

    def note_link(self, path: str, text: str) -> None:
        if os.path.normpath(os.path.join(os.path.dirname(path), text)).partition("/")[0] in ("", ".."):
            self.outward_links[path] = text


def take_snapshot(
    checkout: Checkout,
    store: Git,
    reveal: Sequence[str],
    if_large: Callable[[], object] = lambda: None,
    *,
    fixtures: bool,
) -> CheckoutSnapshot:
    """Read the checkout as it is on disk. `if_large` is called before a slow part, to show progress."""
    snapshot = CheckoutSnapshot()
    _RepositoryReader(checkout, store, reveal, snapshot, if_large).read(fixtures)
    return snapshot


def snapshot_differences(
    checkout: Checkout, store: Git, reveal: Sequence[str], tree: str, differing: set[str], *, fixtures: bool
) -> tuple[CheckoutSnapshot, str]:
    """Read a checkout whose files are those of `tree`, but for the paths in `differing`.

    Those must include each link, submodule and secret name. The result is that of `take_snapshot`, and its
    tree, except that `files` has only what was read. With 50,000 files, this takes a fifth of the time.
    """
    converted = checkout.git.names("ls-files", "-z", _CONVERTED)
    paths = differing.union(differing_paths(checkout.git, "--cached", tree), converted)
    snapshot = CheckoutSnapshot()
    _RepositoryReader(checkout, store, reveal, snapshot, lambda: None, _only=paths).read(fixtures)
    return snapshot, store.without_fsync().edit(tree, dict.fromkeys(paths) | snapshot.files)


def differing_paths(git: Git, *words: str) -> set[str]:
    """Return the paths that `git diff-index` names. It takes a file whose times have changed as changed."""
    options = "-z", "--name-only", "--no-renames", "--ignore-submodules=none"
    return set(git.names("diff-index", *options, *words, "--"))


def snapshot_against_base(
    checkout: Checkout, store: Git, state: WorkspaceState, base_tree: str
) -> tuple[CheckoutSnapshot, str]:
    """Return a snapshot and its tree, to compare with `base_tree`: the files that the session began with."""
    snapshot = take_snapshot(checkout, store, state.reveal, fixtures=state.shows_fixtures)
    return snapshot, fill_from_base(snapshot, checkout, store, base_tree)


def fill_from_base(snapshot: CheckoutSnapshot, checkout: Checkout, store: Git, base_tree: str) -> str:
    """Count a file that has become hidden, ignored or sparse as unchanged. Returns the snapshot's tree."""
    base = store.listing(base_tree)
    for path in base.keys() - snapshot.files.keys():
        file = checkout.root / path
        is_there = os.path.islink(file) or os.path.isfile(file)
        if (is_there or path in snapshot.sparse) and snapshot.files.keys().isdisjoint(parents_of(path)):
            snapshot.files[path] = base[path]
            snapshot.from_base.add(path)
    return store.edit(base_tree, difference(base, snapshot.files))


def snapshot_commit(
    checkout: Checkout, store: Git, reveal: Sequence[str], commit: str, *, fixtures: bool
) -> CheckoutSnapshot:
    """Return the snapshot that the checkout would give with this commit checked out."""
    snapshot, listing = CheckoutSnapshot(), checkout.git.listing(commit)
    conversion = Conversion(checkout, list(listing))

    def looks_secret(path: str) -> bool:
        is_hidden = is_secret(path, lambda _: checkout.git.run("cat-file", "blob", listing[path][1]))
        return encrypts(conversion.filter_of(path)) or (is_hidden and not (fixtures and is_fixture(path)))

    for path, (mode, _) in listing.items():
        if mode == SUBMODULE:
            snapshot.repositories.add(path)
        elif looks_secret(path) and not matches(path, reveal):
            snapshot.hidden.append(path)
        elif can_save(path, mode):
            snapshot.files[path] = listing[path]
    links = [path for path, (mode, _) in snapshot.files.items() if mode == LINK]
    for path, text in zip(links, checkout.git.read([listing[path][1] for path in links]), strict=True):
        snapshot.note_link(path, os.fsdecode(text))
    snapshot.converted = set(filter(conversion.filter_of, snapshot.files))
    snapshot.files = conversion.to_disk(snapshot.files, store)
    return snapshot


@dataclass
class _RepositoryReader:
    """Adds one repository's files to a snapshot. A submodule's files are added under its path."""

    _checkout: Checkout
    _store: Git
    _reveal: Sequence[str]
    _snapshot: CheckoutSnapshot
    _if_large: Callable[[], object]
    _prefix: str = ""
    _only: set[str] | None = None  # of the tracked paths

    def read(self, fixtures: bool = False) -> None:
        root, (indexed, doubtful, untracked) = f"{self._checkout.root}/", self._list()
        staged = cache(lambda: self._staged(indexed))

        def is_revealed_fixture(path: str) -> bool:
            is_as_indexed = path in indexed and path not in doubtful and path not in converted
            return fixtures and is_as_indexed and is_fixture(path) and path not in staged()

        for path in [*(p for p, entry in indexed.items() if entry[0] == SUBMODULE), *untracked]:
            if path.endswith("/") or path in indexed:
                self._descend(path.rstrip("/"), is_submodule=indexed.pop(path, None) is not None)
        paths = [*indexed, *(path for path in untracked if not path.endswith("/"))]
        converted = self._checkout.attributes(paths, "filter", "working-tree-encoding") if paths else {}
        sizes = self._store.sizes(entry[1] for entry in indexed.values())
        # What lies behind a tracked folder that is now a link is not the project's.
        linked = {path for path in entries.folders_of(paths) - {""} if os.path.islink(root + path)}
        trusts_modes = self._checkout.config_bool("core.filemode", True)
        snapshot, unhashed, size = self._snapshot, {}, 0
        for path in paths:
            name, entry = self._prefix + path, indexed.get(path)
            try:
                status = os.lstat(root + path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:
                snapshot.left_out.append(name)
                continue
            mode, size = entries.mode_of(status), size + status.st_size + _BYTES_PER_FILE
            if not mode or (linked and not linked.isdisjoint(parents_of(path))):
                continue
            if not trusts_modes and mode != LINK:
                mode = entry[0] if entry and entry[0] != LINK else FILE
            snapshot.sparse.discard(name)
            if path in converted:
                snapshot.converted.add(name)
            if mode == LINK:
                snapshot.note_link(name, os.readlink(root + path))
            filter_name = converted[path].get("filter", "") if path in converted else ""
            if self._is_hidden(path, filter_name) and not is_revealed_fixture(path):
                snapshot.hidden.append(name)
            # Reuse the index's blob, unless the store lacks it or its size differs (line endings).
            elif (
                entry
                and sizes.get(entry[1]) == status.st_size
                and path not in doubtful
                and path not in converted
            ):
                snapshot.files[name] = mode, entry[1]
            elif (
                can_save(name, mode)
                and (entry or status.st_size <= entries.MAX_FILE_SIZE)
                and (mode == LINK or os.access(root + path, os.R_OK))
            ):
                unhashed[path] = mode
            else:
                snapshot.left_out.append(name)
        if size > _LARGE_BYTES:
            self._if_large()
        self._hash(unhashed)

    def _list(self) -> tuple[Listing, set[str], list[str]]:
        """Return the index, the paths where the disk may differ from it, and the untracked paths."""
        indexed, (rows, doubtful), untracked = {}, self._ask_git(), []
        hash_end = 9 + (64 if self._checkout.object_format == "sha256" else 40)
        for row in rows:  # TAG MODE HASH STAGE\tPATH. The tag H is unchanged, S sparse and ? untracked
            if row[0] == "?":
                untracked.append(row[2:])
                continue
            path = row[hash_end + 3 :]
            if self._only is not None and path not in self._only:
                continue
            indexed[path] = row[2:8], row[9:hash_end]
            if row[0] != "H":
                doubtful.add(path)
                if row[0] in "Ss":
                    self._snapshot.sparse.add(self._prefix + path)
        if len(untracked) > MAX_UNTRACKED:
            raise ContainmentError(
                f"{self._checkout.root} has more than {MAX_UNTRACKED:,} untracked files.",
                "Add what the agent does not need to .gitignore.",
            )
        self._snapshot.maybe_modified.update(self._prefix + path for path in (*doubtful, *untracked))
        return indexed, doubtful, untracked

    def _ask_git(self) -> tuple[list[str], set[str]]:
        """Return the rows of `ls-files`, and the modified paths that they do not show as such."""
        words, untracked = ("ls-files", "-z", "-v", "--stage"), ("--others", "--exclude-standard")
        with self._checkout.reader() as git:
            if self._only is None or len(self._only) > _MAX_PATHSPECS:
                return git.names(*words, "--cached", "--modified", *untracked), set()
            rows, modified = git.names("ls-files", "-z", "-v", *untracked), set()
            if self._only:  # --modified would look at every file, whatever paths it is given
                git, paths = git.with_env(GIT_LITERAL_PATHSPECS=1), ("--", *self._only)
                rows += git.names(*words, *paths)
                options = "--porcelain", "-z", "-uno", "--no-renames", "--ignore-submodules"
                modified = {row[3:] for row in git.names("status", *options, *paths) if row[1] != " "}
            return rows, modified

    def _staged(self, indexed: Listing) -> set[str]:
        """Return the paths that differ between the index and HEAD."""
        head = self._checkout.resolve("HEAD")
        return differing_paths(self._checkout.git, "--cached", head) if head else set(indexed)

    def _descend(self, path: str, *, is_submodule: bool) -> None:
        folder, name = self._checkout.root / path, self._prefix + path
        self._snapshot.repositories.add(name)
        if not (folder / ".git").exists() or folder.resolve() != folder:
            return
        if not is_submodule and (folder / ".git").is_file():
            self._snapshot.left_out.append(f"{name}/")
            return
        try:
            inner = Checkout.at(folder, is_repository=True)
        except ContainmentError:
            self._snapshot.left_out.append(f"{name}/")
            return
        replace(self, _checkout=inner, _prefix=f"{name}/", _only=None).read()

    def _is_hidden(self, path: str, filter_name: str) -> bool:
        is_encrypted = filter_name and encrypts(filter_name)
        looks_secret = is_encrypted or is_secret(path, lambda _: first_bytes(self._checkout.root / path))
        return bool(looks_secret) and not matches(self._prefix + path, self._reveal)

    def _hash(self, modes: dict[str, str]) -> None:
        root, links = f"{self._checkout.root}/", [path for path, mode in modes.items() if mode == LINK]
        files = [path for path, mode in modes.items() if mode != LINK]
        blobs = self._store.write(os.fsencode(os.readlink(root + path)) for path in links)
        if files:
            escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
            quoted = os.fsencode("".join(f'"{(root + path).translate(escapes)}"\n' for path in files))
            git = self._store.without_fsync()
            blobs += git.text("hash-object", "-w", "--no-filters", "--stdin-paths", input=quoted).split()
        for path, blob in zip(links + files, blobs, strict=True):
            self._snapshot.files[self._prefix + path] = modes[path], blob
