"""Makes commits in the person's repository, with their identity and signature, and runs no hook."""

import os
import select
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from git import GitCommandError

from containment.errors import ContainmentError
from containment.text import plain
from containment.workspace.branches import Rebaser
from containment.workspace.checkout import Checkout
from containment.workspace.conversion import Conversion
from containment.workspace.git import Edits, Git, git_error
from containment.workspace.gitpython import HardenedGit

_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")
_SIGNER_TIMEOUT = 2  # a key agent that the signer has started may stay for good


class Committer(Rebaser):
    """Builds commits on top of `start`, or from nothing. No ref changes until `move`."""

    def __init__(self, checkout: Checkout, store: Git, start: str | None) -> None:
        super().__init__(checkout, store, start)
        self.start = self.tip = start
        tree = checkout.git.text("rev-parse", f"{start}^{{tree}}") if start else store.empty_tree
        self._start_tree = self._tree = tree

    def commit(self, edits: Edits, message: str) -> Edits:
        """Add a commit whose tree is the start's with these edits, unless it would be empty.

        Returns the edits as the repository keeps them.
        """
        kept = Conversion(self._checkout, list(edits)).to_repository(edits, self._store, self._files)
        tree = self._checkout.git.edit(self._start_tree, kept)
        if tree == self._tree:
            return kept
        options = ["-p", self.tip] if self.tip else []
        options += ["--gpg-sign"] if self._checkout.config_bool("commit.gpgsign") else []
        with tempfile.TemporaryFile() as text:
            text.write(plain(message.strip(), keep="\n\t\u200d").encode() + b"\n")
            text.seek(0)
            self.tip, self._tree = self._commit_tree([*options, tree], text), tree
        return kept

    def move(self, ref: str, expected: str | None, reason: str) -> None:
        self._checkout.git.run("update-ref", "-m", reason, ref, self.tip, expected or self._store.null_id)

    def _commit_tree(self, words: list[str], message: IO[bytes]) -> str:
        git = HardenedGit(self._checkout.git)
        try:
            with _awaiting_signer() as inherited:
                return str(git.execute(["git", "commit-tree", *words], istream=message, pass_fds=[inherited]))
        except GitCommandError as error:
            complaint = str(error.stderr).strip().removeprefix("stderr: '").removesuffix("'")
            if "tell me who you are" in complaint or "empty ident" in complaint:
                raise ContainmentError(
                    "git does not know your name and email, so it cannot commit.",
                    "Set user.name and user.email with `git config --global`, or merge with --apply.",
                ) from None
            raise git_error("commit-tree", os.fsencode(complaint)) from None


@contextmanager
def _awaiting_signer() -> Iterator[int]:
    """Yield a pipe that the signer inherits, and wait for it: after Ctrl+C it still reads the keyboard."""
    ended, alive = os.pipe()
    with open(ended, "rb"), open(alive, "wb") as ours:
        try:
            yield alive
        except GitCommandError:
            ours.close()
            select.select([ended], [], [], _SIGNER_TIMEOUT)
            raise


def skipped_hooks(checkout: Checkout) -> list[str]:
    assert checkout.common_directory
    folder: Path = checkout.common_directory / "hooks"
    if setting := checkout.settings.get("core.hookspath"):
        folder = checkout.root / os.path.expanduser(setting)
    return [hook for hook in _HOOKS if os.access(folder / hook, os.X_OK)]
