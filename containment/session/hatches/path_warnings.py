"""Warns before a host path is shared: of secrets that could be read, and of files that the host would run.

The same warnings serve a grant, a request, `--grant` and `--mount`.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from containment.host import sensitive_places
from containment.host.exposure import overlap
from containment.host.toolchains.programs import read_head
from containment.policy.secrets import find_secrets
from containment.workspace.flags.places import kind_of
from containment.workspace.secret_files import is_secret

TOO_LARGE = "It is too large to search for secrets, sockets and what the host runs."
_SEARCH_BUDGET = 0.15  # seconds of CPU, on the thread that also keeps the deadlines
_HEAD_SIZE = 1 << 16
_LOGIN = re.compile(rb"://[^/\s:@]*:[^/\s@$]+@|(?i:authorization: *\w+ +\w)")
# A review flags these by what changes in them. Nobody reviews what is written through a grant.
_BUILD_FILES = re.compile(
    r"(?i)(?:^|/)(?:package\.json|setup\.py|pyproject\.toml|pyvenv\.cfg|(?:gnu)?makefile|justfile|rakefile"
    r"|gemfile|cargo\.toml|composer\.json|cmakelists\.txt|pom\.xml|(?:build|settings)\.gradle(?:\.kts)?"
    r"|\.?mise\.toml|\.vscode|node_modules|(?:site|dist)-packages)(?:/|$)"
)


def path_warnings(path: Path, writable: bool, *, checkout: Iterable[Path | None]) -> list[str]:
    """The warnings for a path with no symlink in it. With any, a grant needs a confirmation."""
    project = list(filter(None, checkout))
    places = [place for place in sensitive_places.secret_places() if overlap(path, place.resolve())]
    warnings = [f"{place} holds secrets." for place in places[:3]]
    if any(overlap(path, folder) for folder in project):
        warnings.append("This is your real checkout, with the secret files and the .git that were kept out.")
    run = _why_it_is_run(path, project) if writable else None
    return [*warnings, *filter(None, [run]), *_search(path, for_code=writable and not run)]


def _why_it_is_run(path: Path, project: list[Path]) -> str | None:
    """A warning if the host runs what is written at `path`, judged by its location and by links to it."""
    if folder := next(filter(_is_git_directory, (path, *path.parents)), None):
        return f"{folder} is a git directory: git runs what its hooks and settings name."
    if sensitive_places.is_setting(path):
        return "Your shell or your tools run what is written here."
    for place, why in sensitive_places.executed_places(near=[path, *project[:1]]):
        if overlap(path, Path(os.path.realpath(place))):
            return f"Your shell or your tools run what is written here: {why}."
    return None


def _is_git_directory(path: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.lexists(path / name)

    return path.name == ".git" or (has("HEAD") and (has("commondir") or (has("objects") and has("refs"))))


def _search(path: Path, *, for_code: bool) -> list[str]:
    """The first finding of each kind at or below `path`, for as long as the budget lasts."""
    found: dict[str, str] = {}
    deadline = time.thread_time() + _SEARCH_BUDGET
    top = str(path)
    for place, mode in _entries(path):
        is_top = place == top
        if not is_top and time.thread_time() > deadline:
            return [*found.values(), TOO_LARGE]
        if stat.S_ISSOCK(mode):
            found.setdefault("socket", f"{place} is a socket: whatever listens on it may obey the agent.")
        elif stat.S_ISREG(mode) and "secret" not in found and _holds_secret(place, mode, is_top):
            found["secret"] = f"{place} looks like a secret."
        if for_code and "code" not in found and _is_run(place, mode, is_top):
            found["code"] = f"{place} is run by git, an editor, an agent, a build or you, with no review."
    return list(found.values())


def _entries(top: Path) -> Iterator[tuple[str, int]]:
    """Each path with its mode, the shallow ones first. No link is followed."""
    with contextlib.suppress(OSError):
        yield str(top), top.lstat().st_mode
    folders = [str(top)]
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    mode = entry.stat(follow_symlinks=False).st_mode
                    folders += [entry.path] * stat.S_ISDIR(mode)
                    yield entry.path, mode


def _head(place: str) -> bytes:
    return read_head(Path(place), _HEAD_SIZE)


def _holds_secret(place: str, mode: int, is_top: bool) -> bool:
    """Whether a file looks secret. It is read if it is granted by itself, or is of a kind that holds keys."""
    if is_secret(place, _head):
        return True
    folder, _, name = place.rpartition("/")
    is_git_config = name == "config" and _is_git_directory(Path(folder))
    is_script = name.endswith(".sh") or (bool(mode & 0o111) and read_head(Path(place), 2) == b"#!")
    if is_top or is_script or is_git_config or name in sensitive_places.SHELL_FILES:
        head = _head(place)
        return bool(find_secrets(os.fsdecode(head)) or (is_git_config and _LOGIN.search(head)))
    return False


def _is_run(place: str, mode: int, is_top: bool) -> bool:
    name = place.rpartition("/")[2]
    # Below the top, all that lies further up has been looked at already.
    end = place if is_top else "/".join(place.rsplit("/", 2)[-2:])
    if kind_of(end) or kind_of(name) or _BUILD_FILES.search(end) or name in sensitive_places.SHELL_FILES:
        return True
    if name == ".git" or (name == "HEAD" and _is_git_directory(Path(place).parent)):
        return True
    # On some file systems every file is executable.
    return bool(mode & 0o111) and stat.S_ISREG(mode) and _head(place).startswith((b"#!", b"\x7fELF"))
