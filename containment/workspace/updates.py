"""Changes the agent's files on the person's behalf: rollback, sync, reveal, and applying other worktrees.

Each change is saved as `state.pending` first and is safe to repeat, so one that was killed is just finished.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.inside.workspace import protocol
from containment.inside.workspace.entries import MAX_FILE_SIZE
from containment.text import plain
from containment.workspace import baseline, private_git, project, recovery, worktrees
from containment.workspace.changes import compare, renames
from containment.workspace.checkout import Checkout
from containment.workspace.checkpointing import append_checkpoint, send_expected, take_checkpoint
from containment.workspace.decisions import SessionDecisions, note_used
from containment.workspace.git import Git, difference, nul_terminated
from containment.workspace.helper import HelperClient
from containment.workspace.layout import GIT_FOLDERS, WorkspaceLayout
from containment.workspace.secret_files import is_hidden_file, matches
from containment.workspace.snapshot import snapshot_against_base, snapshot_commit, take_snapshot
from containment.workspace.state import FORMAT, AgentRefs, Checkpoint, WorkspaceState
from containment.workspace.threeway import ConflictReason, clashes, merge_trees


def rollback(helper: HelperClient, layout: WorkspaceLayout, checkpoint: str) -> Checkpoint:
    git, state = Git.isolated(layout.store), WorkspaceState.load(layout)
    target = state.find(checkpoint)
    tree = baseline.after_syncs(git, state, target.tree, target.syncs)
    note_used(layout, state, target.tree, tree)
    undo = take_checkpoint(helper, layout, "before rollback", also=[tree])
    note_used(layout, state, undo.tree)
    with WorkspaceState.changing(layout) as state:
        state.pending = {"label": f"rollback to {target.id}", "old": undo.tree, "new": tree, "git": target.id}
    if missed := finish_pending(helper, layout):
        raise ContainmentError(
            f"{missed[0]} was not rolled back: it changed just now, or is too large. The other files were.",
            "Let the agent finish, and roll back again.",
        )
    return undo


def sync(helper: HelperClient, layout: WorkspaceLayout) -> list[str]:
    """Merge in the person's newer work. Returns the conflicts: marked, or left as the agent has them."""
    recovery.recover()
    git, state = Git.isolated(layout.store), WorkspaceState.load(layout)
    checkout = project.find(layout, state)
    start = baseline.of_checkout(git, state, SessionDecisions.load(layout, state).merges, checkout)
    snapshot, now = snapshot_against_base(checkout, git, state, start.tree)
    note_used(layout, state, start.tree)
    before = take_checkpoint(helper, layout, "before sync", also=[now])
    with WorkspaceState.changing(layout) as current:
        current.upgrade()
        absent = sorted(set(snapshot.hidden) - snapshot.from_base)
        current.omitted, current.is_from_commit = replace(snapshot.omissions(), hidden=absent), False
    if now == start.tree:
        return []
    note_used(layout, state, before.tree)
    outcome = merge_trees(git, start.tree, before.tree, now, ("agent", "yours"))
    # The base advances, so from here the diff shows the agent's side of these as a change to the person's.
    conflicts = [conflict.path for conflict in outcome.conflicts]
    unmarked = {it.path for it in outcome.conflicts if it.reason is not ConflictReason.CONTENT}
    renamed = renames(compare(git, start.tree, now)) if unmarked else {}
    with SessionDecisions.changing(layout, state) as decisions:
        decisions.undone |= start.doubts
        decisions.unresolved = sorted({*decisions.unresolved, *(renamed.get(it, it) for it in unmarked)})
    pending = {"label": "sync", "old": before.tree, "new": git.edit(before.tree, outcome.edits), "base": now}
    with WorkspaceState.changing(layout) as current:
        if current.base != state.base:
            raise ContainmentError("A merge of this session came in between.", "Sync again.")
        current.pending = pending | {"origin": checkout.resolve("HEAD"), "from": start.tree}
        current.merged = list(start.settled)
    return sorted({*conflicts, *finish_pending(helper, layout)})


