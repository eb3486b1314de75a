"""A checkpoint against the base, fixed at one moment, and the part of it that the person accepts."""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from containment.errors import ContainmentError
from containment.inside.workspace.frames import LINK, Entry, Listing, can_save, parents_of
from containment.text import plain
from containment.workspace import changes
from containment.workspace.changes import DIFF_OPTIONS, FileChange, Hunk, Status
from containment.workspace.git import EMPTY_TREE, Git, difference
from containment.workspace.history import revisions
from containment.workspace.layout import Layout
from containment.workspace.state import Checkpoint, State
from containment.workspace.threeway import Merger, clashes

if TYPE_CHECKING:
    from git import Repo

LARGEST_DRAWN = 16 << 20
MOST_COMMITS = 500


@dataclass(frozen=True)
class Commit:
    """One of the agent's. Its texts are the agent's too."""

    id: str
    parent: str | None
    message: str
    time: int

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


@dataclass(frozen=True)
class Step:
    """A commit of the agent's as it would be rebuilt: on the base, so without the person's own work."""

    commit: Commit
    tree: str
    files: tuple[FileChange, ...]


@dataclass(frozen=True)
class Intermediate:
    """Content that only a rebuilt commit would carry. `Review.hunks` takes its `file`."""

    commit: Commit
    file: FileChange


@dataclass(frozen=True)
class Selection:
    """Everything is accepted but this. A hunk is a path and its place in `Review.hunks`."""

    rejected_files: frozenset[str] = frozenset()
    rejected_hunks: frozenset[tuple[str, int]] = frozenset()

    @property
    def is_everything(self) -> bool:
        return not self.rejected_files and not self.rejected_hunks

    def accepts(self, path: str, hunk: int | None = None) -> bool:
        return path not in self.rejected_files and (path, hunk) not in self.rejected_hunks

    def with_file(self, path: str, accepted: bool) -> "Selection":
        files = self.rejected_files - {path} if accepted else self.rejected_files | {path}
        return Selection(files, frozenset(hunk for hunk in self.rejected_hunks if hunk[0] != path))

    def with_hunk(self, path: str, hunk: int, accepted: bool, *, of: int) -> "Selection":
        """`of` is how many hunks the file has. Rejecting the last of them rejects the file."""
        rejected = {
            each for each in range(of) if not (accepted if each == hunk else self.accepts(path, each))
        }
        if len(rejected) == of:
            return self.with_file(path, False)
        others = self.with_file(path, True)
        return replace(others, rejected_hunks=others.rejected_hunks | {(path, each) for each in rejected})


