"""Three-way merge of trees in the store, file by file. It uses no git attribute, merge driver or hook."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from containment.inside.workspace import entries
from containment.inside.workspace.entries import EXECUTABLE, FILE, MAX_IN_MEMORY, Entry, Listing
from containment.workspace.changes import compare, renames
from containment.workspace.git import Edits, Git, difference


class ConflictReason(StrEnum):
    CONTENT = "both changed the same lines"  # the only kind that markers can show
    WHOLE = "both changed it, and it cannot be merged by line"
    DELETED = "one side deleted it, and the other changed it"
    RENAMED = "both renamed it, or its new name is taken"
    FOLDER = "it is a file on one side and a folder on the other"
    IN_THE_WAY = "an ignored or hidden file of yours is in the way"
    SPARSE = "it lies outside your sparse checkout"


@dataclass(frozen=True)
class Conflict:
    path: str
    reason: ConflictReason


@dataclass
class MergeOutcome:
    """The edits that turn "ours" into the result. A conflicting file gets markers, or stays as it is."""

    edits: dict[str, Entry | None] = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)


def edited(files: Listing, edits: Edits) -> Listing:
    return {path: entry for path, entry in {**files, **edits}.items() if entry}


def clashes(files: Listing, edits: Edits) -> Iterator[str]:
    """Yield the edited paths that would be a file and a folder at once."""
    new = [path for path, entry in edits.items() if entry and path not in files]
    if new:
        result = edited(files, edits)
        folders = entries.folders_of(result)
        yield from (
            p for p in new if p in folders or any(parent in result for parent in entries.parents_of(p))
        )


def merge_trees(git: Git, base: str, ours: str, theirs: str, labels: tuple[str, str]) -> MergeOutcome:
    merger = Merger(git, git.listing(base), git.listing(ours), labels)
    return merger.merge(
        git.listing(theirs), renames(compare(git, base, ours)), renames(compare(git, base, theirs))
    )


class Merger:
    def __init__(self, git: Git, base: Listing, ours: Listing, labels: tuple[str, str]) -> None:
        self._git = git
        self._base = base
        self._ours = ours
        self._labels = labels

    def merge(
        self, theirs: Listing, our_renames: Mapping[str, str], their_renames: Mapping[str, str]
    ) -> MergeOutcome:
        outcome, ours = MergeOutcome(), self._ours
        changes = difference(self._base, theirs)
        their_new_names = set(their_renames.values())
        for path in changes:
            if path in their_new_names:
                continue
            our_path, their_path = our_renames.get(path, path), their_renames.get(path, path)
            target = our_path if their_path == path else their_path
            base, our, their = self._base.get(path), ours.get(our_path), theirs.get(their_path)
            if their_path != path and our_path == path and not our and ours.get(target) == their:
                continue  # the same rename, though git did not see it as one
            if target != our_path and (our_path != path or target in ours):
                outcome.conflicts.append(Conflict(target, ConflictReason.RENAMED))
                continue
            if target != our_path and not our:
                outcome.conflicts.append(Conflict(path, ConflictReason.DELETED))
                continue
            if our_path != path and not their:
                outcome.conflicts.append(Conflict(our_path, ConflictReason.DELETED))
                continue
            result, reason = self.merge_file(base, our, their)
            if reason:
                outcome.conflicts.append(Conflict(target, reason))
            if target != our_path:
                outcome.edits[our_path] = None
            if result != ours.get(target):
                outcome.edits[target] = result
        for path in list(clashes(ours, outcome.edits)):
            del outcome.edits[path]
            outcome.conflicts.append(Conflict(path, ConflictReason.FOLDER))
        return outcome

    def merge_file(
        self, base: Entry | None, ours: Entry | None, theirs: Entry | None
    ) -> tuple[Entry | None, ConflictReason | None]:
        if ours in (base, theirs):
            return theirs, None
        if theirs == base:
            return ours, None
        if not ours or not theirs:
            return ours, ConflictReason.DELETED
        if not {entry[0] for entry in (base, ours, theirs) if entry} <= {FILE, EXECUTABLE}:
            return ours, ConflictReason.WHOLE
        mode = theirs[0] if not base or ours[0] == base[0] else ours[0]
        if ours[1] == theirs[1] or (base and base[1] in (ours[1], theirs[1])):
            return (mode, theirs[1] if base and ours[1] == base[1] else ours[1]), None
        blobs = [entry[1] for entry in (ours, theirs, base) if entry]
        if max(self._git.sizes(blobs).values(), default=0) > MAX_IN_MEMORY:
            return ours, ConflictReason.WHOLE
        contents = [*self._git.read(blobs), b""]
        if any(b"\0" in content[:8000] for content in contents):
            return ours, ConflictReason.WHOLE
        merged, is_clean = self._merge_lines(*contents[:3])
        return (mode, self._git.write([merged])[0]), None if is_clean else ConflictReason.CONTENT

    def _merge_lines(self, ours: bytes, theirs: bytes, base: bytes) -> tuple[bytes, bool]:
        with tempfile.TemporaryDirectory(prefix="containment-") as folder:
            files = [Path(folder, name) for name in ("ours", "base", "theirs")]
            for file, content in zip(files, (ours, base, theirs), strict=True):
                file.write_bytes(content)
            labels = ("-L", self._labels[0], "-L", "base", "-L", self._labels[1])
            conflicts = self._git.status("merge-file", "--quiet", *labels, *files, ok=range(128))
            return files[0].read_bytes(), not conflicts
