"""Predicts which of a repository's withheld files the next session would get, once a change is merged.

The person chooses later whether new files are committed or only applied, so both outcomes count.
"""

import os
import posixpath
from collections.abc import Iterator
from enum import StrEnum
from functools import cache, cached_property
from typing import NamedTuple

from containment.host.config import load_policy
from containment.host.toolchains import dependencies
from containment.host.toolchains.dependencies import MANIFESTS_BESIDE
from containment.inside.workspace.entries import parents_of
from containment.policy.ceiling import NO_CEILING
from containment.workspace import secret_files
from containment.workspace.flags.git_rules import GitRules, RuleFile, is_real_folder
from containment.workspace.flags.withheld import WithheldFiles

_VENV_FILE = "pyvenv.cfg"
_MARKER_NAMES = {_VENV_FILE, *(name.lower() for names in MANIFESTS_BESIDE.values() for name in names)}
_MAX_LISTED = 5000  # past this many, a folder is named in place of its files


class ExposureKind(StrEnum):
    """How a withheld file would get out. Each value is the text of its flag."""

    UNIGNORED = "the next session would see what is ignored now: {names}"
    DECRYPTED = "the next session would see in the clear what is encrypted now: {names}"
    COMMITTED = "git would commit secret files as they are: {names}"  # sessions still do not see them
    CARRIED = "your `carry` or `reveal` setting would bring more into the next session: {names}"
    MOUNTED = "the next session would get all of {folder}/ as a dependency folder, with {names}"


class Exposure(NamedTuple):
    """One withheld path that the change would let out."""

    kind: ExposureKind
    path: str
    rules: RuleFile = RuleFile.IGNORE  # the kind that withheld it
    folder: str = ""  # the dependency folder


