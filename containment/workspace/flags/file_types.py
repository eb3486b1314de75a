"""Flags new executables, links that lead out of the project, and nested repositories."""

import os
from collections.abc import Iterator

from containment.inside.workspace.entries import EXECUTABLE, LINK, Listing, is_dot_git, parents_of
from containment.workspace.flags.change import ChangeSet, Flag, FlagKind
from containment.workspace.flags.referring import LinkRoute

_OF_A_REPOSITORY = ("head", "config", "config.worktree", "commondir", "objects", "refs", "hooks")


def flags(change: ChangeSet) -> Iterator[Flag]:
    for file in change.files:
        if file.new_mode == EXECUTABLE != file.old_mode:
            text = "is now executable" if file.old else "a new executable"
            yield Flag(file.path, FlagKind.EXECUTABLE, text)
    if any(LINK in (file.old_mode, file.new_mode) for file in change.files):
        yield from _links(change)
    yield from _repositories(change)


def _links(change: ChangeSet) -> Iterator[Flag]:
    """Flag links that newly lead out. An unchanged link may do so through one that changed."""

    def way_out(route: LinkRoute) -> str:
        if route.destination is None:
            return "out of the project"
        return "into git's own files" * any(map(is_dot_git, route.destination.split("/")))

    for link, route in change.referring.routes.items():
        before = change.referring_before.routes.get(link)
        is_as_before = before and before.target == route.target and way_out(before)
        if not is_as_before and (way := way_out(route)):
            yield Flag(link, FlagKind.LINK, f"leads {way}, to {route.target[:200]}")


def _repositories(change: ChangeSet) -> Iterator[Flag]:
    review, paths = change.review, [file.path for file in change.files if file.new]
    touched = {folder for path in paths for folder in parents_of(path)}
    for folder in touched.intersection(review.checkpoint.nested):
        if not os.path.lexists(review.root / folder / ".git"):
            text = "a repository of its own: its files would land, but not its .git"
            yield Flag(folder, FlagKind.REPOSITORY, text)
    # git takes any folder of this shape for a repository, and runs what its config names.
    for folder in change.referring.folders_with_head & {"", *touched}:
        is_changed = not _names_in(folder, paths).isdisjoint(_OF_A_REPOSITORY)
        names = _names_in(folder, change.after) if is_changed else set()
        if names >= {"head", "commondir"} or names >= {"head", "objects", "refs"}:
            text = "shaped like a git directory: git run in it obeys its config"
            yield Flag(folder or ".", FlagKind.REPOSITORY, text)


def _names_in(folder: str, paths: Listing | list[str]) -> set[str]:
    prefix = f"{folder}/" if folder else ""
    return {path[len(prefix) :].partition("/")[0].lower() for path in paths if path.startswith(prefix)}
