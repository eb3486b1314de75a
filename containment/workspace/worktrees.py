"""Work in the worktrees that the agent adds, as `claude --worktree` does.

No checkpoint holds their files. Once nothing runs, what the agent did there is applied to the session's own
worktree, three-way, and from then on it is reviewed and merged like any other change.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.inside.channel import Message
from containment.inside.workspace.entries import MAX_PATH_LENGTH
from containment.workspace.git import OBJECT_NAME, Git
from containment.workspace.helper import HelperClient, HelperLost
from containment.workspace.receiving import names_in, receive_files
from containment.workspace.state import AgentRefs, WorkspaceState

_DEFAULT_BRANCH = re.compile(r"refs/(remotes/[^/]+|heads)/(HEAD|main|master)")


class LinkedWorktree(NamedTuple):
    identity: str
    path: str
    head: str
    start: str | None  # the commit that the agent's work there rests on; None if there is no such one
    old: str  # the tree that was applied last, or else that of `start`
    new: str  # its files now
    left: list[str]  # what no tree can hold, and what git ignores

    @property
    def has_work(self) -> bool:
        return not self.start or self.old != self.new


def survey(
    helper: HelperClient, git: Git, state: WorkspaceState, refs: AgentRefs
) -> Iterator[LinkedWorktree]:
    """The commits of `refs` are in the store."""
    had = [*state.lent.values(), *filter(None, [refs.commit])]
    for row in helper.ask("linked", had=had).get("linked", ()):
        identity, path, head = (str(row.get(key))[:MAX_PATH_LENGTH] for key in ("identity", "path", "head"))
        found = LinkedWorktree(identity, path, head, None, "", "", [])
        try:
            if OBJECT_NAME.fullmatch(head) and (start := _start_of(git, row)):
                found = _read(helper, git, state, found._replace(start=start))
        except ContainmentError as error:  # what cannot be read is kept, and must not stop a checkpoint
            if isinstance(error, HelperLost) or error.is_full_disk:
                raise
        yield found


def _read(helper: HelperClient, git: Git, state: WorkspaceState, worktree: LinkedWorktree) -> LinkedWorktree:
    old = git.text("rev-parse", f"{worktree.start}^{{tree}}")
    frames = helper.stream("snapshot_linked", git.run("ls-tree", "-r", "-z", old), identity=worktree.identity)
    edits, answer, _ = receive_files(frames, git)
    last = state.applied.get(worktree.identity)
    return worktree._replace(
        old=last["tree"] if last and last["start"] == worktree.start else old,
        new=git.edit(old, edits),
        left=[f"{worktree.path}/{path}" for path in names_in(answer, "left")],
    )


def _start_of(git: Git, row: Message) -> str | None:
    """The helper names the first of the agent's own commits there, if it made any."""
    commit = str(row.get("first") or row.get("head"))
    if not OBJECT_NAME.fullmatch(commit):
        return None
    revision = f"{commit}~{1 if row.get('first') else 0}^{{commit}}"
    return git.text("rev-parse", "--verify", "--quiet", revision, ok=(0, 1, 128)) or None


def belongs_here(git: Git, state: WorkspaceState, start: str) -> bool:
    """Whether work on that commit is meant for the session's branch, as a backport is not."""
    tips = [tip for name, tip in state.lent.items() if _DEFAULT_BRANCH.fullmatch(name)]
    tips += filter(None, [state.checkpoints[-1].git.commit])
    return any(not git.status("merge-base", "--is-ancestor", start, tip, ok=(0, 1, 128)) for tip in set(tips))
