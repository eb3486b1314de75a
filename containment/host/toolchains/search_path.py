"""The tools on the person's PATH."""

import os
from pathlib import Path
from typing import Any

from containment.host.provisions import Provisions
from containment.host.system import is_system
from containment.host.toolchains import layouts
from containment.host.toolchains.programs import InstallCollector, is_executable
from containment.host.toolchains.result_cache import CachedResult
from containment.policy.left_out import LeftOut
from containment.policy.plan import Mount

LINKED_FROM = Path("/usr/local/bin")  # where people put links to what they unpack elsewhere
_KEY_VARIABLES = ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", *(it.variable for it in layouts.MANAGERS))


def path_folders() -> list[str]:
    return list(dict.fromkeys(filter(os.path.isabs, os.environ.get("PATH", os.defpath).split(os.pathsep))))


def _holds_tools(folder: Path) -> bool:
    return (
        folder.is_relative_to(Path.home().resolve())
        or folder.is_relative_to("/opt")
        or any(manager.root_of(folder) for manager in layouts.MANAGERS)
    )


def _add_folder(installs: InstallCollector, folder: Path) -> None:
    manager_root = next(filter(None, (manager.root_of(folder) for manager in layouts.MANAGERS)), None)
    if not manager_root and folder.name == "bin":
        installs.add_prefix(folder.parent)
    for program in sorted(folder.iterdir()):
        installs.watched.add(program)
        if program.name[0] != "." and is_executable(program):
            installs.add_program(program)
    for manager in layouts.MANAGERS:  # its shims may all be links to one program that lies elsewhere
        if root := manager.root_of(folder):
            installs.add_manager(manager, root)


def _add_linked(installs: InstallCollector) -> None:
    for link in filter(os.path.islink, LINKED_FROM.glob("*")):
        if _holds_tools(Path(os.path.realpath(link))):
            installs.add_program(link)


def _search(folders: list[str]) -> tuple[dict[str, Any], set[Path]]:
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
                _add_linked(installs)
    found = installs.provisions()
    answer = {
        "path": usable,
        "mounts": [(str(mount.source), mount.origin) for mount in found.mounts],
        "links": {str(link): target for link, target in found.links.items()},
        "environment": found.environment,
        "home_files": {name: content.decode("latin-1") for name, content in found.home_files.items()},
        "withheld": {str(file): secret for file, secret in found.withheld.items()},
        "left_out": [(it.what, it.reason, it.advice) for it in found.left_out],
    }
    return answer, installs.watched


def provide_path(checkout: Path) -> Provisions:
    """A folder of the checkout stays on PATH, and shows what the worktree has there."""
    folders = path_folders()
    outside = [name for name in folders if not f"{os.path.realpath(name)}/".startswith(f"{checkout}/")]
    cached = CachedResult("path", [outside, *map(os.environ.get, _KEY_VARIABLES)])
    answer = cached.get(lambda: _search(outside))
    return Provisions(
        mounts=[Mount(Path(path), Path(path), origin=origin) for path, origin in answer["mounts"]],
        links={Path(link): target for link, target in answer["links"].items()},
        path=[name for name in folders if name in answer["path"] or name not in outside],
        environment=answer["environment"],
        home_files={name: content.encode("latin-1") for name, content in answer["home_files"].items()},
        withheld={Path(file): secret for file, secret in answer["withheld"].items()},
        left_out=[LeftOut(what, reason, advice=advice) for what, reason, advice in answer["left_out"]],
    )
