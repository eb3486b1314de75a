"""Copies the agent's files that the worktree lacks: git-ignored ones, and those above the project."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from containment.host.agents import references
from containment.host.agents.file_classifier import FileKind
from containment.host.agents.reference_follower import ReferenceFollower, Referrer
from containment.host.agents.references import FROM_PROJECT, FileUse
from containment.host.agents.settings_sources import Invocation
from containment.host.agents.setup_reader import needs_mount
from containment.host.config_files import display_path
from containment.host.toolchains.programs import read_head
from containment.policy.left_out import LeftOut

_MAX_IMPORTS = 100  # bounds both the imports of a file and the files read, which a project controls


def bring_ignored(names: Sequence[str], start: Invocation, follower: ReferenceFollower) -> None:
    """Copy the ignored files with these names from any folder. Their references are only reported."""
    reader, provisions, carried = follower.reader, follower.provisions, start.policy.carry
    for name in _ignored_among(names, start.ignored()) if names else ():
        path = start.root / name
        if name in provisions.project_files or not os.path.lexists(path):
            continue
        if not Path(os.path.realpath(path)).is_relative_to(start.root):
            reason = f"It is a link out of the project, {FROM_PROJECT}."
            provisions.left_out.append(LeftOut(name, reason, advice="Put a copy of the file in its place."))
            continue
        tree = reader.read(path, lambda below: os.path.basename(below) == "node_modules")
        provisions.project_files |= {str(Path(name, below)): it.content for below, it in tree.files.items()}
        entries = (_with_carry_setting(entry, start.root) for entry in tree.left_out)
        provisions.left_out += (it for it in entries if not (it.values and it.values[0] in carried))
        follower.follow_tree(tree, path, path, FROM_PROJECT)
    for path in dict.fromkeys(folder / name for name in names for folder in (start.root, start.directory)):
        if path.suffix == ".md" and Path(os.path.realpath(path)).is_relative_to(start.root):
            _report_imports(path, start.root, follower, set())


def ignored_matches(patterns: Iterable[str], start: Invocation) -> Iterator[str]:
    """The ignored paths that match, from the root or the starting folder. `**` is one folder at most."""
    for pattern in {os.path.normpath(it) for it in patterns} - {"."}:
        for folder in {start.root, start.directory} if ".." not in pattern.split("/") else ():
            for each in {pattern, pattern.replace("**/", "")}:
                found = []
                with suppress(ValueError):  # no file can have that name
                    found = [folder / name for name in sorted(glob.glob(each, root_dir=folder))]
                yield from (str(path.relative_to(start.root)) for path in found if start.is_ignored(path))


def _ignored_among(names: Sequence[str], ignored: list[str]) -> Iterator[str]:
    for entry in ignored:
        for name in names:
            if f"/{name}/" in f"/{entry.rstrip('/')}/":
                yield entry.rstrip("/")
            elif "/" in name and f"/{entry}".endswith(f"/{name.partition('/')[0]}/"):
                yield entry + name.partition("/")[2]


def _with_carry_setting(entry: LeftOut, root: Path) -> LeftOut:
    """Suggest `carry` in place of a mount for a path in the project, where no mount can lie."""
    if not (entry.values and Path(entry.values[0]).is_relative_to(root)):
        return entry
    name = str(Path(entry.values[0]).relative_to(root))
    what = entry.what.replace(display_path(root / name), name)
    return entry._replace(what=what, setting="carry", values=(name,))


def _report_imports(file: Path, root: Path, follower: ReferenceFollower, seen: set[str]) -> None:
    referrer = Referrer(str(file.relative_to(root)), file, file, FROM_PROJECT)
    found = references.in_file(file.name, read_head(file, 1 << 20).decode(errors="replace"))
    for reference in islice(dict.fromkeys(found), _MAX_IMPORTS):
        if reference.use is FileUse.IMPORT and "\0" not in reference.word:
            follower.follow(reference, referrer)
            inner = os.path.realpath(file.parent / reference.word)
            if Path(inner).is_relative_to(root) and inner not in seen and len(seen) < _MAX_IMPORTS:
                seen.add(inner)
                _report_imports(Path(inner), root, follower, seen)


def bring_parents(names: Sequence[str], start: Invocation, follower: ReferenceFollower) -> None:
    """Copy the files with these names from every folder above the project, where the agent reads them."""
    reader, placer, own = follower.reader, follower.placer, follower.reader.home.folders
    folders = [*own, *(Path(os.path.realpath(it.parent), it.name) for it in own)]
    for path, distrust in start.above(names):
        if not any(map(path.is_relative_to, folders)):  # those come in as the person's own
            real = Path(os.path.realpath(path))
            if distrust and (real != path or path.is_dir()):  # a link in it could lead anywhere
                follower.leave_out(
                    needs_mount(path, "It is a link or a folder, and may be a stranger's work.")
                )
            elif refusal := reader.refusal(path, real, is_named=True):
                follower.leave_out(refusal)
            elif not placer.has_mounts:
                reason = "With the landlock backend, the worktree has other folders above it."
                follower.leave_out(LeftOut(display_path(path), reason, advice="Use another backend."))
            else:
                reader.kinds |= {} if distrust else {path: FileKind.OWN}
                follower.follow_tree(placer.bring(path, path, writable=False), path, path, distrust)