class ExposureForecast:
    def __init__(self, now: WithheldFiles, rules: GitRules) -> None:
        self.now, self.rules, self._root = now, rules, now.checkout.root
        self._added: set[str] = set()
        self._markers: dict[str, set[str]] = {}  # each with the added files that make it exist
        self._deleted: set[str] = set()
        self._changed_rules: set[RuleFile] = set()
        self._holds_dependencies = cache(lambda it: dependencies.is_dependency_folder(self._root / it))

    def add(self, path: str) -> bool:
        """Take note of a new file. Returns whether that may expose anything."""
        self._added.add(path)
        self._deleted.discard(path)
        for marker in (markers := markers_in(path)):
            self._markers.setdefault(marker, set()).add(path)
        return bool(markers or self.now.ignored_as(path))

    def delete(self, path: str) -> bool:
        """Take note of a deletion, which may make an ignored folder a dependency folder. Returns as `add`."""
        self._added.discard(path)
        for marker in markers_in(path):
            self._markers.get(marker, set()).discard(path)
        self._deleted.add(path)
        return any(map(self._would_hold_dependencies, parents_of(path)))

    def replace_rules(self, path: str, rules: RuleFile, content: bytes) -> None:
        self._changed_rules.add(rules)
        self.rules.replace(path, content)

    def exposures(self) -> set[Exposure]:
        ignored, freed = self._sort_ignored()
        found = set(self._seen(freed))
        if not self.now.prefix:  # only the outermost repository's ignored paths are mounted or carried
            found.update(self._mounted(ignored))
            lifted = (path for path in ignored if path not in self.now.ignored and not self._is_carried(path))
            carried = (path for path in lifted if secret_files.matches(path, self._carry))
            found.update(Exposure(ExposureKind.CARRIED, path) for path in carried)
        return found

    def _sort_ignored(self) -> tuple[list[str], list[str]]:
        """Split what is ignored now into the paths that git may still list as ignored, and the rest."""
        # Where an ignored folder has a tracked file, git lists the rest of it one by one.
        opened = {folder for path in self._added for folder in parents_of(path)}
        ignored: list[str] = []
        freed: list[str] = []
        level, listed = sorted(self.now.ignored), 0
        while level:
            matched, deeper = self.rules.ignored(level), []
            for path in level:
                if path in matched:
                    ignored.append(path)
                    if path in opened:
                        deeper += self._inside(path) or []
                elif listed < _MAX_LISTED and (inside := self._inside(path)) is not None:
                    deeper += inside
                    listed += len(inside)
                else:
                    freed.append(path)
            level = deeper
        return ignored, freed

    def _inside(self, folder: str) -> list[str] | None:
        """A folder's entries. None for a file, an unreadable folder, or a repository with its own rules."""
        if not is_real_folder(self._root / folder) or not os.access(self._root / folder, os.R_OK | os.X_OK):
            return None
        names = sorted(os.listdir(self._root / folder))
        return None if ".git" in names else [f"{folder}/{name}" for name in names]

    def _seen(self, freed: list[str]) -> Iterator[Exposure]:
        guards = dict.fromkeys(freed, RuleFile.IGNORE)
        if RuleFile.ATTRIBUTES in self._changed_rules:
            guards |= dict.fromkeys(self.now.encrypted, RuleFile.ATTRIBUTES)
        encrypted = self.rules.encrypted(guards) if self.now.checkout.is_repository else set()
        for path in guards.keys() - encrypted:
            if self.now.is_secret(path):
                yield Exposure(ExposureKind.COMMITTED, path, guards[path])
            elif guards[path] is RuleFile.ATTRIBUTES:
                yield Exposure(ExposureKind.DECRYPTED, path, guards[path])
            elif self.now.prefix or not self._is_carried(path):
                yield Exposure(ExposureKind.UNIGNORED, path)

    def _mounted(self, ignored: list[str]) -> Iterator[Exposure]:
        def new(folders: set[str]) -> set[str]:
            fitting = filter(self._would_hold_dependencies, folders)
            return {it for it in fitting if self._mounted_now.isdisjoint([it, *parents_of(it)])}

        for folder in new(set(ignored)):
            for name in os.listdir(self._root / folder):
                yield Exposure(ExposureKind.MOUNTED, f"{folder}/{name}", folder=folder)
        # A mount shows all of a folder, so also the hidden files in one that is not ignored today.
        holders = new(self.now.folders)
        matched = self.rules.ignored([*holders, *(f"{folder}/{_VENV_FILE}" for folder in holders)])
        tracked = self.now.tracked.keys() - self._deleted if matched else set()
        for folder in holders:
            venv_file = f"{folder}/{_VENV_FILE}"
            has_venv_file = self._markers.get(venv_file.lower()) or os.path.isfile(self._root / venv_file)
            is_venv = has_venv_file and venv_file in matched and venv_file not in tracked
            if is_venv or (folder in matched and not any(path.startswith(f"{folder}/") for path in tracked)):
                held = (path for path in self.now.everything if path.startswith(f"{folder}/"))
                yield from (Exposure(ExposureKind.MOUNTED, path, folder=folder) for path in held)

    def _would_hold_dependencies(self, folder: str) -> bool:
        if self._markers and any(map(self._markers.get, markers_of(folder))):
            return is_real_folder(self._root / folder)
        return self._holds_dependencies(folder)  # as the disk is now

    @cached_property
    def _mounted_now(self) -> set[str]:
        folders = dependencies.dependency_folders(self._root, self.now.checkout.ignored())
        return {str(folder.relative_to(self._root)) for folder in folders}

    @cached_property
    def _carry(self) -> list[str]:
        """The patterns that bring ignored files in."""
        policy, _ = load_policy(self._root, {}, NO_CEILING)
        return [*policy.carry, *policy.reveal]

    def _is_carried(self, path: str) -> bool:
        """Whether a session gets this ignored path today."""
        is_named = not {path, *parents_of(path)}.isdisjoint(map(os.path.normpath, self._carry))
        return is_named or secret_files.matches(self.now.ignored_as(path) or path, self._carry)


def markers_of(folder: str) -> list[str]:
    """The paths that make this a dependency folder. In lower case, since some filesystems ignore case."""
    parent, name = posixpath.split(folder)
    beside = (posixpath.join(parent, manifest) for manifest in MANIFESTS_BESIDE.get(name, ()))
    return [path.lower() for path in (f"{folder}/{_VENV_FILE}", *beside)]


def markers_in(path: str) -> set[str]:
    """The markers that exist once this file does. A folder with a manifest's name serves as one too."""
    places = (path.lower(), *parents_of(path.lower()))
    return {place for place in places if posixpath.basename(place) in _MARKER_NAMES}
