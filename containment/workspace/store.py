"""A session's saved work, for reading. Any process may, with no lock and no helper, even while it runs."""

from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from containment.workspace.git import Git
from containment.workspace.layout import Layout
from containment.workspace.state import Checkpoint, State

if TYPE_CHECKING:
    from containment.workspace.review import Review


class ChangedFile(TypedDict):
    path: str
    status: str  # added, modified, deleted, renamed
    added: int | None  # lines; None for a binary
    removed: int | None


class Store:
    def __init__(self, folder: Path) -> None:
        self._layout = Layout(folder)

    @property
    def exists(self) -> bool:
        return self._layout.state.exists()

    @property
    def is_interrupted(self) -> bool:
        """A sync or rollback was killed. The workspace's next checkpoint finishes it."""
        return State.load(self._layout).pending is not None

    def checkpoints(self) -> list[Checkpoint]:
        """Oldest first."""
        return State.load(self._layout).checkpoints

    def latest(self) -> Checkpoint:
        return self.checkpoints()[-1]

    def changes(self) -> list[ChangedFile]:
        return [
            {"path": file.path, "status": file.status.value, "added": file.added, "removed": file.removed}
            for file in self.review().files
        ]

    def only_in_worktree(self) -> list[str]:
        """Ignored files and nested git directories that the agent made. They never merge."""
        return State.load(self._layout).only_in_worktree() if self.exists else []

    def has_unmerged_work(self) -> bool:
        if not self.exists:
            return False
        state = State.load(self._layout)
        latest = state.checkpoints[-1]
        if latest.tree != state.base or latest.skipped or latest.git.stashes:
            return True
        if set(latest.git.tips()) <= {*state.lent.values(), *state.merged}:
            return False
        with self.review() as review:
            return bool(review.other_work or review.steps)

    def patch(self, checkpoint: str | None = None) -> bytes:
        return self.review(checkpoint).patch()

    def review(self, checkpoint: str | None = None) -> "Review":
        from containment.workspace.review import Review

        state = State.load(self._layout)
        found = state.find(checkpoint)
        return Review(
            self._layout, state, found, current_tree(Git.isolated(self._layout.store), state, found)
        )


def current_tree(git: Git, state: State, checkpoint: Checkpoint) -> str:
    """Its tree with every later sync, or else it would seem to undo the person's newer work."""
    tree = checkpoint.tree
    for old, new in state.syncs[checkpoint.syncs :]:
        from containment.workspace.threeway import merge_trees

        tree = git.edit(tree, merge_trees(git, old, tree, new, ("agent", "yours")).edits)
    return tree
