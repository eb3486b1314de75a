"""Keeps the paths that the team's policy denies out of a sandbox, under whatever name they are reached."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from containment.host.config_files import display_path
from containment.policy.ceiling import Ceiling
from containment.policy.left_out import LeftOut
from containment.text import plain


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _part_below(path: Path, folder: Path) -> Path | None:
    """The rest of `path`, if it is or lies in `folder`: by name, or through a link or a bind mount."""
    real = _real(path)
    for inner, outer in ((path, folder), (real, _real(folder))):
        if inner.is_relative_to(outer):
            return inner.relative_to(outer)
    for place in (real, *real.parents):
        with contextlib.suppress(OSError):
            if place.samefile(folder):
                return real.relative_to(place)
    return None


def denial_of(ceiling: Ceiling, path: Path) -> Path | None:
    """The denied path that `path` is or lies in."""
    return next((denied for denied in ceiling.denied_paths if _part_below(path, denied)), None)


def denial_overlapping(ceiling: Ceiling, path: Path) -> Path | None:
    """The denied path that showing all of `path` would show some of."""
    within = (denied for denied in ceiling.denied_paths if _part_below(denied, path))
    return denial_of(ceiling, path) or next(within, None)


def check_not_denied(ceiling: Ceiling, path: Path) -> None:
    if denied := denial_overlapping(ceiling, path):
        raise ceiling.refusal(plain(f"denies the path {denied}, so {path} cannot be shown to a session"))


def denied_entry(ceiling: Ceiling, path: Path, denied: Path) -> LeftOut:
    return LeftOut(display_path(path), ceiling.says(f"denies the path {denied}"))


def _in_project(ceiling: Ceiling, root: Path) -> list[Path]:
    """The denied paths within a checkout, from its root."""
    found = (_part_below(_real(denied), root) for denied in ceiling.denied_paths)
    links = (_part_below(_real(denied.parent) / denied.name, root) for denied in ceiling.denied_paths)
    return [path for path in dict.fromkeys([*found, *links]) if path]


def check_project(ceiling: Ceiling, root: Path, ignored: Callable[[], list[str]]) -> None:
    """Refuse a project that is denied, or whose worktree would hold a denied path."""
    if denied := denial_of(ceiling, root):
        raise ceiling.refusal(plain(f"denies the path {denied}, and with it this project"))
    for path in _in_project(ceiling, root):
        if os.path.lexists(root / path) and not any(map(path.is_relative_to, ignored())):
            why = "which is part of this project, and which git does not ignore"
            raise ceiling.refusal(plain(f"denies the path {root / path}, {why}"))


def unsafe_patterns(ceiling: Ceiling, root: Path, patterns: Sequence[str]) -> list[str]:
    """Those `carry` or `reveal` patterns that could match a denied path: all but whole paths beside it."""
    denied = [Path(str(path).lower()) for path in _in_project(ceiling, root)]

    def is_beside(pattern: str) -> bool:
        named = Path(pattern.lower())  # some filesystems ignore case
        is_whole = "/" in pattern and not re.search(r"[*?\[]", pattern)
        return is_whole and not any(it.is_relative_to(named) or named.is_relative_to(it) for it in denied)

    return [pattern for pattern in patterns if denied and not is_beside(pattern)]
