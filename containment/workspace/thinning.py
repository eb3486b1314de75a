"""Thins checkpoints: drops old versions of a file that changes all the time, before they fill the disk.

Once a file's versions outgrow their budget, those that lasted shortest go. A checkpoint that held one gets
the next version instead, and goes altogether if nothing else sets it apart. Never dropped: what the first,
the last and any used checkpoint hold, and a file's last version before it was deleted.
"""

import itertools
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from containment.inside.workspace.entries import Entry
from containment.workspace.decisions import SessionDecisions
from containment.workspace.git import Git
from containment.workspace.history import revisions
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.locks import LockTaken, locked
from containment.workspace.state import Checkpoint, WorkspaceState

_BUDGET_FACTOR = 2.5
_SMALLEST_BUDGET = 1 << 20
_COST_OF_A_CHECKPOINT = 12 << 10  # the blocks of its trees


class _Version(NamedTuple):
    entry: Entry | None
    held_by: range  # places in the list of checkpoints


def thin(layout: WorkspaceLayout, spared: Collection[str]) -> None:
    """Drop surplus versions, unless the store is being read. The trees in `spared` count as used."""
    with suppress(LockTaken), locked(layout.store_lock, "The store", timeout=0):
        git, state = Git.isolated(layout.store), WorkspaceState.load(layout)
        decisions, checkpoints = SessionDecisions.load(layout, state), state.checkpoints
        merged = (tree for merge in decisions.merges for tree in (merge.before, merge.after))
        used = {*spared, *decisions.used, *merged, state.base, *itertools.chain(*state.syncs)}
        fixed = {
            place
            for place, each in enumerate(checkpoints)
            if each.number <= state.never_thinned or each.tree in used or each is checkpoints[-1]
        }
        edits: dict[int, dict[str, Entry | None]] = {}
        for path, version, successor in _versions_to_drop(git, layout, checkpoints, fixed):
            for place in version.held_by:
                edits.setdefault(place, {})[path] = successor
        if not edits or state.pending:
            return
        kept = _rewritten(git, checkpoints, edits)
        with WorkspaceState.changing(layout) as state:
            state.checkpoints = kept
        gone, live = [checkpoints[place].tree for place in edits], {*used, *(each.tree for each in kept)}
        words = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin")
        _delete(git, layout, set(git.text(*words, input=revisions(gone, list(live))).split()))


def _versions(git: Git, checkpoints: list[Checkpoint]) -> dict[str, list[_Version]]:
    """List the versions of each file that has changed more than once."""
    changes: dict[str, list[tuple[int, Entry | None]]] = {}
    for place, changed in enumerate(git.changed(*(each.tree for each in checkpoints)), 1):
        for path, (old, new) in changed.items():
            changes.setdefault(path, [(0, old)]).append((place, new))
    return {
        path: [
            _Version(entry, range(start, end))
            for (start, entry), (end, _) in itertools.pairwise([*steps, (len(checkpoints), None)])
        ]
        for path, steps in changes.items()
        if len(steps) > 2
    }


def _versions_to_drop(
    git: Git, layout: WorkspaceLayout, checkpoints: list[Checkpoint], fixed: set[int]
) -> Iterator[tuple[str, _Version, Entry | None]]:
    """Yield each version to drop, with its path and the entry that takes its place."""
    files = _versions(git, checkpoints)
    blobs = {each.entry[1] for versions in files.values() for each in versions if each.entry}
    sizes, stored = git.sizes(blobs), git.sizes(blobs, on_disk=True)
    firsts = (versions[0].entry[1] for versions in files.values() if versions[0].entry)
    lent = git.with_env(GIT_OBJECT_DIRECTORY=layout.history).sizes(firsts)

    def cost(version: _Version) -> int:
        blob = version.entry and version.entry[1]
        return stored.get(blob, 0) + _COST_OF_A_CHECKPOINT if blob and blob not in lent else 0

    def lifetime(version: _Version) -> float:
        return checkpoints[version.held_by.stop].time - checkpoints[version.held_by.start].time

    for path, versions in files.items():
        largest = max(sizes.get(each.entry[1], 0) for each in versions if each.entry)
        excess = sum(map(cost, versions)) - max(_BUDGET_FACTOR * largest, _SMALLEST_BUDGET)
        candidates = [
            version
            for version, following in itertools.pairwise(versions)
            if version.entry and following.entry and fixed.isdisjoint(version.held_by)
        ]
        dropped = set()
        for version in sorted(candidates, key=lifetime):
            if excess > 0:
                dropped.add(version)
                excess -= cost(version)
        successor = None
        for version in reversed(versions):
            if version in dropped:
                yield path, version, successor
            else:
                successor = version.entry


def _rewritten(
    git: Git, checkpoints: list[Checkpoint], edits: dict[int, dict[str, Entry | None]]
) -> list[Checkpoint]:
    def content(each: Checkpoint) -> object:
        return each.tree, each.git, each.syncs

    kept: list[Checkpoint] = []
    for place, each in reversed(list(enumerate(checkpoints))):
        if place in edits:
            thinned = sorted({*each.thinned, *edits[place]})
            each = replace(each, tree=git.edit(each.tree, edits[place]), thinned=thinned)
        if not (each.thinned and kept and content(each) == content(kept[-1])):
            kept.append(each)
    return kept[::-1]


def _delete(git: Git, layout: WorkspaceLayout, objects: set[str]) -> None:
    """Delete objects from the store. A pack that holds one of them is rewritten without it."""
    folder, packed = layout.store / "objects", set()
    for name in objects:
        try:
            (folder / name[:2] / name[2:]).unlink()
        except FileNotFoundError:
            packed.add(name)
    for index in list((folder / "pack").glob("pack-*.idx")) if packed else ():
        held = {row.split()[1] for row in git.text("show-index", input=index.read_bytes()).splitlines()}
        if held & objects:
            if others := sorted(held - objects):
                git.run(
                    "pack-objects", "--quiet", "--window=0", folder / "pack/pack", input=revisions(others, [])
                )
            for suffix in (".idx", ".pack", ".rev"):
                index.with_suffix(suffix).unlink(missing_ok=True)
