"""Works out the tree that a review compares the agent's files with, so that it shows only unmerged work.

The base alone will not do. A merge to the checkout advances it, but the person may undo that merge. A merge
to a branch leaves it alone, but the person may merge the branch. So each review looks at the checkout first.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from types import MappingProxyType
from typing import NamedTuple

from containment.inside.workspace.entries import LINK, MAX_IN_MEMORY, Entry
from containment.workspace.checkout import Checkout, has_content, is_behind_link, on_disk
from containment.workspace.decisions import PastMerge
from containment.workspace.git import Git, blob_of
from containment.workspace.state import WorkspaceState
from containment.workspace.threeway import Merger, clashes, merge_trees

_MAX_COMMITS_SEARCHED = 1000
_COMMITTED = re.compile(r":\d+ \d+ \w+ (\w+) \w\0([^\0]+)\0")
_TAKEN_OUT = "you undid this part of an earlier merge, and it would land again"
Changed = dict[str, tuple[Entry | None, Entry | None]]


class Baseline(NamedTuple):
    """The base, corrected for what the checkout or branch really has of earlier merges."""

    tree: str
    settled: Sequence[str]  # the agent's commits whose work it holds
    undone: Sequence[str] = ()  # paths whose merge the person has taken back
    doubts: Mapping[str, str] = MappingProxyType({})  # paths that they may have left out on purpose, and why
    has_lost_merge: bool = False  # a merge was undone, and no other branch has it


def after_syncs(git: Git, state: WorkspaceState, tree: str, syncs: int) -> str:
    """Apply the later syncs to a tree of the agent's, which would otherwise seem to undo them."""
    for old, new in state.syncs[syncs:]:
        tree = git.edit(tree, merge_trees(git, old, tree, new, ("agent", "yours")).edits)
    return tree


def of_branch(git: Git, state: WorkspaceState, merge: PastMerge) -> Baseline:
    """Return the baseline for the next round on a branch: what `merge` left there."""
    return Baseline(after_syncs(git, state, merge.after, merge.syncs), [*state.merged, *merge.settled])


def of_checkout(
    git: Git, state: WorkspaceState, merges: Sequence[PastMerge], checkout: Checkout | None
) -> Baseline:
    """Return the baseline for a merge to the checkout."""
    if not merges or not checkout:
        return Baseline(state.base, state.merged)
    finder = _BaselineFinder(git, state, checkout)
    finder.find_undone(merges)  # a sync may have taken a branch's work into the base
    for branch in dict.fromkeys(merge.branch for merge in reversed(merges) if merge.branch):
        finder.find_arrived(merges, branch)
    finder.find_older_forms(merges)
    return finder.result()


def _committed_since(checkout: Checkout, head: str | None) -> set[tuple[str, str]]:
    """Return each path and blob id that the person has committed since `head`."""
    if not checkout.is_repository:
        return set()
    options = f"-{_MAX_COMMITS_SEARCHED} --format= --raw -z --no-abbrev --no-renames --ignore-missing"
    since = [f"^{head}"] if head else []
    log = checkout.git.run("log", *options.split(), "HEAD", *since, "--", ok=(0, 128))
    return {(path, blob if blob.strip("0") else "") for blob, path in _COMMITTED.findall(os.fsdecode(log))}


def _later_to_checkout(merges: Sequence[PastMerge], merge: PastMerge) -> list[PastMerge]:
    return [each for each in merges[merges.index(merge) + 1 :] if not each.branch]