def sync_pushed(helper: HelperClient, layout: WorkspaceLayout, old: str, new: str) -> list[str]:
    """Merge in what others pushed to the session's branch. The base stays, since the checkout lacks it."""
    git, state = Git.isolated(layout.store), WorkspaceState.load(layout)
    before = take_checkpoint(helper, layout, "before sync", also=[new])
    note_used(layout, state, before.tree)
    outcome = merge_trees(git, old, before.tree, new, ("agent", "pushed"))
    with WorkspaceState.changing(layout) as state:
        state.pending = {"label": "sync", "old": before.tree, "new": git.edit(before.tree, outcome.edits)}
    return sorted({*(conflict.path for conflict in outcome.conflicts), *finish_pending(helper, layout)})


def reveal(
    helper: HelperClient, layout: WorkspaceLayout, checkout: Checkout, patterns: Sequence[str]
) -> None:
    """Set the session's `reveal`, and bring in those files. They join the base too, so are no change."""
    git, state = Git.isolated(layout.store), WorkspaceState.load(layout)
    if state.is_from_commit and state.origin:
        snapshot = snapshot_commit(checkout, git, patterns, state.origin, fixtures=state.shows_fixtures)
    else:
        snapshot = take_snapshot(checkout, git, patterns, fixtures=state.shows_fixtures)
    base, omitted = git.listing(state.base), state.omitted or snapshot.omissions()
    was_hidden = (state.omitted or take_snapshot(checkout, git, state.reveal, fixtures=False)).hidden
    shown = {
        path: entry
        for path, entry in snapshot.files.items()
        if path not in base
        and matches(path, patterns)
        and (path in was_hidden or is_hidden_file(path, checkout.root / path))
    }
    in_the_way = []
    if shown:
        before = take_checkpoint(helper, layout, "before reveal", also=[git.edit(state.base, shown)])
        present = git.listing(before.tree)
        in_the_way = [path for path, entry in shown.items() if present.get(path, entry) != entry]
        in_the_way += [*clashes(present, shown), *clashes(base, shown)]
        shown = {path: entry for path, entry in shown.items() if path not in in_the_way}
    if shown:
        with WorkspaceState.changing(layout) as current:
            trees = {"old": before.tree, "new": git.edit(before.tree, shown), "from": current.base}
            trees["base"] = git.edit(current.base, shown)
            current.pending = {"label": "reveal", "origin": current.origin, **trees}
        in_the_way += finish_pending(helper, layout)
        absent = set(os.fsdecode(layout.absent.read_bytes()).split("\0")[:-1]) - shown.keys()
        write_atomically(layout.absent, nul_terminated(sorted(absent)))
        helper.ask(protocol.UnskipFiles(), nul_terminated(shown))
    with WorkspaceState.changing(layout) as current:
        current.upgrade()
        still_hidden = sorted({*snapshot.hidden, *in_the_way} - base.keys())
        current.reveal, current.omitted = list(patterns), replace(omitted, hidden=still_hidden)
    _send_shown_blobs(helper, layout)


def _send_shown_blobs(helper: HelperClient, layout: WorkspaceLayout) -> None:
    if helper.is_remote:
        from containment.workspace.remote.sending import send_shown_blobs  # late: a local session needs none

        send_shown_blobs(helper, layout)


def apply_worktrees(helper: HelperClient, layout: WorkspaceLayout) -> list[str]:
    """Apply each added worktree that fits whole, and name those. Needs a fresh checkpoint, and no agent."""
    git, state, paths = Git.isolated(layout.store), WorkspaceState.load(layout), []
    send_expected(helper, git, state)
    for each in list(worktrees.survey(helper, git, state, state.checkpoints[-1].git)):
        if not each.start or not worktrees.belongs_here(git, state, each.start):
            continue
        if not each.has_work and each.identity not in state.applied:
            continue
        present = WorkspaceState.load(layout).checkpoints[-1].tree
        outcome = merge_trees(git, each.old, present, each.new, ("session", "worktree"))
        if outcome.conflicts:
            continue
        note_used(layout, state, each.new)
        if outcome.edits:
            with WorkspaceState.changing(layout) as current:
                label = f"worktree {plain(each.path, limit=60)}"
                current.pending = {"label": label, "old": present, "new": git.edit(present, outcome.edits)}
            if finish_pending(helper, layout):
                continue
            paths.append(each.path)
        with WorkspaceState.changing(layout) as current:
            current.upgrade()
            current.applied[each.identity] = {"start": each.start, "head": each.head, "tree": each.new}
    return paths


