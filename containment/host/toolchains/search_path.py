"""Mounts the tools on the person's PATH."""

import os
from pathlib import Path

from containment.host.provisions import Provisions
from containment.host.system_folders import is_system
from containment.host.toolchains import layouts
from containment.host.toolchains.programs import InstallCollector, is_executable
from containment.host.toolchains.result_cache import cached_installs

LINKED_FROM = Path("/usr/local/bin")  # where people put links to what they unpack elsewhere
_KEY_VARIABLES = ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", *(it.variable for it in layouts.MANAGERS))


def path_folders() -> list[str]:
    """The folders on PATH, less the relative ones, which lead into a project."""
    return list(dict.fromkeys(filter(os.path.isabs, os.get_exec_path())))


def _is_managed(folder: Path) -> bool:
    return any(manager.root_of(folder) for manager in layouts.MANAGERS)


def _holds_tools(folder: Path) -> bool:
    return any(map(folder.is_relative_to, (Path.home().resolve(), Path("/opt")))) or _is_managed(folder)


def _add_folder(installs: InstallCollector, folder: Path) -> None:
    if not _is_managed(folder) and folder.name == "bin":
        installs.add_prefix(folder.parent)
    for program in sorted(folder.iterdir()):
        installs.watched.add(program)
        if program.name[0] != "." and is_executable(program):
            installs.add_program(program)
    for manager in layouts.MANAGERS:  # its shims may all be links to one program that lies elsewhere
        if root := manager.root_of(folder):
            installs.add_manager(manager, root)


def _search(folders: list[str]) -> tuple[Provisions, set[Path]]:
    installs, usable = InstallCollector(), []
    for name in folders:
        installs.watched.add(Path(name))
        real = Path(os.path.realpath(name))
        if is_system(real) or (_holds_tools(real) and os.access(real, os.R_OK) and real.is_dir()):
            installs.follow(Path(name))
            usable.append(name)
            if not is_system(real):
                _add_folder(installs, real)
            elif real == LINKED_FROM:
                for link in filter(os.path.islink, LINKED_FROM.glob("*")):
                    if _holds_tools(Path(os.path.realpath(link))):
                        installs.add_program(link)
    found = installs.provisions()
    found.path = usable
    return found, installs.watched


def provide_path(checkout: Path) -> Provisions:
    """Provide PATH and its tools. A folder of the checkout stays on it, and shows the worktree's files."""
    folders = path_folders()
    outside = [name for name in folders if not f"{os.path.realpath(name)}/".startswith(f"{checkout}/")]
    found = cached_installs("path", [outside, *map(os.environ.get, _KEY_VARIABLES)], lambda: _search(outside))
    found.path = [name for name in folders if name in found.path or name not in outside]
    return found