class _BaselineFinder:
    def __init__(self, git: Git, state: WorkspaceState, checkout: Checkout) -> None:
        self._git, self._state, self._checkout = git, state, checkout
        self._base, self._between = git.listing(state.base), cache(git.changed)
        self._has_commit = cache(checkout.has_commit)
        self._committed_since = cache(partial(_committed_since, checkout))
        self._merger = Merger(git, {}, {}, ("yours", "agent"))
        self._settled = set(state.merged)
        self._undone: dict[str, Entry | None] = {}
        self._doubts: dict[str, str] = {}
        self._has_lost_merge = False
        self._arrived: dict[str, Entry | None] = {}

    def result(self) -> Baseline:
        edits = self._undone | self._arrived
        for path in list(clashes(self._base, edits)):
            del edits[path]
        tree = self._git.edit(self._state.base, edits)
        return Baseline(tree, sorted(self._settled), sorted(self._undone), self._doubts, self._has_lost_merge)

    def find_undone(self, merges: Sequence[PastMerge]) -> None:
        """Find the merges that the person undid. Once they commit a part of one, later edits are theirs."""
        changes = [self._changes(merge) for merge in merges]
        for merge, changed in zip(merges, changes, strict=True):
            if self._has_commit(merge.commit):
                continue
            undone = {}
            for path in changed:
                merged = [each[path][1] for each in changes if path in each]
                before = self._without_merge(path, merge, changed[path][0], merged)
                # Of two undone merges the earlier counts, unless the checkout has what came between them.
                if self._has(path, self._undone.get(path, self._base.get(path)), before):
                    undone[path] = before
            committed = self._committed_since(merge.head) if undone else set()
            if not undone or any((path, blob_of(new)) in committed for path, (_, new) in changed.items()):
                continue
            self._undone |= undone
            self._settled -= set(merge.settled)
            if branch := self._checkout.branch_with(merge.commit):
                why = f"an earlier merge put this on {branch}, not on your branch"
                self._doubts |= dict.fromkeys(undone, why)
                continue
            self._has_lost_merge = True
            # A commit that touched it may have held it in another form, as after a formatter.
            if changed.keys() - self._undone.keys() or any(path in undone for path, _ in committed):
                self._doubts |= dict.fromkeys(undone, _TAKEN_OUT)

    def _without_merge(
        self, path: str, merge: PastMerge, old: Entry | None, merged: list[Entry | None]
    ) -> Entry | None:
        """Return the base's file without this merge and later ones, keeping the edits of any sync."""
        base, old = self._base.get(path), self._synced_since(merge, path, old)
        if base in merged or not (old or merge.branch):
            return old
        with suppress(PermissionError):
            is_current = base == old or has_content(self._checkout.root / path, base)
            for new in () if is_current else reversed(merged):
                entry, conflict = self._merger.merge_file(new, base, old)
                if not conflict and entry != base:
                    return entry
        return base

    def find_arrived(self, merges: Sequence[PastMerge], branch: str) -> None:
        """Find what the checkout has taken from a branch: by git merge, or by content, as in a squash."""
        rounds = [merge for merge in merges if merge.branch == branch]
        changes = [self._changes(merge) for merge in rounds]
        for merge, changed, earlier in reversed(list(zip(rounds, changes, [{}, *changes], strict=False))):
            is_merged = self._has_commit(merge.commit)
            open_paths = {path for path, (old, _) in changed.items() if old == self._base.get(path)}
            certain = open_paths - self._landed_after(merges, merge) if is_merged else set()
            found = {path: changed[path][1] for path in certain}
            found |= self._by_content({path: changed[path] for path in changed.keys() - certain})
            arrived, replaced = found.keys(), self._replaced_after(merges, merge)
            self._arrived = {p: new for p, new in found.items() if (p, new) not in replaced} | self._arrived
            taken_back = (self._has(path, *earlier[path]) for path in earlier.keys() - changed.keys())
            if is_merged or (arrived == changed.keys() and not any(taken_back)):
                self._settled.update(merge.settled)
                return
            its_own = {path for path in open_paths if changed[path] != earlier.get(path)}
            if its_own & arrived:
                why = f"you took the rest of a merge from {merge.branch}, and left this out"
                self._doubts |= dict.fromkeys(its_own - arrived, why)

    def find_older_forms(self, merges: Sequence[PastMerge]) -> None:
        """Find files where the person took an earlier round after the last merge, replacing newer work.

        If they had committed the newer work, that is a revert, and it is not offered again.
        """
        last = max((number for number, merge in enumerate(merges) if not merge.branch), default=0)
        brought_in = self._committed_since(merges[last].head) if last else set()
        for merge in reversed(merges[:last]):
            for path, (_, form) in self._changes(merge).items():
                if path in self._arrived or (path, blob_of(form)) not in brought_in:
                    continue
                base = self._undone.get(path, self._base.get(path))
                older = self._synced_since(merge, path, form)
                is_reverted = (path, blob_of(base)) in self._committed_since(merge.head)
                if not is_reverted and self._has(path, base, older):
                    self._arrived[path] = older
                    self._doubts[path] = "you took an earlier form of this, and the newer would replace it"

    def _landed_after(self, merges: Sequence[PastMerge], merge: PastMerge) -> set[str]:
        """Return the paths that later merges to the checkout changed, even if back to what they were."""
        return {path for each in _later_to_checkout(merges, merge) for path in self._changes(each)}

    def _replaced_after(self, merges: Sequence[PastMerge], merge: PastMerge) -> set[tuple[str, Entry | None]]:
        """Return the file versions that later committed merges replaced. One that is back was reverted."""
        committed = (each for each in _later_to_checkout(merges, merge) if self._has_commit(each.commit))
        return {(path, old) for each in committed for path, (old, _) in self._changes(each).items()}

    def _by_content(self, changed: Changed) -> Iterator[tuple[str, Entry | None]]:
        """Yield each file of the base with its change applied, if the checkout has that change."""
        for path, (old, new) in changed.items():
            base = self._undone.get(path, self._base.get(path))
            entry, conflict = self._merger.merge_file(old, base, new)
            if not conflict and self._has(path, base, entry):
                yield path, entry

    def _synced_since(self, merge: PastMerge, path: str, entry: Entry | None) -> Entry | None:
        """Add the person's edits that later syncs brought to a file, so that they do not land again."""
        for trees in self._state.syncs[merge.syncs :]:
            if change := self._between(*trees)[0].get(path):
                synced, conflict = self._merger.merge_file(change[0], entry, change[1])
                entry = entry if conflict else synced
        return entry

    def _changes(self, merge: PastMerge) -> Changed:
        return self._between(merge.before, merge.after)[0]

    def _has(self, path: str, old: Entry | None, new: Entry | None) -> bool:
        """Whether the checkout's file has the change from `old` to `new` in it already."""
        root = self._checkout.root
        if old == new or is_behind_link(root, path):
            return False
        try:
            found = on_disk(file := root / path, self._git.object_format)
            if found in (old, new) or not found or found[0] == LINK:
                return found == new
            if file.stat().st_size > MAX_IN_MEMORY:
                return False
            found = found[0], self._git.write([file.read_bytes()])[0]
        except PermissionError:
            return False
        return self._merger.merge_file(old, found, new) == (found, None)
