"""Finds the work in git worktrees that the agent adds, as `claude --worktree` does.

No checkpoint holds their files. Once nothing runs, what the agent did there is applied to the session's own
worktree, three-way, and from then on it is reviewed and merged like any other change.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.inside.workspace import protocol
from containment.inside.workspace.entries import MAX_PATH_LENGTH
from containment.workspace.git import Git
from containment.workspace.helper import HelperClient, HelperLost, clipped
from containment.workspace.state import AgentRefs, WorkspaceState

_DEFAULT_BRANCH = re.compile(r"refs/(remotes/[^/]+|heads)/(HEAD|main|master)")


class LinkedWorktree(NamedTuple):
    identity: str
    path: str
    head: str
    start: str | None = None  # the commit that the agent's work there rests on, if there is one
    old: str = ""  # the tree that was applied last, or else that of `start`
    new: str = ""  # its files now
    left: Sequence[str] = ()  # what no tree can hold, and what git ignores

    @property
    def has_work(self) -> bool:
        return not self.start or self.old != self.new


def lent_tips(helper: HelperClient, state: WorkspaceState) -> list[str]:
    """The lent commits, as a request names them. A helper on another machine was told them at the start."""
    return [] if helper.is_remote else list(state.lent.values())


def survey(
    helper: HelperClient, git: Git, state: WorkspaceState, refs: AgentRefs
) -> Iterator[LinkedWorktree]:
    """Yield each added worktree, with its files saved as a tree. The commits of `refs` must be saved."""
    had = [*lent_tips(helper, state), *filter(None, [refs.commit])]
    for row in helper.ask(protocol.ListLinked(had)).worktrees:
        found = LinkedWorktree(row.identity[:MAX_PATH_LENGTH], row.path[:MAX_PATH_LENGTH], row.head or "")
        revision = f"{row.first}~1^{{commit}}" if row.first else f"{row.head}^{{commit}}"
        try:
            if row.head and (start := git.text("rev-parse", "--verify", "--quiet", revision, ok=(0, 1, 128))):
                found = _read(helper, git, state, found._replace(start=start))
        except ContainmentError as error:  # what cannot be read is kept, and must not stop a checkpoint
            if isinstance(error, HelperLost) or error.is_full_disk:
                raise
        yield found


def _read(helper: HelperClient, git: Git, state: WorkspaceState, worktree: LinkedWorktree) -> LinkedWorktree:
    old = git.text("rev-parse", f"{worktree.start}^{{tree}}")
    request = protocol.ScanLinked(worktree.identity, old if helper.is_remote else None)
    listing = b"" if request.tree else git.run("ls-tree", "-r", "-z", old)
    edits, answer, _ = helper.receive_files(git, request, listing)
    last = state.applied.get(worktree.identity)
    return worktree._replace(
        old=last["tree"] if last and last["start"] == worktree.start else old,
        new=git.edit(old, edits),
        left=[f"{worktree.path}/{path}" for path in clipped(answer.names.get("ignored", ()))],
    )


def belongs_here(git: Git, state: WorkspaceState, start: str) -> bool:
    """Whether work on that commit is meant for the session's branch, as a backport is not."""
    tips = [tip for name, tip in state.lent.items() if _DEFAULT_BRANCH.fullmatch(name)]
    tips += filter(None, [state.checkpoints[-1].git.commit])
    return any(not git.status("merge-base", "--is-ancestor", start, tip, ok=(0, 1, 128)) for tip in set(tips))
