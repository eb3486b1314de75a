"""How a checkpoint's files differ from the baseline: changed files, their hunks, and the accepted part."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from containment.errors import ContainmentError
from containment.inside.workspace.entries import LINK, MAX_IN_MEMORY, Entry
from containment.workspace import changes
from containment.workspace.baseline import Baseline, of_branch
from containment.workspace.branches import last_round
from containment.workspace.changes import DIFF_OPTIONS, FileChange, Hunk
from containment.workspace.checkout import Checkout
from containment.workspace.decisions import SessionDecisions
from containment.workspace.git import Git
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.patches import patch_of
from containment.workspace.selection import Selection
from containment.workspace.state import Checkpoint, WorkspaceState
from containment.workspace.threeway import clashes

if TYPE_CHECKING:
    from containment.workspace.gitpython import BlobReader

MAX_DIFF_SIZE = MAX_IN_MEMORY


@dataclass(eq=False, repr=False)
class Comparison:
    """One checkpoint compared with its baseline, unaffected by later work. Any thread may read it."""

    layout: WorkspaceLayout
    state: WorkspaceState
    decisions: SessionDecisions
    checkpoint: Checkpoint
    baseline: Baseline
    tree: str

    def __post_init__(self) -> None:
        self.git = Git.isolated(self.layout.store)
        self.name, self.root, self.base = self.state.name, Path(self.state.root), self.baseline.tree
        self._hunks: dict[FileChange, tuple[Hunk, ...]] = {}
        # The checkpoint may hold an older form of a skipped file, which is not a change to review.
        if skipped := self.checkpoint.skipped:
            base, files = self.git.listing(self.base), self.git.listing(self.tree)
            reverts = {path: base.get(path) for path in skipped if base.get(path) != files.get(path)}
            self.tree = self.git.edit(self.tree, reverts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """End the git process that reads blobs. Reading again starts another."""
        if "blobs" in vars(self):
            self.blobs.close()

    def open_blobs(self) -> "BlobReader":
        from containment.workspace.gitpython import BlobReader  # 35 ms; no start or plain diff needs it

        return BlobReader(self.git)

    @cached_property
    def blobs(self) -> "BlobReader":
        return self.open_blobs()

    @cached_property
    def files(self) -> tuple[FileChange, ...]:
        return changes.compare(self.git, self.base, self.tree)

    @cached_property
    def paths(self) -> set[str]:
        """Every path that the changes touch, with the old names of renamed files."""
        return {path for file in self.files for path in (file.path, file.old_path)}

    def old_bytes(self, file: FileChange) -> bytes:
        return self._read(file.old)

    def new_bytes(self, file: FileChange) -> bytes:
        return self._read(file.new)

    def sizes(self, file: FileChange) -> tuple[int, int]:
        """Return the old and the new size, in bytes."""
        return self._size(file.old), self._size(file.new)

    def is_summarised(self, file: FileChange) -> bool:
        """Whether a file is binary or too large for hunks, and so is accepted or rejected whole."""
        return max(self.sizes(file)) > MAX_DIFF_SIZE or (file.is_binary and not self._is_text_after_all(file))

    def _is_text_after_all(self, file: FileChange) -> bool:
        """Whether a file that git calls binary is text: with one NUL in a comment, code still runs."""
        starts = [self._read(entry)[:8000] for entry in (file.old, file.new) if entry]
        was_text = len(starts) == 2 and starts[0] and b"\0" not in starts[0]
        return bool(file.new and (was_text or all(map(_reads_as_text, starts))))

    def can_split(self, file: FileChange) -> bool:
        """Whether some of its hunks can land without the others."""
        return bool(file.old and file.new) and LINK not in (file.old_mode, file.new_mode)

    def hunks(self, file: FileChange) -> tuple[Hunk, ...]:
        if file not in self._hunks:
            self._hunks[file] = () if self.is_summarised(file) else tuple(self._find_hunks(file))
        return self._hunks[file]

    def _find_hunks(self, file: FileChange) -> Iterator[Hunk]:
        if file.old and file.new:
            patch = self.git.run("diff", "--text", *DIFF_OPTIONS, file.old[1], file.new[1])
            yield from changes.parse_hunks(patch)
        elif content := self._read(file.old or file.new):
            yield changes.whole_file_hunk("+" if file.new else "-", content)

    def patch(self, *, binary: bool = True) -> bytes:
        """Return the whole patch. `patches.patch_of` needs less memory."""
        return b"".join(patch_of(self, binary=binary))

    def accepted_part(self, selection: Selection, branch: str | None = None) -> Self:
        """Return what a merge would add: the accepted changes that `branch` still lacks."""
        if branch and (baseline := self.on_branch(branch)):
            with replace(self, baseline=baseline) as added:
                return added.accepted_part(self._same_lines(selection, added))
        return self if selection.is_everything else replace(self, tree=self.selected_tree(selection))

    def _same_lines(self, selection: Selection, other: Self) -> Selection:
        """Translate a selection to `other`, which compares the same files with another base."""
        partly = {path for path, _ in selection.rejected_hunks}
        paths: set[str] = set()
        spans: dict[str, list[range]] = {}
        for file in self.files:
            if not selection.accepts(file.path) and not self._changes_only_lines(file):
                paths |= {file.path, file.old_path}
            elif not selection.accepts(file.path) or file.path in partly:
                numbered = enumerate(self.hunks(file))
                spans[file.path] = [it.new_lines for n, it in numbered if not selection.accepts(file.path, n)]
        paths |= {file.path for file in other.files if file.path in spans and not other.hunks(file)}
        hunks = {
            (file.path, number)
            for file in other.files
            for span in spans.get(file.path, ())
            for number, hunk in enumerate(other.hunks(file))
            if hunk.new_lines.start < span.stop and span.start < hunk.new_lines.stop
        }
        return Selection(frozenset(paths), frozenset(hunks))

    def _changes_only_lines(self, file: FileChange) -> bool:
        is_same_file = self.can_split(file) and file.path == file.old_path and file.new_mode == file.old_mode
        return is_same_file and any(hunk.new_lines for hunk in self.hunks(file))

    def on_branch(self, branch: str) -> Baseline | None:
        """Return what the session's last merge to a branch left there, or None if it has none."""
        if not self.state.is_repository or not (self.decisions.merges or self.state.landed):
            return None
        checkout, ref = Checkout.at(self.root, is_repository=True), f"refs/heads/{branch}"
        if last := last_round(self.git, checkout, self.decisions.merges, branch):
            return of_branch(self.git, self.state, last)
        is_last_merge = self.state.landed and checkout.resolve(ref) == self.state.landed
        return Baseline(self.state.base, self.state.merged) if is_last_merge else None

    def remainder(self, file: FileChange, selection: Selection) -> FileChange:
        """Return what is left of a file's change once its accepted hunks have landed."""
        assert file.new
        rejected = {hunk for path, hunk in selection.rejected_hunks if path == file.path}
        content = changes.apply_hunks(self.old_bytes(file), self.hunks(file), rejected)
        return replace(file, old=(file.new[0], self.git.write([content])[0]))

    def selected_tree(self, selection: Selection) -> str:
        """Write the tree of the base with the accepted changes applied."""
        if selection.is_everything:
            return self.tree
        partly = {path for path, _ in selection.rejected_hunks}
        edits: dict[str, Entry | None] = {}
        for file in self.files:
            if not selection.accepts(file.path):
                continue
            if file.path not in partly:
                edits |= file.edits()
            elif file.new and self.can_split(file):
                edits |= replace(file, new=self.remainder(file, selection).old).edits()
        for path in clashes(self.git.listing(self.base), edits):
            raise ContainmentError(
                f"{path} takes the place of something whose removal you rejected.", "Accept both, or neither."
            )
        return self.git.edit(self.base, edits)

    def _has_large(self, *entries: Entry | None) -> bool:
        return any(self._size(entry) > MAX_DIFF_SIZE for entry in entries)

    def _size(self, entry: Entry | None) -> int:
        return self.blobs.size(entry[1]) if entry else 0

    def _read(self, entry: Entry | None) -> bytes:
        return self.blobs.read(entry[1]) if entry else b""


def _reads_as_text(start: bytes) -> bool:
    text = start.decode(errors="replace")
    return 8 * (text.count("\0") + text.count("\ufffd")) <= len(text)
