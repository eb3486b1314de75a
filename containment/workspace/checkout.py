"""Finds the person's project folder and its git repository, and reads from them."""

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
    """A folder lies in no git repository."""


class ProjectGone(ContainmentError):
    """The session's project is not where it was, and cannot be found."""


def _discovery_start(cwd: Path) -> Path:
    """Choose where git starts looking: above any bare repository, as a clone can bring one with config."""
    place = cwd
    for folder in (cwd, *cwd.parents) if ".git" not in cwd.parts else ():
        if os.path.exists(folder / ".git"):
            return cwd if Path.home().resolve().is_relative_to(folder) else place
        if os.path.lexists(folder / "HEAD"):
            place = folder.parent
    return cwd


def on_disk(file: Path, object_format: str = "sha1") -> Entry | None:
    """Return a file's or link's mode and blob id, or None for anything else."""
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
    """Whether a file matches an entry, but for the executable bit, which not every filesystem keeps."""
    found = on_disk(file, object_format_of(entry[1] if entry else ""))
    if not found or not entry:
        return found == entry
    return (found[0] == LINK, found[1]) == (entry[0] == LINK, entry[1])


def is_behind_link(root: Path, path: str) -> bool:
    return any((root / parent).is_symlink() for parent in parents_of(path))


@dataclass(eq=False)
class Checkout:
    root: Path
    directory: Path  # the person's current directory
    git_directory: Path | None = None  # None for a plain folder
    common_directory: Path | None = None  # what all worktrees of the repository share
    object_format: str = "sha1"

    def __post_init__(self) -> None:
        self.is_repository = self.git_directory is not None
        self.git = Git.personal(self.root)
        self._ignored: list[str] | None = None

    @classmethod
    def find(cls, cwd: Path, *, allow_plain: bool = False) -> "Checkout":
        """Find the project that `cwd` lies in, refusing one that holds the home folder."""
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
        """Open the checkout whose top folder is `root`, or raise ProjectGone."""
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
        """The person's git config for this repository, without our overrides."""
        theirs = self.git.names("config", "--list", "-z")[: -len(HARDENED_CONFIG)]
        rows = (row.partition("\n") for row in theirs)
        return {name: value if separator else "true" for name, separator, value in rows}

    def config_bool(self, setting: str, default: bool = False) -> bool:
        value = self.settings.get(setting)
        return default if value is None else value.lower() in ("true", "yes", "on", "1")

    def named_remotes(self) -> dict[str, str]:
        """Return each remote's URL, with `insteadOf` applied."""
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
        """Return the top-most ignored paths. Folders end in a slash."""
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
        """Yield a `Git` that can list the files. A plain folder gets a temporary, empty repository."""
        if self.is_repository:
            yield self.git
            return
        with tempfile.TemporaryDirectory(prefix="containment-") as spare:
            write_git_directory(Path(spare), {})
            yield self.git.with_env(GIT_DIR=spare, GIT_WORK_TREE=self.root)

    def exclusions(self) -> bytes:
        """Return the ignore rules from outside .gitignore: the global file and info/exclude."""
        default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
        sources = [self.root / os.path.expanduser(self.settings.get("core.excludesfile", default))]
        sources += [self.common_directory / "info/exclude"] if self.common_directory else []
        return b"".join(source.read_bytes() + b"\n" for source in sources if os.path.isfile(source))

    def refs(self) -> dict[str, str]:
        """Return what each ref points to, and HEAD too if it has a commit."""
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
        """Whether the history of `within` contains the commit."""
        words = ("merge-base", "--is-ancestor", commit, within)
        return bool(commit and self.is_repository and not self.git.status(*words, ok=(0, 1, 128)))

    def branch_with(self, commit: str | None) -> str | None:
        """Name a branch, tag or remote branch that contains the commit."""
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
        """Name what git is in the middle of, such as "a rebase"."""
        place = self.git_directory
        return next((text for name, text in _UNDER_WAY.items() if place and (place / name).exists()), None)

    @property
    def has_jj(self) -> bool:
        """Whether a Jujutsu (jj) repository shares this folder."""
        return self.is_repository and os.path.lexists(self.root / ".jj/repo")

    def attributes(self, paths: Iterable[str], *names: str) -> dict[str, dict[str, str]]:
        """Return the named git attributes that are set, for each path that has any."""
        if not self.is_repository:
            return {}
        git = self.git.with_env(GIT_FLUSH=0)
        fields = git.names("check-attr", "--stdin", "-z", "--all", input=nul_terminated(paths))
        found: dict[str, dict[str, str]] = {}
        for path, name, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            if name in names and value != "unset":
                found.setdefault(path, {})[name] = value
        return found
