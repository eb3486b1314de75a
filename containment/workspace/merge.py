"""The one door through which an agent's work reaches the checkout."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from containment.errors import ContainmentError
from containment.inside.workspace.frames import parents_of
from containment.text import counted
from containment.workspace import landing
from containment.workspace.changes import compare
from containment.workspace.checkout import Checkout
from containment.workspace.committing import Committer, skipped_hooks
from containment.workspace.creation import some
from containment.workspace.git import EMPTY_TREE, Edits, explained
from containment.workspace.landing import CheckoutChanged, Landing
from containment.workspace.review import MOST_COMMITS, Review, Selection
from containment.workspace.sight import Sight, look_again
from containment.workspace.threeway import Conflict, Reason, merge_trees

_LOCKFILES = ("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "go.sum", "Package.resolved")
_LOCKFILE_ENDINGS = (".lock", ".lockb", ".lockfile", ".lock.json", ".lock.hcl")
EVERYTHING = Selection()


class Mode(StrEnum):
    COMMIT = "commit"  # one commit
    APPLY = "apply"  # uncommitted changes
    COMMITS = "commits"  # the agent's commits, rebuilt
    BRANCH = "branch"  # one commit on a new branch; the checkout is not touched


@dataclass(frozen=True)
class Merged:
    checkpoint: str
    mode: Mode  # what was done: a commit may have become APPLY, and then a notice says why
    files: tuple[str, ...]
    commit: str | None = None
    branch: str | None = None
    marked: tuple[str, ...] = ()  # left with conflict markers
    notices: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        files = counted(len(self.files), "file")
        if self.commit:
            return f"Merged {files} as {self.commit[:10]} on {self.branch or 'a detached HEAD'}."
        return f"Applied {files}, uncommitted." if self.files else "Your checkout already has these changes."

    def event(self) -> dict[str, Any]:
        """For `Session.merged`."""
        return {
            "checkpoint": self.checkpoint,
            "mode": self.mode.value,
            "commit": self.commit,
            "files": len(self.files),
        }


@dataclass(frozen=True)
class Conflicted:
    """Nothing was changed. The ways on are markers, a branch, or a sync."""

    conflicts: tuple[Conflict, ...]

    @property
    def can_mark(self) -> bool:
        return all(conflict.reason is Reason.CONTENT for conflict in self.conflicts)


def merge(
    review: Review,
    selection: Selection = EVERYTHING,
    *,
    mode: Mode = Mode.COMMIT,
    message: str | None = None,
    branch: str | None = None,
    markers: bool = False,
    accept_intermediate: bool = False,
    progress: Callable[[str], None] = lambda text: None,
) -> Merged | Conflicted:
    """Land the accepted part of a review, three-way, on the checkout as it is now. The base then advances.

    `markers` applies in spite of conflicts, where all can be marked. `accept_intermediate` says that the
    person has seen `review.intermediate`.
    """
    if mode is Mode.COMMITS:
        _check_rebuilding(review, selection, accept_intermediate)
    if message is not None and not message.strip():
        raise ContainmentError("The commit message is empty.", "Write one.")
    with explained():
        checkout = Checkout.at(review.root, is_repository=review.state.is_repository)
        with landing.exclusively(checkout):
            recovered = landing.recover_checkout(checkout)
            job = _Merge(review, selection, checkout, message, progress)
            result = job.to_branch(branch) if mode is Mode.BRANCH else job.to_checkout(mode, markers)
    return replace(result, notices=(*recovered, *result.notices)) if isinstance(result, Merged) else result


def _check_rebuilding(review: Review, selection: Selection, accept_intermediate: bool) -> None:
    fix = "Merge it as one commit instead."
    if not selection.is_everything:
        raise ContainmentError("The agent's commits hold changes that you rejected.", fix)
    if review.commit_count > MOST_COMMITS:
        raise ContainmentError(
            f"The agent made {review.commit_count:,} commits; the limit is {MOST_COMMITS}.", fix
        )
    if review.intermediate and not accept_intermediate:
        paths = sorted({each.file.path for each in review.intermediate})
        raise ContainmentError(
            f"The agent's commits hold content that the diff does not show: {some(paths)}.", fix
        )


class _Merge:
    def __init__(
        self,
        review: Review,
        selection: Selection,
        checkout: Checkout,
        message: str | None,
        progress: Callable[[str], None],
    ) -> None:
        self._review = review
        self._store = review.git
        self._checkout = checkout
        self._progress = progress
        self._tree = review.selected_tree(selection)
        if self._tree == review.base:
            fix = (
                "Accept at least one change."
                if review.files
                else "`containment checkpoints` lists earlier states."
            )
            raise ContainmentError("There is nothing to merge.", fix)
        self._own_message = message
        is_drafted = selection.is_everything or review.commits
        accepted = review.files if is_drafted else compare(self._store, review.base, self._tree)
        self._message = message or (review.message if is_drafted else review.message_for(accepted))
        self._head = checkout.resolve("HEAD")
        agents = review.checkpoint.git.commit
        self._landing = Landing(
            review.name,
            str(review.layout.folder),
            str(checkout.root),
            checkout.is_repository,
            bases=[review.base, self._tree],
            merged=[agents] if agents and selection.is_everything else [],
        )

    def to_checkout(self, mode: Mode, markers: bool) -> Merged | Conflicted:
        review, store, checkout = self._review, self._store, self._checkout
        self._progress("Comparing with your checkout")
        sight, now = look_again(checkout, store, review.state.reveal, review.base)
        outcome = merge_trees(store, review.base, now, self._tree, ("yours", "agent"))
        edits = outcome.edits
        obstacles = {conflict.path: conflict for conflict in self._obstacles(sight, edits)}
        conflicted = Conflicted(tuple(({each.path: each for each in outcome.conflicts} | obstacles).values()))
        if conflicted.conflicts and not (markers and conflicted.can_mark):
            return conflicted
        marked = tuple(conflict.path for conflict in conflicted.conflicts)
        notices = [f"Resolve the conflict markers in {some(marked)}."] if marked else []
        if marked or not checkout.is_repository:
            mode = Mode.APPLY
        elif mode is not Mode.APPLY and (reason := self._why_not_commit(sight, edits)):
            mode = Mode.APPLY
            notices.append(f"Nothing was committed, because {reason}.")
        plan = replace(
            self._landing, files={path: [sight.files.get(path), new] for path, new in edits.items()}
        )
        self._progress(f"Writing {counted(len(edits), 'file')}")
        if mode is Mode.APPLY or not edits:
            landing.land(plan, checkout, lambda: None, lambda: None)
            return self._result(Mode.APPLY, plan, edits, notices, marked)

        committer = Committer(checkout, store, self._head)
        message = self._rebuild(committer, sight) if mode is Mode.COMMITS else self._message
        plan.index = dict(committer.commit(edits, message))
        plan.ref = self._current_ref()

        def recheck() -> None:
            if self._current_ref() != plan.ref or checkout.resolve("HEAD") != self._head:
                raise CheckoutChanged("Your branch")
            if not self._staged().isdisjoint(edits):
                raise CheckoutChanged("Your index")

        return self._result(
            mode, self._land_commit(plan, committer, "HEAD", self._head, recheck), edits, notices
        )

    def to_branch(self, branch: str | None) -> Merged | Conflicted:
        review, checkout = self._review, self._checkout
        if not checkout.is_repository:
            raise ContainmentError(
                f"{checkout.root} is not a repository, so it has no branches.", "Use --apply."
            )
        branch = f"containment/{review.name}" if branch is None else branch
        ref = f"refs/heads/{branch}"
        if branch.startswith("-") or branch == "HEAD" or checkout.git.status("check-ref-format", ref):
            raise ContainmentError(
                f"{branch!r} cannot name a branch.", "Choose a name such as agent/login-fix."
            )
        tip = checkout.refs().get(ref)
        in_use = f"branch {ref}" in checkout.git.text("worktree", "list", "--porcelain").split("\n")
        if in_use or tip not in (None, review.state.landed):
            raise ContainmentError(f"The branch {branch} exists already.", "Choose another name.")
        # Where it conflicts with HEAD, it goes on the commit that it was made for.
        earlier = (
            commit
            for commit in (review.state.landed, review.state.origin)
            if commit and checkout.resolve(commit)
        )
        for start in [tip] if tip else dict.fromkeys([self._head, *earlier]):
            committer = Committer(checkout, self._store, start)
            outcome = committer.replay(review.base, self._tree)
            if not outcome.conflicts:
                break
        else:
            paths = some([conflict.path for conflict in outcome.conflicts])
            raise ContainmentError(
                f"The change to {paths} rests on uncommitted work, or lies in a submodule.",
                "Commit your work first, or merge with --apply.",
            )
        committer.commit(outcome.edits, self._message)
        if committer.tip == committer.start:
            raise ContainmentError("Your last commit already has these changes.", "Merge with --apply.")
        plan = self._land_commit(replace(self._landing, ref=ref), committer, ref, tip, lambda: None)
        return self._result(Mode.BRANCH, plan, outcome.edits, [])

    def _land_commit(
        self, plan: Landing, committer: Committer, ref: str, expected: str | None, recheck: Callable[[], None]
    ) -> Landing:
        plan.commit = committer.tip if committer.tip != committer.start else None

        def move() -> None:
            if plan.commit:
                committer.move(ref, expected, f"containment: merge {plan.name}")

        landing.land(plan, self._checkout, move, recheck)
        return plan

    def _rebuild(self, committer: Committer, sight: Sight) -> str:
        """Returns the message for what the agent left uncommitted."""
        review, uncommitted = self._review, sight.modified | self._staged()
        for number, step in enumerate(review.steps, 1):
            self._progress(f"Rebuilding commit {number} of {len(review.steps)}")
            outcome = committer.replay(review.base, step.tree, leaving=uncommitted)
            if outcome.conflicts:
                raise ContainmentError(
                    f"The agent's commit {step.commit.subject!r} conflicts in {outcome.conflicts[0].path}.",
                    "Merge it as one commit instead.",
                )
            committer.commit(outcome.edits, step.commit.message or review.message_for(step.files))
        last = review.steps[-1].tree if review.steps else review.base
        return self._own_message or review.message_for(compare(self._store, last, self._tree))

    def _obstacles(self, sight: Sight, edits: Edits) -> Iterator[Conflict]:
        """git would overwrite an ignored file without a word."""
        root = self._checkout.root
        for path in edits:
            is_unlike_base = path in sight.unseen and not landing.holds(root / path, sight.files[path])
            if path in sight.sparse:
                yield Conflict(path, Reason.SPARSE)
            elif is_unlike_base or (path not in sight.files and self._is_taken(path, edits)):
                yield Conflict(path, Reason.IN_THE_WAY)

    def _is_taken(self, path: str, edits: Edits) -> bool:
        root = self._checkout.root
        if path.partition("/")[0] == landing.STAGE:
            return True
        for parent in reversed(parents_of(path)):
            if (root / parent).is_symlink() or not (root / parent).is_dir():
                return os.path.lexists(root / parent) and parent not in edits
        if (root / path).is_symlink() or not (root / path).is_dir():
            return os.path.lexists(root / path)
        for folder, folders, files in os.walk(root / path):
            held = [*files, *(name for name in folders if os.path.islink(f"{folder}/{name}"))]
            if any(os.path.relpath(f"{folder}/{name}", root) not in edits for name in held):
                return True
        return False

    def _why_not_commit(self, sight: Sight, edits: Edits) -> str | None:
        if operation := self._checkout.operation():
            return f"your checkout is in the middle of {operation}"
        if inner := [path for path in edits if not sight.repositories.isdisjoint([path, *parents_of(path)])]:
            return f"part of the change lies in a submodule or nested repository: {some(inner)}"
        # A file displaces a folder of its name, and the other way round.
        displaced = {parent for path in edits for parent in parents_of(path)}
        if theirs := sorted(
            path
            for path in sight.modified | sight.unseen | self._staged()
            if path in displaced or not edits.keys().isdisjoint([path, *parents_of(path)])
        ):
            return f"the change rests on your uncommitted work in {some(theirs)}"
        return None

    def _staged(self) -> set[str]:
        words = (
            "diff-index",
            "--cached",
            "--name-only",
            "-z",
            "--no-renames",
            self._head or EMPTY_TREE,
            "--",
        )
        return set(self._checkout.git.names(*words))

    def _current_ref(self) -> str:
        return self._checkout.git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)) or "HEAD"

    def _result(
        self, mode: Mode, plan: Landing, edits: Edits, notices: list[str], marked: tuple[str, ...] = ()
    ) -> Merged:
        if plan.commit and (hooks := skipped_hooks(self._checkout)):
            notices.append(
                f"Your git hooks did not run ({', '.join(hooks)}): they could run the agent's code."
            )
        locks = [
            path
            for path in edits
            if path.rpartition("/")[2] in _LOCKFILES or path.endswith(_LOCKFILE_ENDINGS)
        ]
        if locks:
            notices.append(
                f"A lockfile changed ({some(locks)}). Install the dependencies again before you run it."
            )
        branch = plan.ref.removeprefix("refs/heads/") if plan.ref and plan.ref != "HEAD" else None
        return Merged(
            self._review.checkpoint.id, mode, tuple(edits), plan.commit, branch, marked, tuple(notices)
        )
