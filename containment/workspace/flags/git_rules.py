"""Asks git what it would ignore or encrypt under other rules, without touching the checkout.

git reads those rules from the disk only. So they are copied to a scratch folder, where they can be replaced.
"""

import os
import posixpath
import shutil
from collections.abc import Collection
from enum import StrEnum
from functools import cache
from pathlib import Path

from containment.inside.workspace.entries import parents_of
from containment.workspace import secret_files
from containment.workspace.checkout import Checkout
from containment.workspace.git import Git, nul_terminated
from containment.workspace.layout import write_git_directory


class RuleFile(StrEnum):
    IGNORE = ".gitignore"
    ATTRIBUTES = ".gitattributes"


def is_real_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


class GitRules:
    """An editable copy of a checkout's ignore and attribute rules, for the folders on the person's disk."""

    def __init__(self, checkout: Checkout, scratch: Path) -> None:
        self._root, self._tree, directory = checkout.root, scratch / "tree", scratch / "git"
        self._copy_folder = cache(self._copy_rules)  # only once, or it would undo a `replace`
        # The person's own rules may be kept in the project, or be a link into it.
        self._personal: dict[str, tuple[RuleFile, Path]] = {}
        write_git_directory(directory, {})
        (directory / "info").mkdir()
        settings = {"core.ignoreCase": str(checkout.config_bool("core.ignorecase"))}
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
        for rules, setting, name, own in (
            (RuleFile.IGNORE, "core.excludesfile", "ignore", "info/exclude"),
            (RuleFile.ATTRIBUTES, "core.attributesfile", "attributes", "info/attributes"),
        ):
            settings[setting] = str(scratch / name)
            source = os.path.expanduser(checkout.settings.get(setting, usual / name))
            self._copy_personal(rules, self._root / source, scratch / name)
            if checkout.common_directory:
                self._copy_personal(rules, checkout.common_directory / own, directory / own)
        self._copy_folder("")
        git = Git.personal(self._tree).with_env(GIT_DIR=directory, GIT_WORK_TREE=self._tree, GIT_FLUSH=0)
        self._git = git.with_config(settings)

    def rules_in(self, path: str) -> tuple[RuleFile, str] | None:
        """The kind of rules in this file, and the folder that they apply to."""
        if path in self._personal:
            return self._personal[path][0], ""
        folder, name = posixpath.split(path)
        return (RuleFile(name.lower()), folder) if name.lower() in tuple(RuleFile) else None

    def replace(self, path: str, content: bytes) -> None:
        if path in self._personal:
            self._personal[path][1].write_bytes(content)
        if self._copy_parents(path):
            (self._tree / path).write_bytes(content)

    def ignored(self, paths: Collection[str]) -> set[str]:
        """Those of the paths that a rule matches, tracked or not."""
        for path in paths:
            if self._copy_parents(path):
                self._copy_folder(path)  # some rules match only folders
        question = nul_terminated(f"./{path}" for path in paths)  # a leading colon would read as an option
        words = ("check-ignore", "--no-index", "-z", "--stdin")
        return {path[2:] for path in self._git.names(*words, input=question, ok=(0, 1))} if paths else set()

    def encrypted(self, paths: Collection[str]) -> set[str]:
        for path in paths:
            self._copy_parents(path)
        words = ("check-attr", "-z", "--stdin", "filter")
        fields = self._git.names(*words, input=nul_terminated(paths)) if paths else []
        filters = zip(fields[::3], fields[2::3], strict=True)
        return {path for path, name in filters if secret_files.encrypts(name)}

    def _copy_personal(self, rules: RuleFile, source: Path, copy: Path) -> None:
        self._personal[os.path.relpath(os.path.realpath(source), self._root)] = rules, copy
        if os.path.isfile(source) and os.access(source, os.R_OK):
            shutil.copyfile(source, copy)

    def _copy_parents(self, path: str) -> bool:
        return all(map(self._copy_folder, reversed(parents_of(path))))

    def _copy_rules(self, folder: str) -> bool:
        """Copy a folder's rule files. False where the checkout has no such folder."""
        if not is_real_folder(self._root / folder):
            return False
        (self._tree / folder).mkdir(exist_ok=True)
        for source in (self._root / folder / name for name in RuleFile):
            # git follows no link to these, and passes over one that it cannot read.
            if os.path.isfile(source) and not source.is_symlink() and os.access(source, os.R_OK):
                shutil.copyfile(source, self._tree / folder / source.name)
        return True
