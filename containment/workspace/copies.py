"""Copies into the worktree the files that never merge: the carried and the injected ones."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from containment.errors import ContainmentError
from containment.inside.workspace import protocol
from containment.inside.workspace.areas import AreaWriter
from containment.inside.workspace.copies import IN_GIT
from containment.inside.workspace.entries import LINK, is_relative, is_under, mode_for, mode_of, parents_of
from containment.inside.workspace.objects import CHUNK_SIZE
from containment.workspace.checkout import Checkout, is_behind_link
from containment.workspace.git import Git
from containment.workspace.helper import HelperClient
from containment.workspace.layout import WorkspaceLayout
from containment.workspace.secret_files import is_hidden_file, matches
from containment.workspace.state import WorkspaceState

InjectedFiles = Mapping[str, tuple[str, bytes]]  # by path from the root, a git mode and the content


def with_modes(files: Mapping[str, bytes]) -> InjectedFiles:
    return {path: (mode_for(content), content) for path, content in files.items()}


def inject(
    helper: HelperClient | AreaWriter, layout: WorkspaceLayout, state: WorkspaceState, files: InjectedFiles
) -> None:
    """Write the injected files, skipping any path that is tracked, carried, mounted or not ignored."""
    files = {path: file for path, file in files.items() if is_relative(path) and "\n" not in path}
    theirs = {*state.carried, *state.mount_points}
    files = {path: file for path, file in files.items() if not is_under(path, theirs)}
    taken = _tracked_among(layout, state, [path for path in files if not path.startswith(IN_GIT)])
    names = [(path, mode, len(content)) for path, (mode, content) in files.items()]
    helper.ask(protocol.InjectFiles(names, taken), b"".join(content for _, content in files.values()))


def _tracked_among(layout: WorkspaceLayout, state: WorkspaceState, paths: Sequence[str]) -> list[str]:
    """Return those of the paths that the base or the last checkpoint has."""
    git = Git.isolated(layout.store).with_env(GIT_LITERAL_PATHSPECS=1)
    trees = {state.base, state.checkpoints[-1].tree} if paths else ()
    return [path for tree in trees for path in git.names("ls-tree", "-z", "--name-only", tree, "--", *paths)]


def ignored_matches(checkout: Checkout, carry: Sequence[str], reveal: Sequence[str]) -> list[str]:
    """Return the ignored paths that `carry` or `reveal` names. A full path may lie in an ignored folder."""
    if not carry and not reveal:
        return []
    ignored = {path.rstrip("/") for path in checkout.ignored()}
    named = (os.path.normpath(pattern) for pattern in (*carry, *reveal))
    deep = {
        path for path in named if not ignored.isdisjoint(parents_of(path)) and (checkout.root / path).exists()
    }
    found = deep | {path for path in ignored if matches(path, [*carry, *reveal])}
    return sorted(path for path in found if found.isdisjoint(parents_of(path)))


def still_carried(state: WorkspaceState) -> list[str]:
    """Return the carried paths, but for those behind an unignored link, which a pull may have brought."""
    root = Path(state.root)
    linked = {path for path in state.carried if os.path.realpath(root / path) != str(root / path)}
    with suppress(ContainmentError):
        ignored = Checkout.at(root, is_repository=state.is_repository).ignored() if linked else ()
        tops = {path.rstrip("/") for path in ignored}
        linked = {path for path in linked if not is_under(path, tops)}
    return [path for path in state.carried if path not in linked]


def carry_at_first(source: Path, tree: Path, path: str, reveal: Sequence[str]) -> None:
    """Copy a carried path directly. That is safe only in a worktree that no agent has used."""
    target = tree / path
    if os.path.lexists(target) or is_behind_link(tree, path):
        return

    def copy(file: str, to: str) -> None:
        name = os.path.relpath(to, tree)
        if os.path.isfile(file) and (name == path or not is_hidden_file(name, Path(file), reveal)):
            shutil.copy2(file, to)

    if any((tree / parent).is_file() for parent in parents_of(path)):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, copy_function=copy)
    else:
        copy(str(source), str(target))


def new_matches(
    checkout: Checkout, state: WorkspaceState, carry: Sequence[str], reveal: Sequence[str]
) -> list[str]:
    """Return the paths that the settings name and that have not been carried in completely."""
    had = set(state.carried) - set(state.carrying)
    return [path for path in ignored_matches(checkout, carry, reveal) if not is_under(path, had)]


def carry_later(
    helper: HelperClient,
    layout: WorkspaceLayout,
    checkout: Checkout,
    carry: Sequence[str],
    reveal: Sequence[str],
) -> None:
    """Copy newly named paths through the helper, into a worktree in use. Nothing there is replaced."""
    state = WorkspaceState.load(layout)
    new = new_matches(checkout, state, carry, reveal)
    new = sorted(set(new) - set(_tracked_among(layout, state, new)))
    if new:
        with WorkspaceState.changing(layout) as current:
            current.upgrade()
            current.carried, current.carrying = sorted({*state.carried, *new}), new
    for top in new:
        for name, file in _files(checkout.root, top):
            if name == top or not is_hidden_file(name, file, reveal):
                _send(helper, name, file)
    for top in still_carried(state) if set(reveal) - set(state.reveal) else ():
        for name, file in _files(checkout.root, top):
            if matches(name, reveal) and is_hidden_file(name, file, state.reveal):
                _send(helper, name, file)
    if new or state.carrying:
        with WorkspaceState.changing(layout) as current:
            current.carrying = []


def withheld(root: Path, carried: Sequence[str], reveal: Sequence[str]) -> Iterator[str]:
    """Yield the secret files in carried folders, which stay out."""
    for top in carried:
        for name, file in _files(root, top):
            if name != top and is_hidden_file(name, file, reveal):
                yield name


def _files(root: Path, top: str) -> Iterator[tuple[str, Path]]:
    """Yield the name and source of each file at or below `top`. No link is followed but `top` itself."""
    if not (root / top).is_dir():
        yield top, Path(os.path.realpath(root / top))
    for folder, folders, files in os.walk(root / top):
        for name in (*files, *(name for name in folders if os.path.islink(f"{folder}/{name}"))):
            yield f"{folder}/{name}".removeprefix(f"{root}/"), Path(folder, name)


def _send(helper: HelperClient, name: str, file: Path) -> None:
    with suppress(FileNotFoundError):
        mode = mode_of(status := file.lstat()) if is_relative(name) else None
        if mode == LINK:
            helper.ask(protocol.CarryFile(name, mode, False), os.fsencode(os.readlink(file)))
        elif mode:
            with file.open("rb") as opened:
                is_large = status.st_size > CHUNK_SIZE
                payload = helper.upload(opened) if is_large else opened.read(CHUNK_SIZE)
            helper.ask(protocol.CarryFile(name, mode, is_large), payload)
