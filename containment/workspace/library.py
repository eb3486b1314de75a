"""GitPython, on the store and the checkout. It is slow to import, so only review and merge come here."""

from pathlib import Path

from git import Repo

from containment.workspace.git import INERT, Git


def open_repository(git: Git, directory: Path, common: Path) -> Repo:
    repository = Repo(directory, expand_vars=False)
    # GitPython passes on our whole environment, so whatever could name another repository is overridden.
    places = {"GIT_DIR": directory, "GIT_COMMON_DIR": common, "GIT_OBJECT_DIRECTORY": common / "objects"}
    repository.git.update_environment(
        **{**git.environment, **{name: str(path) for name, path in places.items()}}
    )
    repository.git.set_persistent_git_options(c=list(INERT))
    return repository
