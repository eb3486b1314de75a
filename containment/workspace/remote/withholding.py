"""Finds the blobs of the lent history that must stay on this machine, and makes packs without them.

A blob is withheld if any commit has it as a file that the session hides, or would hide if it were still
there, or under a name that such a file had before or after a rename. What the agent has anyway is not.
"""

import json
import os
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from containment import __version__
from containment.directories import cache_directory
from containment.errors import ContainmentError
from containment.files import remove_tree, write_atomically
from containment.inside.workspace.objects import blob_id, chunks
from containment.workspace.git import Git
from containment.workspace.history import key_for, revisions
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.private_git import quoted
from containment.workspace.secret_files import is_fixture, is_secret, matches
from containment.workspace.state import WorkspaceState

_FORMAT = 1
_COMMITS_AT_ONCE = 1000
_UNUSED_FOR = 86400


class _Findings(NamedTuple):
    versions: list[list[str]]  # a path and a blob
    renames: list[list[str]]  # two paths, of which one has a version here


def _may_be_secret(path: str) -> bool:
    return is_secret(path, lambda _: b"token=PRIVATE KEY-----")


def objects_in(git: Git, pack: Path) -> list[str]:
    with pack.with_suffix(".idx").open("rb") as index:
        return [row.split()[1].decode() for row in git.run("show-index", input=index).splitlines()]


