"""Copies the contents of an agent's folders, such as ~/.claude, and reports what stays out."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from containment.host.agents.file_classifier import FileClassifier, FileKind, children
from containment.host.agents.reference_follower import ReferenceFollower
from containment.host.agents.references import FROM_THIRD_PARTY
from containment.host.agents.setup_reader import SetupTree, needs_mount
from containment.host.config_files import display_path
from containment.policy.left_out import LeftOut
from containment.policy.plan import HOME, Access


class AgentFolders:
    """Treats each entry of the agent's folders according to its `FileKind`."""

    def __init__(self, classifier: FileClassifier, follower: ReferenceFollower) -> None:
        self._classifier, self._home, self._follower = classifier, classifier.home, follower
        self._reader, self._placer, self._provisions = follower.reader, follower.placer, follower.provisions
        self._entries = classifier.entries()
        self._brought: list[tuple[SetupTree, Path, Path, FileKind]] = []
        for name in self._of_kind(FileKind.OWN, FileKind.SETTINGS):
            self._reader.kinds[self._home.locate(name)] = self._entries[name]

    def _of_kind(self, *kinds: FileKind) -> list[str]:
        return [name for name, kind in self._entries.items() if kind in kinds]

    def bring_settings(self) -> None:
        self._placer.prefetch(self._reader.kinds)
        for name in self._of_kind(FileKind.OWN, FileKind.SETTINGS):
            path, inside = self._home.locate(name), HOME / name
            if not self._placer.covers(inside) and self._may_read(path):
                tree = self._placer.bring(path, inside, writable=True, skips=partial(self._stays_out, name))
                self._brought.append((tree, path, inside, self._entries[name]))

    def _stays_out(self, name: str, below: str) -> bool:
        return self._classifier.kind_of(f"{name}/{below}") in (FileKind.PRIVATE, FileKind.CACHE)

    def _may_read(self, path: Path) -> bool:
        """Whether `path` exists and may be read. It, or a folder above it, may be a link to anywhere."""
        if not os.path.exists(path):
            return False
        is_deep = path.parent not in self._home.folders
        is_linked = path.is_symlink() or (is_deep and self._reader.leaves_project(path))
        refusal = self._reader.refusal(path, path.resolve(), is_named=True) if is_linked else None
        if refusal:
            self._follower.leave_out(refusal)
        return not refusal

    def bring_instructions(self, names: Sequence[str], ours: str) -> None:
        """Write the agent's instructions file: the first of `names` that exists, followed by `ours`."""
        provisions, inside = self._provisions, HOME / names[0]
        there = (name for name in names if os.path.isfile(self._home.locate(name)))  # empty, or unreadable
        path = self._home.locate(found := next(filter(self._home.text, names), "") or next(there, ""))
        tree = self._reader.read(path) if found and self._may_read(path) else SetupTree()
        theirs = tree.files[""].content + b"\n\n" if "" in tree.files and tree.files[""].content else b""
        files = provisions.home_files if tree.handed_in else provisions.first_home_files
        files[names[0]] = theirs + ours.encode()
        provisions.left_out += tree.left_out
        self._placer.placed.add(inside)
        self._brought.append((tree, path, inside, FileKind.OWN))

    def bring_downloads(self, stubs: Mapping[str, str], unless: Sequence[str]) -> None:
        """Mount the agent's download caches, and write the stub files that spare it needless downloads."""
        if any(fnmatchcase(name, pattern) for name in self._entries for pattern in unless):
            stubs = {}
        self._provisions.first_home_files |= {name: text.encode() for name, text in stubs.items()}
        for name in self._of_kind(FileKind.WARM):
            path = self._home.locate(name)
            if not children(path) or any(stub.startswith(f"{name}/") for stub in stubs):
                continue
            if not self._placer.has_overlays:
                reason = "It cannot be lent to this kind of sandbox, so the agent downloads what it needs."
                self._follower.leave_out(LeftOut(display_path(path), reason))
            elif self._may_read(path):
                self._placer.show(path, HOME / name, Access.COPY_ON_WRITE)

    def follow_references(self) -> None:
        for tree, path, inside, kind in self._brought:
            distrust = "" if kind is FileKind.OWN else FROM_THIRD_PARTY
            self._follower.follow_tree(tree, path, inside, distrust)

    def report_unknown(self) -> None:
        for name in self._of_kind(FileKind.UNKNOWN):
            self._name(name)

    def _name(self, name: str) -> None:
        path, taken = self._home.locate(name), self._reader.taken
        if path in taken or not os.path.exists(path) or path.is_relative_to(self._reader.root):
            return  # a path in the project shows the worktree
        if any(path in each.parents for each in taken):
            for child in children(path):
                self._name(f"{name}/{child}")
        elif not self._reader.is_mounted(path.resolve()):
            reason = "The agent's profile does not know it, and no setting names it."
            self._follower.leave_out(needs_mount(path, reason))
        elif HOME / name != path:
            self._placer.show(path, HOME / name)
