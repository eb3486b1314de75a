"""The person's folder and its repository, as far as reading goes."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.workspace.entries import LINK, Entry, mode_of, parents_of
from containment.inside.workspace.objects import blob_id, object_format_of
from containment.workspace.git import HARDENED_CONFIG, Git, nul_terminated
from containment.workspace.layout import write_git_directory

_UNDER_WAY = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "BISECT_LOG": "a bisection",
}


class NotARepository(ContainmentError):
    pass


class ProjectGone(ContainmentError):
    pass


def _discovery_start(cwd: Path) -> Path:
    """Above any folder that is shaped like a repository: a clone can bring one, config and all."""
    place = cwd
    for folder in (cwd, *cwd.parents) if ".git" not in cwd.parts else ():
        if os.path.exists(folder / ".git"):
            return cwd if Path.home().resolve().is_relative_to(folder) else place
        if os.path.lexists(folder / "HEAD"):
            place = folder.parent
    return cwd


def on_disk(file: Path, object_format: str = "sha1") -> Entry | None:
    """Its mode and blob id. None for anything but a file or a link."""
    try:
        mode = mode_of(file.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not mode:
        return None
    if mode == LINK:
        return mode, blob_id(os.fsencode(os.readlink(file)), object_format)
    with file.open("rb") as content:
        return mode, blob_id(content, object_format)


def has_content(file: Path, entry: Entry | None) -> bool:
    """Whether it has this content. Not every filesystem keeps the executable bit, so that does not count."""
    found = on_disk(file, object_format_of(entry[1] if entry else ""))
    if not found or not entry:
        return found == entry
    return (found[0] == LINK, found[1]) == (entry[0] == LINK, entry[1])


def is_behind_link(root: Path, path: str) -> bool:
    return any((root / parent).is_symlink() for parent in parents_of(path))


@dataclass(eq=False)
class Checkout:
    root: Path
    directory: Path  # where the person stands
    git_directory: Path | None = None  # None for a plain folder
    common_directory: Path | None = None  # what all worktrees of the repository share
    object_format: str = "sha1"

    def __post_init__(self) -> None:
        self.is_repository = self.git_directory is not None
        self.git = Git.personal(self.root)
        self._ignored: list[str] | None = None

    @classmethod
    def find(cls, cwd: Path, *, allow_plain: bool = False) -> "Checkout":
        cwd, home = cwd.resolve(), Path.home().resolve()
        if home.is_relative_to(cwd):
            raise ContainmentError(
                f"{cwd} {'is' if cwd == home else 'holds'} your home folder, with your keys and settings.",
                "Change into a project's folder first.",
            )
        found = cls._discover(cwd)
        # A repository of dotfiles would carry in every untracked credential.
        if found and not home.is_relative_to(found.root):
            return found
        if not allow_plain:
            raise NotARepository(f"{cwd} is not in a git repository.", "Change into one, or run: git init")
        return cls(cwd, cwd)

    @classmethod
    def at(cls, root: Path, *, is_repository: bool) -> "Checkout":
        """The checkout that a session started from."""
        found = None
        if root.is_dir():
            found = cls._discover(root) if is_repository else cls(root, root)
        if not found or found.root != root:
            raise ProjectGone(
                f"The session's project is no longer at {root}.",
                "Move it back, or take the work as a patch: containment diff NAME | git apply",
            )
        return found

    @classmethod
    def _discover(cls, cwd: Path) -> "Checkout | None":
        top = _discovery_start(cwd)
        git = Git.personal(top)
        questions = ("--show-toplevel", "--absolute-git-dir", "--git-common-dir")
        try:
            object_format, *paths = git.text("rev-parse", "--show-object-format", *questions).split("\n")
        except ContainmentError as error:
            if "not a git repository (or any" in error.cause:
                return None
            if "must be run in a work tree" in error.cause or "use bare repository" in error.cause:
                raise ContainmentError(
                    f"{cwd} is a bare repository, or lies in a .git folder.", "Change into a checkout of it."
                ) from None
            raise
        if object_format not in ("sha1", "sha256"):
            raise ContainmentError(
                f"This repository names its objects by {object_format}; containment reads sha1 and sha256.",
                "Work in a copy of the files that has no .git folder.",
            )
        if len(paths) != len(questions):
            raise ContainmentError(
                "The path of this repository has a line break in it.", "Rename the folder."
            )
        root, git_directory, common = ((top / path).resolve() for path in paths)
        if not os.path.exists(root / ".git"):  # git before 2.38 does not know safe.bareRepository
            raise ContainmentError(f"{cwd} is a bare repository.", "Change into a checkout of it.")
        return cls(root, cwd, git_directory, common, object_format)

    @cached_property
    def settings(self) -> dict[str, str]:
        theirs = self.git.names("config", "--list", "-z")[: -len(HARDENED_CONFIG)]
        rows = (row.partition("\n") for row in theirs)
        return {name: value if separator else "true" for name, separator, value in rows}

    def config_bool(self, setting: str, default: bool = False) -> bool:
        value = self.settings.get(setting)
        return default if value is None else value.lower() in ("true", "yes", "on", "1")

    def named_remotes(self) -> dict[str, str]:
        """Each remote's URL, after `insteadOf`."""
        rewrites = {
            short: name[4:-10]
            for name, short in self.settings.items()
            if name.startswith("url.") and name.endswith(".insteadof")
        }
        remotes = {}
        for name, url in self.settings.items() if self.is_repository else ():
            if name.startswith("remote.") and name.endswith(".url"):
                short = max(filter(url.startswith, rewrites), key=len, default="")
                remotes[name[7:-4]] = rewrites.get(short, "") + url.removeprefix(short)
        return remotes

    def remotes(self) -> list[str]:
        return list(self.named_remotes().values())

    def ignored(self) -> list[str]:
        """The top-most ignored paths. Folders end in a slash."""
        if self._ignored is None:
            with self.reader() as git:
                listed = git.names(
                    "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
                )
            # git also lists a folder that merely holds nothing else, and then what is ignored in it.
            holders = {f"{parent}/" for path in listed for parent in parents_of(path.rstrip("/"))}
            self._ignored = [path for path in listed if path not in holders]
        return self._ignored

    @contextmanager
    def reader(self) -> Iterator[Git]:
        """git on the checkout. A plain folder borrows an empty repository from elsewhere."""
        if self.is_repository:
            yield self.git
            return
        with tempfile.TemporaryDirectory(prefix="containment-") as spare:
            write_git_directory(Path(spare), {})
            yield self.git.with_env(GIT_DIR=spare, GIT_WORK_TREE=self.root)

    def exclusions(self) -> bytes:
        """The ignore rules that are in no .gitignore."""
        default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
        sources = [self.root / os.path.expanduser(self.settings.get("core.excludesfile", default))]
        sources += [self.common_directory / "info/exclude"] if self.common_directory else []
        return b"".join(source.read_bytes() + b"\n" for source in sources if os.path.isfile(source))

    def refs(self) -> dict[str, str]:
        """HEAD, unless it has no commit yet, and every ref."""
        if not self.is_repository:
            return {}
        lines = self.git.text("show-ref", "--head", ok=(0, 1)).split("\n")
        return {name: tip for tip, _, name in (line.partition(" ") for line in lines if line)}

    def resolve(self, revision: str) -> str | None:
        if not self.is_repository:
            return None
        words = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        return self.git.text(*words, ok=(0, 1, 128)) or None

    def has_commit(self, commit: str | None, within: str = "HEAD") -> bool:
        """Whether it is part of that history."""
        words = ("merge-base", "--is-ancestor", commit, within)
        return bool(commit and self.is_repository and not self.git.status(*words, ok=(0, 1, 128)))

    def branch_with(self, commit: str | None) -> str | None:
        """A branch, tag or remote branch whose history has it."""
        if not commit or not self.is_repository:
            return None
        options = "--count=1", "--format=%(refname:short)", f"--contains={commit}"
        places = "refs/heads", "refs/remotes", "refs/tags"
        return self.git.text("for-each-ref", *options, *places, ok=(0, 128, 129)) or None

    def is_checked_out(self, ref: str) -> bool:
        """Whether a worktree has that branch checked out, or will put it back after a rebase."""
        assert self.common_directory
        places = self.common_directory, *self.common_directory.glob("worktrees/*")
        rebased = (file.read_bytes().strip() for place in places for file in place.glob("rebase-*/head-name"))
        checked_out = self.git.text("worktree", "list", "--porcelain").split("\n")
        return f"branch {ref}" in checked_out or os.fsencode(ref) in rebased

    def operation(self) -> str | None:
        """What git is in the middle of, such as "a rebase"."""
        place = self.git_directory
        return next((text for name, text in _UNDER_WAY.items() if place and (place / name).exists()), None)

    @property
    def has_jj(self) -> bool:
        """Whether a jj repository is colocated with it."""
        return self.is_repository and os.path.lexists(self.root / ".jj/repo")

    def attributes(self, paths: Iterable[str], *names: str) -> dict[str, dict[str, str]]:
        """Those of the named attributes that have a value or are set, for each path that has any."""
        if not self.is_repository:
            return {}
        git = self.git.with_env(GIT_FLUSH=0)
        fields = git.names("check-attr", "--stdin", "-z", "--all", input=nul_terminated(paths))
        found: dict[str, dict[str, str]] = {}
        for path, name, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            if name in names and value != "unset":
                found.setdefault(path, {})[name] = value
        return found
