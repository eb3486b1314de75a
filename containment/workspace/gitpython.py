"""GitPython, on the store and the checkout. It is slow to import, so only review and merge come here."""

import os
from pathlib import Path

from git import Git as Command
from git import Repo

from containment.workspace.git import HARDENED_CONFIG, Git

_ELSEWHERE = ("DIR", "COMMON_DIR", "WORK_TREE", "INDEX_FILE", "OBJECT_DIRECTORY", "NAMESPACE")


class _Command(Command):
    @classmethod
    def _parse_object_header(cls, header_line: str) -> tuple[str, str, int]:
        """GitPython's own takes only the names of SHA-1."""
        name, kind, size = header_line.split()
        return name, kind, int(size)


class _Repository(Repo):
    GitCommandWrapperType = _Command


def open_repository(git: Git, directory: Path) -> Repo:
    # GitPython reads our own environment and passes it on. Run from a hook, that names another repository.
    for name in _ELSEWHERE:
        os.environ.pop(f"GIT_{name}", None)
    repository = _Repository(directory, expand_vars=False)
    repository.git.update_environment(**{**git.environment, "GIT_DIR": str(directory)})
    repository.git.set_persistent_git_options(c=list(HARDENED_CONFIG))
    return repository
