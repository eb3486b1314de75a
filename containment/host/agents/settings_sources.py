"""Finds the settings files that an agent would read: in HOME, /etc or the project, or named by an option."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from containment.host.agents.home import AgentHome
from containment.host.agents.references import FROM_ELSEWHERE, FROM_PROJECT
from containment.host.config_files import display_path
from containment.policy.plan import HOME
from containment.policy.policy import Policy
from containment.policy.profiles.files import SettingsSpec


class Invocation(NamedTuple):
    """Which agent is started, where, and with what arguments and policy."""

    policy: Policy
    agent: str
    root: Path
    directory: Path
    arguments: Sequence[str]
    ignored: Callable[[], list[str]]  # the checkout's ignored paths; a folder's ends in a slash

    def is_in_project(self, path: Path) -> bool:
        return any(Path(it(path)).is_relative_to(self.root) for it in (os.path.normpath, os.path.realpath))

    def is_ignored(self, path: Path) -> bool:
        name = str(path.relative_to(self.root))
        holders = (it for it in self.ignored() if it.endswith("/"))
        return name in self.ignored() or any(map(f"{name}/".startswith, holders))

    def above(self, names: Sequence[str]) -> Iterator[tuple[Path, str]]:
        """The files with these names in the folders above the project, with any reason to distrust each."""
        is_in_repository = False
        for folder in reversed(self.root.parents) if names else ():
            if not Path.home().resolve().is_relative_to(folder):  # one at HOME holds the person's dotfiles
                is_in_repository |= os.path.lexists(folder / ".git")
            for path in filter(os.path.exists, (folder / name for name in names)):
                is_foreign = is_in_repository or path.lstat().st_uid not in (0, os.getuid())
                yield path, FROM_ELSEWHERE if is_foreign else ""

    def values_of(self, option: str) -> Iterator[str]:
        for before, word in zip(["", *self.arguments], self.arguments, strict=False):
            if before == option or word.startswith(f"{option}="):
                yield word.removeprefix(f"{option}=")


class SettingsSource(NamedTuple):
    """Where one set of settings comes from, where it goes inside, and how far it is trusted."""

    settings: SettingsSpec
    label: str
    paths: tuple[Path, ...]  # on the host, laid on top of each other in this order
    inside: Path
    variable: str = ""  # that names the file or, where there are no `paths`, holds its text
    is_own: bool = True  # any other file chooses no host, gives no key and runs nothing here
    distrust: str = ""  # why its references are not followed, if they are not


def sources(settings: SettingsSpec, home: AgentHome, start: Invocation) -> Iterator[SettingsSource]:
    """The sources of one kind of settings file, in rising precedence."""
    folder = home.locate(settings.file).parent
    siblings = sorted(glob.glob(settings.siblings, root_dir=folder)) if settings.siblings else []
    for each in (settings, *(_renamed(settings, Path(settings.file).with_name(it)) for it in siblings)):
        paths = tuple(map(home.locate, (each.file, *each.also)))
        yield SettingsSource(each, f"~/{each.file}", paths, HOME / each.file)
    plain = replace(settings, state=False, set={}, set_unless={}, with_key={}, sandbox_by_default=False)
    for name in settings.alike:
        yield from _alike(plain, name, home, start)


def _renamed(settings: SettingsSpec, name: object) -> SettingsSpec:
    return replace(settings, file=str(name), also=())


def _alike(settings: SettingsSpec, name: str, home: AgentHome, start: Invocation) -> Iterator[SettingsSource]:
    def at(path: Path, inside: Path) -> SettingsSource:
        return SettingsSource(_renamed(settings, inside), display_path(path), (path,), inside)

    if name.startswith("./"):
        for path in dict.fromkeys(folder / name for folder in (start.root, start.directory)):
            if os.path.isfile(path) and path.resolve().is_relative_to(start.root):
                label = str(path.relative_to(start.root))
                yield at(path, path)._replace(label=label, is_own=False, distrust=FROM_PROJECT)
    elif name.startswith("../"):
        for path, distrust in start.above([name.removeprefix("../")]):
            if not (distrust and path.is_symlink()):
                yield at(path, path)._replace(is_own=False, distrust=distrust)
    elif name.startswith(("$", "-")):
        variable = name[1:] if name.startswith("$") else ""
        for value in [os.environ.get(variable, "")] if variable else start.values_of(name):
            path = Path(os.path.normpath(start.directory / value))
            if variable and value.lstrip().startswith("{"):
                yield SettingsSource(_renamed(settings, name), variable, (), start.directory / name, variable)
            elif value and os.path.isfile(path) and not start.is_in_project(path):
                yield at(path, path)._replace(variable=variable)
    else:
        top = name.partition("*")[0].rpartition("/")[0]
        for below in sorted(glob.glob(name[len(top) + 1 :], root_dir=home.locate(top))):
            yield at(home.locate(f"{top}/{below}"), HOME / top / below)