def finish_pending(helper: HelperClient, layout: WorkspaceLayout) -> list[str]:
    """Carry out the pending change. Returns the paths that the agent wrote meanwhile, which stay."""
    git, state = Git.isolated(layout.store), WorkspaceState.load(layout)
    pending = state.pending
    assert pending
    missed = _replace_files(helper, git, pending["old"], pending["new"])
    refs = state.find(pending.get("git")).git
    if "git" in pending:
        is_whole = private_git.parse_refs(helper.ask(protocol.ReadRefs()).git, state.lent) is not None
        if not is_whole or refs != state.checkpoints[-1].git:
            helper.ask(protocol.ClearRefs())
            reset_git(helper, layout, state, refs, whole=not is_whole)
    with WorkspaceState.changing(layout) as state:
        if "base" in pending:
            # What did not arrive stays out of the base, or the agent would seem to have undone it.
            start = pending.get("from", state.base)
            old = git.listing(start) if missed else {}
            base = git.edit(pending["base"], {path: old.get(path) for path in missed})
            state.syncs.append([start, base])
            state.base, state.origin = base, pending["origin"]
        old = git.listing(pending["old"]) if missed else {}
        tree = git.edit(pending["new"], {path: old.get(path) for path in missed})
        append_checkpoint(git, state, replace(state.checkpoints[-1], tree=tree, git=refs), pending["label"])
        state.format, state.pending, state.is_surveyed = FORMAT, None, False
    if "base" in pending:
        _send_shown_blobs(helper, layout)
    return missed


def _replace_files(helper: HelperClient, git: Git, old: str, new: str) -> list[str]:
    before = git.listing(old)
    edits = difference(before, git.listing(new))
    sizes = git.sizes(entry[1] for entry in edits.values() if entry)
    writes = {path: entry for path, entry in edits.items() if entry and sizes[entry[1]] <= MAX_FILE_SIZE}
    done = set()
    for path in (path for path, entry in edits.items() if not entry):
        if helper.ask(protocol.ReplaceFile(path, before[path], None)).is_done:
            done.add(path)
    contents = git.contents([blob for _, blob in writes.values()])
    for (path, entry), content in zip(writes.items(), contents, strict=True):
        if helper.is_remote and path in before:
            from containment.workspace.remote import changed_files  # late: a local session needs none

            if changed_files.replace_by_delta(helper, git, path, before[path], entry, content):
                done.add(path)
                continue
        request = protocol.ReplaceFile(path, before.get(path), entry, not isinstance(content, bytes))
        if helper.ask(request, helper.upload(content)).is_done:
            done.add(path)
    return [path for path in edits if path not in done]


def reset_git(
    helper: HelperClient, layout: WorkspaceLayout, state: WorkspaceState, refs: AgentRefs, *, whole: bool
) -> None:
    """Rewrite the agent's index and refs; if `whole`, the rest of its git directory too."""
    helper.ask(protocol.MakePaths("git", GIT_FOLDERS))
    if helper.is_remote:  # an index of 50,000 files has 5 MB
        helper.ask(protocol.ResetIndex(refs.commit), layout.absent.read_bytes())
    else:
        with Git.isolated(layout.store).with_temporary_index() as git:
            private_git.write_index(git, layout, refs.commit)
            index = Path(git.environment["GIT_INDEX_FILE"]).read_bytes()
        helper.ask(protocol.WriteFile("git", "index"), index)
    for path, content in private_git.files_for(layout, state.lent, refs, whole=whole).items():
        helper.ask(protocol.WriteFile("git", path), content)
