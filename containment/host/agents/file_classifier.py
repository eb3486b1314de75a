"""Classifies an agent's files as settings, private state or caches, according to its profile."""

import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from containment.directories import own_directories
from containment.host.agents.catalog import all_profiles
from containment.host.agents.home import AgentHome
from containment.host.sensitive_places import secret_places
from containment.policy.profiles import Profile


class FileKind(Enum):
    """How a file of the agent's is treated on its way into a sandbox."""

    PRIVATE = auto()  # logins and history: never comes in
    WARM = auto()  # downloads: mounted copy-on-write
    CACHE = auto()  # stays out, unreported
    OWN = auto()  # written by the person: copied, and its references are followed
    SETTINGS = auto()  # may be a third party's: copied, and its references are distrusted
    UNKNOWN = auto()  # stays out, and is reported


# What tools leave in any folder.
JUNK_NAMES = frozenset({".git", "__pycache__", ".DS_Store", ".in_use", ".mypy_cache", ".ruff_cache"})
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev", "/run")


class FileClassifier:
    """Tells the `FileKind` of each of an agent's files, named by its path from HOME inside."""

    def __init__(self, profile: Profile) -> None:
        self.folders = {name: it for first, it in profile.folders.items() for name in (first, *it.alike)}
        self.home = AgentHome(profile.moved, [*self.folders, *_folders_of(profile)])
        rebuilt = [*profile.variable_files, *(login.file for login in profile.logins)]
        for settings in profile.settings:
            rebuilt += (settings.file, *settings.also) if not settings.when else ()
            rebuilt += settings.alike if not settings.when else ()
            rebuilt += [str(Path(settings.file).with_name(settings.siblings))] if settings.siblings else []
        self._patterns = {
            FileKind.PRIVATE: [*self._all("private"), *rebuilt],
            FileKind.WARM: self._all("warm"),
            FileKind.CACHE: self._all("caches"),
            FileKind.OWN: self._all("own"),
            FileKind.SETTINGS: [*self._all("settings"), *profile.copy, *profile.instructions],
        }
        self._parts = [(kind, it.split("/")) for kind, patterns in self._patterns.items() for it in patterns]
        self._copied = profile.copy

    def _all(self, field: str) -> list[str]:
        return [f"{name}/{pattern}" for name, it in self.folders.items() for pattern in getattr(it, field)]

    def kind_of(self, name: str) -> FileKind:
        names = name.split("/")
        for kind, parts in self._parts:
            if len(parts) <= len(names) and all(map(fnmatchcase, names, parts)):
                return kind
        return FileKind.UNKNOWN

    def entries(self) -> dict[str, FileKind]:
        """The contents of the agent's folders, each as the largest subtree that is of one kind."""
        found = {name: kind for folder in self.folders for name, kind in self._entries_in(folder)}
        for pattern in self._copied:
            parent, _, last = pattern.rpartition("/")
            names = (str(Path(parent, path.name)) for path in sorted(self.home.locate(parent).glob(last)))
            found |= {part: kind for name in names for part, kind in self._parts_of_copy(name)}
        return found

    def _parts_of_copy(self, name: str) -> Iterator[tuple[str, FileKind]]:
        """Split a copied folder, since mounting it whole would hide the settings written into it."""
        if (kind := self.kind_of(name)) is FileKind.SETTINGS and self.has_patterns_below(name):
            for child in children(self.home.locate(name)):
                yield from self._parts_of_copy(f"{name}/{child}")
        else:
            yield name, kind

    def _entries_in(self, folder: str) -> Iterator[tuple[str, FileKind]]:
        for name in (f"{folder}/{child}" for child in children(self.home.locate(folder))):
            if (kind := self.kind_of(name)) is FileKind.UNKNOWN and self.has_patterns_below(name):
                yield from self._entries_in(name)
            else:
                yield name, kind

    def has_patterns_below(self, name: str) -> bool:
        return any(each.startswith(f"{name}/") for patterns in self._patterns.values() for each in patterns)

    @cached_property
    def real_places(self) -> list[tuple[Path, str]]:
        """The real paths of the agent's folders and private files, with their names, innermost first."""
        patterns = self._patterns[FileKind.PRIVATE]
        places = [(self.home.locate(it), it) for it in patterns if not re.match(r"[$-]|\./|.*[*?]", it)]
        places = [(path, name) for path, name in places if os.path.islink(path) or "/" not in name]
        places += ((self.home.locate(name), name) for name in self.folders)
        real = ((Path(os.path.realpath(path)), name) for path, name in places if os.path.exists(path))
        return sorted(real, key=lambda place: -len(place[0].parts))

    def name_of(self, real: Path) -> str:
        """The name of a real path. Empty if it is not one of the agent's."""
        inner = (Path(name, real.relative_to(it)) for it, name in self.real_places if real.is_relative_to(it))
        return str(next(inner, ""))


def _folders_of(profile: Profile) -> list[str]:
    """The folders of the settings files, for a profile that lists no folders."""
    names = (settings.file.rpartition("/")[0] for settings in profile.settings if not profile.folders)
    return [name for name in names if name]


def children(folder: Path) -> list[str]:
    try:
        return sorted(set(os.listdir(folder)) - JUNK_NAMES)
    except OSError:
        return []


class PrivatePlaces:
    """The paths that no link or reference may bring in: key stores, and every agent's private state."""

    def __init__(self, classifier: FileClassifier) -> None:
        self._classifier = classifier

    @cached_property
    def _stores(self) -> list[Path]:
        places = (*secret_places(), *own_directories(), *map(Path, _KERNEL_FOLDERS))
        return [Path(os.path.realpath(place)) for place in places]

    @cached_property
    def _other_agents(self) -> list[FileClassifier]:
        return [FileClassifier(profile) for profile in all_profiles()]

    @cached_property
    def linked(self) -> set[Path]:
        """The real paths of the agent's private files, which links may put within any other folder."""
        classifier = self._classifier
        return {path for path, name in classifier.real_places if name not in classifier.folders}

    def is_cache(self, real: Path) -> bool:
        return self._classifier.kind_of(self._classifier.name_of(real)) is FileKind.CACHE

    def is_private(self, real: Path) -> bool:
        """Whether the resolved path `real` is a private place, lies in one, or contains one."""
        if name := self._classifier.name_of(real):
            return _is_private(self._classifier, name)
        if Path.home().resolve().is_relative_to(real) or any(real in store.parents for store in self._stores):
            return True
        may_be_an_agents = ".local" in real.parts or {".config", "opencode"} <= set(real.parts)
        if not (may_be_an_agents or any(map(real.is_relative_to, self._stores))):
            return False  # no agent keeps state here, so no profile needs to be read
        verdicts = [_is_private(it, name) for it in self._other_agents if (name := it.name_of(real))]
        return any(verdicts) if verdicts else any(map(real.is_relative_to, self._stores))


def _is_private(classifier: FileClassifier, name: str) -> bool:
    kind = classifier.kind_of(name)
    is_mixed = kind is FileKind.UNKNOWN and classifier.has_patterns_below(name)
    return is_mixed or name in classifier.folders or kind is FileKind.PRIVATE
