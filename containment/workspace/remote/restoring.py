"""Brings the worktree and the git directory on this machine up to the last checkpoint."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.workspace import protocol
from containment.inside.workspace.entries import SUBMODULE, Entry
from containment.inside.workspace.nofollow import NoFollowFolder
from containment.workspace import private_git, updates
from containment.workspace.checkpointing import UNSAVED_COMMITS, send_expected
from containment.workspace.git import Git
from containment.workspace.helper import HelperClient
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.remote.away import AwayMark
from containment.workspace.state import WorkspaceState

_ROUNDS = 3  # a .gitignore that is put right can uncover more


def advance_worktree(layout: WorkspaceLayout, mark: AwayMark, tree: str) -> None:
    """Write what changed between the checkpoint that the worktree holds and this one."""
    git, edits = Git.isolated(layout.store), {}
    if mark.tree and mark.tree != tree:
        with suppress(ContainmentError):  # `finish_restoring` finds the difference without the old tree
            edits = {path: new for step in git.changed(mark.tree, tree) for path, (_, new) in step.items()}
        _write(layout, edits)
        mark.tree = tree
        mark.save(layout)


def finish_restoring(
    helper: HelperClient, layout: WorkspaceLayout, mark: AwayMark, *, is_whole: bool
) -> None:
    """Make sure that a scan finds just the last checkpoint, whatever did or did not come back."""
    git, state = Git.isolated(layout.store), WorkspaceState.load(layout)
    latest = state.checkpoints[-1]
    advance_worktree(layout, mark, latest.tree)
    refs = private_git.parse_refs(helper.ask(protocol.ReadRefs()).git, state.lent)
    is_only_copy = is_whole and UNSAVED_COMMITS in latest.skipped
    if not refs or (refs != latest.git and not is_only_copy):
        helper.ask(protocol.ClearRefs())
        updates.reset_git(helper, layout, state, latest.git, whole=not refs)
    elif not NoFollowFolder(str(layout.private)).status("index"):
        with git.with_temporary_index() as indexing:
            private_git.write_index(indexing, layout, refs.commit)
            index = Path(indexing.environment["GIT_INDEX_FILE"]).read_bytes()
        helper.ask(protocol.WriteFile("git", "index"), index)
    for _ in range(_ROUNDS):
        send_expected(helper, git, state)
        helper.expects = None
        if not (wrong := helper.ask(protocol.ClearStrays()).wrong):
            break
        listing = git.listing(latest.tree)
        _write(layout, {path: listing[path] for path in wrong if path in listing})


def _write(layout: WorkspaceLayout, edits: Mapping[str, Entry | None]) -> None:
    """No agent runs on this machine meanwhile, so the host can write the worktree itself."""
    tree = NoFollowFolder(str(layout.tree))
    for path in (path for path, entry in edits.items() if not entry):
        with suppress(IsADirectoryError):  # this is the second try
            tree.remove(path)
    writes = {path: entry for path, entry in edits.items() if entry and entry[0] != SUBMODULE}
    contents = Git.isolated(layout.store).contents([blob for _, blob in writes.values()])
    for (path, (mode, _)), content in zip(writes.items(), contents, strict=True):
        tree.write(path, content, mode)