class Review:
    """Nothing in it changes when the agent writes on. Parts are read when asked for, from any thread."""

    def __init__(self, layout: Layout, state: State, checkpoint: Checkpoint, tree: str) -> None:
        self.layout = layout
        self.git = Git.isolated(layout.store)
        self.state = state
        self.name = state.name
        self.root = Path(state.root)
        self.checkpoint = checkpoint
        self.base = state.base
        self.tree = tree
        self._hunks: dict[FileChange, tuple[Hunk, ...]] = {}
        self._repository: Repo | None = None
        self._lock = threading.RLock()

    def __enter__(self) -> "Review":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """End the git process that reads blobs. Reading again starts another."""
        with self._lock:
            if self._repository is not None:
                self._repository.git.clear_cache()
                self._repository = None

    @cached_property
    def files(self) -> tuple[FileChange, ...]:
        return changes.compare(self.git, self.base, self.tree)

    def old_bytes(self, file: FileChange) -> bytes:
        return self._read(file.old)

    def new_bytes(self, file: FileChange) -> bytes:
        return self._read(file.new)

    def sizes(self, file: FileChange) -> tuple[int, int]:
        """Old and new, in bytes."""
        with self._lock:
            old, new = (
                self._open().odb.info(bytes.fromhex(e[1])).size if e else 0 for e in (file.old, file.new)
            )
        return old, new

    def is_summarised(self, file: FileChange) -> bool:
        """Binary or too large to draw: it has no hunks, and is accepted or rejected whole."""
        return file.is_binary or max(self.sizes(file)) > LARGEST_DRAWN

    def is_divisible(self, file: FileChange) -> bool:
        """Whether some of its hunks can land without the others."""
        return bool(file.old and file.new) and LINK not in (file.old_mode, file.new_mode)

    def hunks(self, file: FileChange) -> tuple[Hunk, ...]:
        if file not in self._hunks:
            self._hunks[file] = () if self.is_summarised(file) else tuple(self._find_hunks(file))
        return self._hunks[file]

    def _find_hunks(self, file: FileChange) -> Iterator[Hunk]:
        if file.old and file.new:
            yield from changes.parse_hunks(self.git.run("diff", *DIFF_OPTIONS, file.old[1], file.new[1]))
        elif content := self._read(file.old or file.new):
            yield changes.whole_file_hunk("+" if file.new else "-", content)

    def patch(self, *, binary: bool = True) -> bytes:
        """As `git apply` takes it; unless `binary`, binary files are only named."""
        form = "--binary" if binary else "--patch"
        return self.git.run("diff-tree", "-r", form, *DIFF_OPTIONS, self.base, self.tree)

    def selected_tree(self, selection: Selection) -> str:
        """The base with what is accepted."""
        if selection.is_everything:
            return self.tree
        partly = {path for path, _ in selection.rejected_hunks}
        edits: dict[str, Entry | None] = {}
        for file in self.files:
            if not selection.accepts(file.path):
                continue
            if file.path not in partly:
                edits |= file.edits()
            elif file.new and self.is_divisible(file):
                rejected = {hunk for path, hunk in selection.rejected_hunks if path == file.path}
                content = changes.apply_hunks(self.old_bytes(file), self.hunks(file), rejected)
                edits |= replace(file, new=(file.new[0], self.git.write([content])[0])).edits()
        for path in clashes(self.git.listing(self.base), edits):
            raise ContainmentError(
                f"{path} takes the place of something whose removal you rejected.", "Accept both, or neither."
            )
        return self.git.edit(self.base, edits)

    # The agent's git

    def _unmerged(self, tips: list[str], *options: str, also_had: str | None = None) -> list[str]:
        had = [*self.state.lent.values(), *self.state.merged, *filter(None, [also_had])]
        if set(tips) <= set(had):
            return []
        return self.git.text("rev-list", *options, "--stdin", input=revisions(tips, had)).split()

    @cached_property
    def _commit_ids(self) -> list[str]:
        head = self.checkpoint.git.commit
        return self._unmerged([head] if head else [], "--first-parent", "--reverse")

    @property
    def commit_count(self) -> int:
        return len(self._commit_ids)

    @cached_property
    def commits(self) -> tuple[Commit, ...]:
        """Those that are not merged yet, oldest first; no more than the last MOST_COMMITS."""
        commits = []
        with self._lock:
            for name in self._commit_ids[-MOST_COMMITS:]:
                commit = self._open().commit(name)
                message = plain(os.fsdecode(commit.message).strip(), keep="\n\t", limit=20_000)
                parent = commit.parents[0].hexsha if commit.parents else None
                commits.append(Commit(name, parent, message, commit.committed_date))
        return tuple(commits)

    @cached_property
    def other_work(self) -> tuple[str, ...]:
        """Branches, tags and stashes that hold work which a merge of this checkpoint leaves behind."""
        refs = self.checkpoint.git
        names = [name for name, tip in refs.refs.items() if self._unmerged([tip], "-1", also_had=refs.commit)]
        stashes = [f"stash@{{{number}}}: {text}" for number, (_, text) in enumerate(reversed(refs.stashes))]
        return (*(name.split("/", 2)[2] for name in names), *stashes)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The commits that change something, once they are put on the base."""
        steps: list[Step] = []
        tree, files, final = self.base, self.git.listing(self.base), self.git.listing(self.tree)
        base, merger = dict(files), Merger(self.git, {}, {}, ("base", "agent"))
        for commit in self.commits:
            made = changes.compare(self.git, commit.parent or EMPTY_TREE, commit.id)
            for change in made:
                present = files.pop(change.old_path, None)
                if change.new and can_save(change.path, change.new[0]):
                    # Three-way, so that what a sync has brought since is not taken out again.
                    entry, conflict = merger.merge_file(change.old, present, change.new)
                    if conflict or not entry or entry == change.new:
                        entry = self._with_line_endings(change.new, final.get(change.path) or present)
                    if change.status is not Status.MODIFIED or not present:
                        _make_room(files, change.path)
                    files[change.path] = entry
            before, tree = tree, self.git.edit(self.base, difference(base, files))
            if tree != before:
                steps.append(Step(commit, tree, changes.compare(self.git, before, tree)))
        return tuple(steps)

    def _with_line_endings(self, committed: Entry, on_disk: Entry | None) -> Entry:
        """git inside may have turned CRLF into LF, and trees here hold files as they lie on disk."""
        if not on_disk or on_disk[1] == committed[1]:
            return committed
        model, content = self._read(on_disk), self._read(committed)
        if b"\0" in content or b"\r\n" in content or not 0 < model.count(b"\r\n") == model.count(b"\n"):
            return committed
        return committed[0], self.git.write([content.replace(b"\n", b"\r\n")])[0]

    @cached_property
    def intermediate(self) -> tuple[Intermediate, ...]:
        """What rebuilding the commits would land, although the diff does not show it."""
        if not self.commits:
            return ()
        base, final = self.git.listing(self.base), self.git.listing(self.tree)
        found = []
        for step in self.steps:
            for file in step.files:
                shown = [entry for entry in (base.get(file.old_path), final.get(file.path)) if entry]
                if file.new and file.new not in shown and not self._is_covered(file, shown):
                    found.append(Intermediate(step.commit, file))
        return tuple(found)

    def _is_covered(self, file: FileChange, shown: list[Entry]) -> bool:
        if file.is_binary or all(mode != file.new_mode for mode, _ in shown):
            return False
        known = {line for entry in (*shown, file.old) for line in self._read(entry).split(b"\n")}
        return known.issuperset(self.new_bytes(file).split(b"\n"))

    @cached_property
    def message(self) -> str:
        """A draft for the one commit."""
        if len(self.commits) == 1 and self.commits[0].message:
            return self.commits[0].message
        if subjects := [commit.subject for commit in self.commits if commit.subject]:
            return "\n".join([subjects[0], "", *(f"- {subject}" for subject in subjects)])
        return self.message_for(self.files)

    def message_for(self, files: tuple[FileChange, ...]) -> str:
        kinds = {file.status for file in files}
        verbs = {"added": "Add", "deleted": "Delete", "renamed": "Rename"}
        verb = verbs.get(kinds.pop(), "Update") if len(kinds) == 1 else "Update"
        names = plain(", ".join(file.path for file in files[:4]))
        return f"{verb} {names if len(files) < 4 and len(names) < 60 else f'{len(files):,} files'}"

    def _read(self, entry: Entry | None) -> bytes:
        if not entry:
            return b""
        with self._lock:
            return bytes(self._open().odb.stream(bytes.fromhex(entry[1])).read())

    def _open(self) -> "Repo":
        if self._repository is None:
            from containment.workspace.library import open_repository

            self._repository = open_repository(self.git, self.layout.store)
        return self._repository


def _make_room(files: Listing, path: str) -> None:
    folder = f"{path}/"
    for displaced in [*parents_of(path), *(other for other in files if other.startswith(folder))]:
        files.pop(displaced, None)
