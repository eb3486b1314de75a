"""All that the person's toolchains bring to a session."""

from collections.abc import Callable
from pathlib import Path

from containment.host.provisions import Provisions
from containment.host.system import SYSTEM_PATH
from containment.host.toolchains.dependencies import provide_dependencies, shared_left_out
from containment.host.toolchains.java import add_java
from containment.host.toolchains.managers import MISE
from containment.host.toolchains.npm import add_npm
from containment.host.toolchains.python import add_python
from containment.host.toolchains.registries import Registries
from containment.host.toolchains.remotes import provide_remotes
from containment.host.toolchains.saved import provide_saved_tools
from containment.host.toolchains.scripts import mount_around_withheld
from containment.host.toolchains.search_path import path_folders, provide_path
from containment.policy.plan import HOME, Access
from containment.policy.policy import Policy

# What is installed "globally" lands in the session's HOME.
_OWN_INSTALLS = {"npm_config_prefix": str(HOME / ".local"), "PIP_BREAK_SYSTEM_PACKAGES": "1"}
# The tools' own switches. A default, not a wall: anything inside can set them back.
_NO_INSTALL_SCRIPTS = {
    "npm_config_ignore_scripts": "true",
    "pnpm_config_ignore_scripts": "true",
    "YARN_ENABLE_SCRIPTS": "false",
    "PIP_ONLY_BINARY": ":all:",
    "UV_NO_BUILD": "1",
}


def _holds(folder: Path, path: Path) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def untangle(found: Provisions, checkout: Path) -> None:
    """Drop what another mount already shows, and whatever would lay the real checkout over the worktree."""
    mount_around_withheld(found)  # one tool may show the folder in which another's script lies
    mounts = [
        mount
        for mount in dict.fromkeys(found.mounts)
        if not _holds(mount.source, checkout)
        and (mount.access is Access.COPY_ON_WRITE or not _holds(checkout, mount.target))
    ]
    mounts.sort(key=lambda mount: (mount.target.parts, mount.access is Access.READ))
    found.mounts = []
    for mount in mounts:
        if not found.mounts or not _holds(found.mounts[-1].target, mount.target):
            found.mounts.append(mount)
    if found.links.pop(HOME.parent, None):  # as on Silverblue; inside, it has to hold the sandbox's HOME
        found.links[HOME.parent / Path.home().name] = str(Path.home().resolve())
    shown = (f"{checkout}/", *(f"{mount.target}/" for mount in found.mounts))
    found.links = {link: target for link, target in found.links.items() if not f"{link}/".startswith(shown)}


def _tools_on_path(policy: Policy, checkout: Path) -> Provisions:
    found = provide_path(checkout)
    if policy.level != "standard":  # pnpm unpacks its global tools there, and some projects' packages too
        stores = {
            it.source: "pnpm's global store" for it in found.mounts if it.source.match("store/v*/links")
        }
        found.mounts = [mount for mount in found.mounts if mount.source not in stores]
        found.left_out += shared_left_out(stores, policy)
    return found


def provide_toolchains(
    policy: Policy, checkout_root: Path, ignored: Callable[[], list[str]], remotes: list[str]
) -> Provisions:
    """`ignored` gives the checkout's ignored paths, from its root, a folder's with a slash at the end."""
    found = Provisions(path=[str(HOME / ".local/bin")], environment=dict(_OWN_INSTALLS))
    if not policy.install_scripts:
        found.environment |= _NO_INSTALL_SCRIPTS
    registries = Registries(policy, checkout_root)
    folders = [folder for folder in path_folders() if not registries.is_projects(Path(folder))]
    add_npm(registries, folders)
    add_python(registries, folders)
    add_java(registries, folders, ignored)
    if policy.downloads:
        found.add(provide_remotes(remotes, checkout_root))
    found.add(provide_saved_tools(checkout_root))
    if not policy.image:  # an image has its own tools, and may not run the host's
        found.add(_tools_on_path(policy, checkout_root))
        if MISE.variable in found.environment:  # its record of trusted projects stays on the host
            found.environment["MISE_TRUSTED_CONFIG_PATHS"] = str(checkout_root)
    if not (policy.image and policy.setup):
        found.add(provide_dependencies(checkout_root, ignored(), policy))
    found.add(Provisions(path=list(SYSTEM_PATH)))
    found.add(registries.provisions())  # last, since a registry that is new may still be answering
    untangle(found, checkout_root)
    return found
