"""Saves the agent's files and commits as a checkpoint. The helper reads them; the host checks and stores."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from containment.errors import ContainmentError
from containment.inside.workspace import protocol
from containment.policy.plan import HOME
from containment.workspace import private_git, worktrees
from containment.workspace.changes import compare
from containment.workspace.git import Git
from containment.workspace.helper import HelperClient, HelperLost, clipped
from containment.workspace.history import revisions
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.mirror.record import trees_in_use
from containment.workspace.state import FORMAT, AgentRefs, Checkpoint, WorkspaceState
from containment.workspace.thinning import thin

UNSAVED_COMMITS = ".git (its commits are damaged)"
# Thinning is tried after a checkpoint that stores this much, and after every so many.
_WORTH_THINNING, _THINNED_EVERY = 64 << 10, 8
# Old or odd commits are no danger; a tree that names .git or .. still fails.
_FSCK_EXCEPTIONS = "missingEmail=ignore,badTimezone=ignore,zeroPaddedFilemode=ignore,badDate=ignore"


def send_expected(
    helper: HelperClient, git: Git, state: WorkspaceState, also: Sequence[str] = (), *, is_early: bool = False
) -> None:
    """Send the helper the trees to compare with, if new. Files in `also` are saved even if ignored."""
    latest = state.checkpoints[-1].tree
    passed_over = [*state.mount_points, *state.carried]
    wanted = latest, [state.base, *also], passed_over
    if helper.expects != wanted:
        trees = [latest] if wanted[1] == [latest] else [latest, *wanted[1]]
        places: dict[str, protocol.Area] = {state.root: "tree", str(HOME): "home"}
        request = protocol.ExpectTrees(0, len(trees) > 1, passed_over, places, is_early)
        if helper.is_remote:
            from containment.workspace.remote.sending import pack_trees  # late: a local session needs none

            request.trees, payload = trees, pack_trees(helper, git, trees)
        else:
            listings = [git.run("ls-tree", "-r", "-z", tree) for tree in trees]
            request.cut, payload = len(listings[0]), b"".join(listings)
        helper.ask(request, payload)
        helper.expects = wanted


def take_checkpoint(
    helper: HelperClient,
    layout: WorkspaceLayout,
    label: str,
    also: Sequence[str] = (),
    quick: bool = False,
    spared: Sequence[str] = (),
) -> Checkpoint:
    """Save what changed. Unless `quick`, also list what cannot be saved. `spared` trees are not thinned."""
    git, state = Git.isolated(layout.store), WorkspaceState.load(layout)
    latest = state.checkpoints[-1]
    send_expected(helper, git, state, also)
    helper.expects = None  # the helper is ahead of the store until this checkpoint is recorded
    receive = partial(helper.receive_files, git, protocol.ScanWorktree(quick))
    if helper.is_remote:
        from containment.workspace.remote import changed_files  # late: a local session needs none

        receive = partial(receive, expand=partial(changed_files.expand_deltas, git, latest.tree))
    edits, answer, stored = receive()
    tree = git.edit(latest.tree, edits)
    skipped, had = clipped(answer.skipped), [*worktrees.lent_tips(helper, state), *latest.git.tips()]
    refs = private_git.parse_refs(answer.git, state.lent) or latest.git
    if not _receive_commits(helper, layout, refs, had, list(state.lent.values())):
        refs, skipped = latest.git, [*skipped, UNSAVED_COMMITS]
    taken = replace(latest, tree=tree, git=refs, nested=clipped(answer.nested), skipped=skipped)
    unsaved = state.unsaved
    if not quick:
        linked = list(worktrees.survey(helper, git, state, refs)) if answer.has_linked else []
        found = helper.ask(protocol.FindUnsaved(state.carried, had)).names
        found["ignored"] = [*found.get("ignored", ()), *(path for each in linked for path in each.left)]
        kinds = [*found.items(), ("worktrees", [each.path for each in linked if each.has_work])]
        unsaved = {kind: clipped(names) for kind, names in kinds if names}
    if taken != latest or not (quick or (state.is_surveyed and unsaved == state.unsaved)):
        with WorkspaceState.changing(layout) as current:
            current.format, current.unsaved, current.is_surveyed = FORMAT, unsaved, not quick
            if taken != latest:
                taken = append_checkpoint(git, current, taken, label)
    helper.expects = tree, [state.base, *also], [*state.mount_points, *state.carried]
    if edits and taken.number > 2 and (stored >= _WORTH_THINNING or not taken.number % _THINNED_EVERY):
        try_thinning(layout, [*spared, *also])
    return taken


def try_thinning(layout: WorkspaceLayout, spared: Sequence[str]) -> None:
    with suppress(ContainmentError, OSError):  # the work is saved, and a later checkpoint tries again
        thin(layout, [*spared, *trees_in_use(layout)])


def append_checkpoint(git: Git, state: WorkspaceState, checkpoint: Checkpoint, label: str) -> Checkpoint:
    files = compare(git, state.base, checkpoint.tree)
    checkpoint = replace(
        checkpoint,
        id=f"c{state.checkpoints[-1].number + 1}",
        label=label,
        time=time.time(),
        files=len(files),
        added=sum(file.added or 0 for file in files),
        removed=sum(file.removed or 0 for file in files),
        syncs=len(state.syncs),
    )
    state.checkpoints.append(checkpoint)
    return checkpoint


def _receive_commits(
    helper: HelperClient, layout: WorkspaceLayout, refs: AgentRefs, had: list[str], lent: list[str]
) -> bool:
    """Copy the agent's new commits to the read-only history. Returns False if they are damaged."""
    wanted = sorted(set(refs.tips()) - {*had, *lent})
    if not wanted:
        return True
    git = Git.isolated(layout.store).with_env(GIT_OBJECT_DIRECTORY=layout.history)
    try:
        receive, is_received = partial(_receive_pack, helper, layout), False
        if helper.is_remote:
            from containment.workspace.remote.sending import try_thin_pack  # late: a local session needs none

            is_received = try_thin_pack(layout, partial(receive, protocol.PackObjects(wanted, had, True)))
        if not is_received:
            receive(protocol.PackObjects(wanted, had), git)
        git.run("rev-list", "--quiet", "--stdin", input=revisions(wanted, [*had, *lent]))
        commits = [tip for tip in (refs.commit, *(stash[0] for stash in refs.stashes)) if tip]
        kinds = git.text("cat-file", "--batch-check=%(objecttype)", input=revisions(commits, []))
        if helper.is_remote:
            helper.ask(protocol.KeepObjects(wanted, had))
    except ContainmentError as error:
        for draft in (layout.history / "pack").glob("tmp_*"):
            draft.unlink()
        if isinstance(error, HelperLost) or error.is_full_disk:
            raise
        return False
    return set(kinds.split()) <= {"commit"}


def _receive_pack(
    helper: HelperClient, layout: WorkspaceLayout, asked: protocol.PackObjects, git: Git
) -> None:
    # In a partial clone, a sound tree may name blobs that nobody here has.
    check = "--fsck-objects" if private_git.is_partial(layout) else f"--strict={_FSCK_EXCEPTIONS}"
    with git.temporary_file() as pack:
        pack.writelines(chunk for _, chunk in helper.stream(asked))
        if pack.tell():
            options = ["--keep=from the agent", check, *["--fix-thin"] * asked.is_thin]
            git.run("index-pack", "--stdin", *options, input=pack)
