"""All that the person's toolchains bring to a session."""

from collections.abc import Callable
from pathlib import Path

from containment.host.provisions import Provisions
from containment.host.system import SYSTEM_PATH
from containment.host.toolchains.dependencies import provide_dependencies
from containment.host.toolchains.search_path import provide_path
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
}


def _untangle(found: Provisions, checkout: Path) -> None:
    """Drop what another mount already shows, and whatever would lay the real checkout over the worktree."""
    mounts = [
        mount
        for mount in dict.fromkeys(found.mounts)
        if not f"{checkout}/".startswith(f"{mount.source}/")
        and (mount.access is Access.COPY_ON_WRITE or not f"{mount.target}/".startswith(f"{checkout}/"))
    ]
    mounts.sort(key=lambda mount: (mount.target.parts, mount.access is Access.READ))
    found.mounts = []
    for mount in mounts:
        if not found.mounts or not f"{mount.target}/".startswith(f"{found.mounts[-1].target}/"):
            found.mounts.append(mount)
    shown = (f"{checkout}/", *(f"{mount.target}/" for mount in found.mounts))
    found.links = {link: target for link, target in found.links.items() if not f"{link}/".startswith(shown)}


def provide_toolchains(
    policy: Policy, checkout_root: Path, ignored: Callable[[], list[str]], remotes: list[str]
) -> Provisions:
    """`ignored` gives the checkout's ignored paths, from its root, a folder's with a slash at the end."""
    found = Provisions(path=[str(HOME / ".local/bin")], environment=dict(_OWN_INSTALLS))
    if not policy.install_scripts:
        found.environment |= _NO_INSTALL_SCRIPTS
    if not policy.image:  # an image has its own tools, and may not run the host's
        found.add(provide_path(checkout_root))
    if not (policy.image and policy.setup):
        found.add(provide_dependencies(checkout_root, ignored()))
    found.add(Provisions(path=list(SYSTEM_PATH)))
    _untangle(found, checkout_root)
    return found