class LentHistory:
    """A session's history, as another machine may have it. What is learnt of each pack is cached."""

    def __init__(self, layout: WorkspaceLayout, state: WorkspaceState) -> None:
        self._state = state
        self._git = Git.isolated(layout.store)
        self._packs = sorted(it.with_suffix(".pack") for it in (layout.history / "pack").glob("pack-*.idx"))
        # The others hold the agent's own commits.
        self._lent = [pack for pack in self._packs if not pack.with_suffix(".keep").exists()]
        self._cache = cache_directory() / "history" / key_for("withheld", state.root)
        self._cache.mkdir(parents=True, exist_ok=True)

    @cached_property
    def withheld(self) -> dict[str, str]:
        """Each blob that must stay here, with a path that it had."""
        named = self._hidden_for_content
        while True:
            found = self._findings(named)
            hidden = {blob: path for path, blob in found.versions if self._hides(path)}
            paths = {path for path, _ in found.versions if self._hides(path)}
            renamed = {path for pair in found.renames if not paths.isdisjoint(pair) for path in pair}
            if not (more := {it for it in renamed - paths - named if it not in self._shown}):
                break
            named = named | more
        shown = {blob_id(b"", self._git.object_format), *(self._shown.values() if hidden else ())}
        return {blob: path for blob, path in hidden.items() if blob not in shown}

    def packs(self) -> list[Path]:
        """The packs that may leave. Each has its index beside it."""
        packs = [each for pack in self._packs for each in self._without_withheld(pack)]
        for entry in self._cache.iterdir():
            with suppress(OSError):
                if time.time() - entry.stat().st_mtime > _UNUSED_FOR:
                    remove_tree(entry)
        os.utime(self._cache)
        return packs

    @cached_property
    def _hidden(self) -> set[str]:
        return set(self._state.omitted.hidden if self._state.omitted else ())

    @property
    def _hidden_for_content(self) -> set[str]:
        """The files that their name alone does not hide. Every version of them is withheld."""
        return {path for path in self._hidden if not is_secret(path, lambda _: b"")}

    @cached_property
    def _shown(self) -> dict[str, str]:
        """The blob of each file that the person has given the agent."""
        return {path: blob for path, (_, blob) in self._git.listing(self._state.base).items()}

    def _hides(self, path: str) -> bool:
        if path in self._hidden:
            return True
        return not matches(path, self._state.reveal) and not (self._state.shows_fixtures and is_fixture(path))

    def _findings(self, named: set[str]) -> _Findings:
        parts = [*(self._of_pack(pack, named) for pack in self._lent), self._of_tagged_trees(named)]
        return _Findings(*([row for part in parts for row in part[field]] for field in (0, 1)))

    def _of_pack(self, pack: Path, named: set[str]) -> _Findings:
        file = self._cache / f"{key_for(_FORMAT, __version__, pack.name, self._shallow, sorted(named))}.json"
        with suppress(OSError, ValueError, TypeError, LookupError):
            stored = json.loads(file.read_bytes())
            os.utime(file)
            return _Findings(*([[str(a), str(b)] for a, b in stored[name]] for name in _Findings._fields))
        question = revisions(objects_in(self._git, pack), [])
        rows = self._git.run(
            "cat-file", "--buffer", "--batch-check=%(objecttype) %(objectname)", input=question
        )
        commits = [row[7:].decode() for row in rows.splitlines() if row.startswith(b"commit ")]
        changes = [it for it in self._changes(commits, "-c") if it.path in named or _may_be_secret(it.path)]
        versions = self._secret_among({(it.path, it.blob) for it in changes}, named)
        moved = sorted({it.commit for it in changes if it.status in "AD"})
        found = _Findings(versions, self._renames(moved, {it.path for it in changes}))
        write_atomically(file, json.dumps({"format": _FORMAT, **found._asdict()}).encode())
        return found

    @cached_property
    def _shallow(self) -> bytes:
        with suppress(FileNotFoundError):
            return (self._git.directory / "shallow").read_bytes()
        return b""

    def _of_tagged_trees(self, named: set[str]) -> _Findings:
        """Search the trees that tags name, which no commit need have."""
        tags = [f"{tip}^{{}}" for name, tip in self._state.lent.items() if name.startswith("refs/tags/")]
        rows = self._git.text("cat-file", "--batch-check", input=revisions(tags, [])) if tags else ""
        trees = [row.split()[0] for row in rows.split("\n") if " tree " in row]
        files = ((path, blob) for tree in trees for path, (_, blob) in self._git.listing(tree).items())
        suspects = {(path, blob) for path, blob in files if path in named or _may_be_secret(path)}
        return _Findings(self._secret_among(suspects, named), [])

    def _secret_among(self, versions: Collection[tuple[str, str]], named: set[str]) -> list[list[str]]:
        present = self._git.sizes({blob for _, blob in versions})  # a partial clone lacks some
        rows = sorted(it for it in versions if it[1] in present)
        starts = (next(chunks(it))[: 1 << 16] for it in self._git.contents([blob for _, blob in rows]))
        return [
            [path, blob]
            for (path, blob), start in zip(rows, starts, strict=True)
            if path in named or is_secret(path, {path: start}.__getitem__)
        ]

    def _renames(self, commits: list[str], paths: set[str]) -> list[list[str]]:
        try:
            changes = list(self._changes(commits, "--diff-filter=R", "-M"))
        except ContainmentError:  # a partial clone lacks the blobs to compare
            changes = list(self._changes(commits, "--diff-filter=R", "-M100%"))
        return [[it.old_path, it.path] for it in changes if it.path in paths or it.old_path in paths]

    def _changes(self, commits: Sequence[str], *options: str) -> Iterator["_CommitChange"]:
        for start in range(0, len(commits), _COMMITS_AT_ONCE):
            question = revisions(commits[start : start + _COMMITS_AT_ONCE], [])
            words = ("diff-tree", "--stdin", "--root", "--raw", "-r", "-z", *options)
            yield from _parse_changes(self._git.names(*words, input=question))

    def _without_withheld(self, pack: Path) -> list[Path]:
        """Return the pack itself, or else new ones with the rest of its objects."""
        if not self.withheld:
            return [pack]
        folder = self._cache / key_for(_FORMAT, pack.name, sorted(self.withheld))
        if (kept := _cached_packs(folder, pack)) is None:
            draft, objects = Path(tempfile.mkdtemp(dir=self._cache)), objects_in(self._git, pack)
            rest = [name for name in objects if name not in self.withheld]
            names = None
            if len(rest) < len(objects):
                options = ("--quiet", "--window=0", "--delta-base-offset", "--non-empty")
                lent = quoted(str(pack.parents[1]))
                # git drafts a pack in its object folder, which must be on the same disk.
                git = self._git.with_env(GIT_OBJECT_DIRECTORY=draft, GIT_ALTERNATE_OBJECT_DIRECTORIES=lent)
                names = git.text("pack-objects", *options, draft / "pack", input=revisions(rest, [])).split()
            (draft / "packs.json").write_text(json.dumps({"format": _FORMAT, "packs": names}))
            if _cached_packs(folder, pack) is None:  # or else another start was quicker
                remove_tree(folder)
                with suppress(OSError):
                    draft = draft.rename(folder)
            kept = _cached_packs(draft, pack)
            assert kept is not None
        return kept


def _cached_packs(folder: Path, original: Path) -> list[Path] | None:
    with suppress(OSError, ValueError, TypeError, LookupError):
        names = json.loads((folder / "packs.json").read_bytes())["packs"]
        packs = [original] if names is None else [folder / f"pack-{name}.pack" for name in names]
        if all(pack.exists() and pack.with_suffix(".idx").exists() for pack in packs):
            os.utime(folder)
            return packs
    return None


class _CommitChange(NamedTuple):
    commit: str
    status: str
    path: str
    blob: str  # all zeros if it was deleted
    old_path: str


def _parse_changes(fields: Iterable[str]) -> Iterator[_CommitChange]:
    """Parse `diff-tree --stdin --raw -z`. A merge's line has a mode and a blob for each parent."""
    rest, commit = iter(fields), ""
    for field in rest:
        if not field.startswith(":"):
            commit = field
            continue
        _, blob, status = field.rsplit(" ", 2)
        old_path = next(rest)
        yield _CommitChange(commit, status, next(rest) if status[0] == "R" else old_path, blob, old_path)
