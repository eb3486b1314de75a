"""Assembles all that the person's tools take into a sandbox: programs, settings, caches and registries.

A tool's module is imported only if the tool is in use. With Java's, that saves 35 ms of a 320 ms start.
"""

import os
from collections.abc import Callable
from pathlib import Path

from containment.host.provisions import Provisions
from containment.host.system import SYSTEM_PATH
from containment.host.toolchains.caches import shared_left_out
from containment.host.toolchains.context import ToolContext
from containment.host.toolchains.dependencies import ORIGIN, dependency_folders, provide_dependencies
from containment.host.toolchains.detection import tools_in_use
from containment.host.toolchains.editor import add_editor
from containment.host.toolchains.layouts import MISE
from containment.host.toolchains.npm import add_npm
from containment.host.toolchains.path_dependencies import report_path_dependencies
from containment.host.toolchains.python import add_python, uv_caches
from containment.host.toolchains.remotes import provide_remotes
from containment.host.toolchains.saved_tools import provide_saved_tools
from containment.host.toolchains.script_scanner import mount_around_withheld
from containment.host.toolchains.search_path import path_folders, provide_path
from containment.policy.left_out import LeftOut
from containment.policy.plan import HOME, Access
from containment.policy.policy import Policy

# In HOME: lists the files that carry `install_scripts` and `min_package_age`, for the next start to remove.
RESTRICTING_FILES = ".local/state/install-scripts/settings-files.md"  # the helper reads only such files
# What is installed "globally" lands in the session's HOME.
_OWN_INSTALLS = {"npm_config_prefix": str(HOME / ".local"), "PIP_BREAK_SYSTEM_PACKAGES": "1"}


def prune_mounts(found: Provisions, checkout: Path) -> None:
    """Drop what another mount already shows, and whatever would lay the real checkout over the worktree."""
    mount_around_withheld(found)  # one tool may show the folder in which another's script lies
    mounts = [
        mount
        for mount in dict.fromkeys(found.mounts)
        if not checkout.is_relative_to(mount.source)
        and (mount.access is Access.COPY_ON_WRITE or not mount.target.is_relative_to(checkout))
    ]
    mounts.sort(key=lambda mount: (mount.target.parts, mount.access is Access.READ))
    found.mounts = []
    for mount in mounts:
        if not found.mounts or not mount.target.is_relative_to(found.mounts[-1].target):
            found.mounts.append(mount)
    if found.links.pop(HOME.parent, None):  # as on Silverblue; inside, it has to hold the sandbox's HOME
        found.links[HOME.parent / Path.home().name] = str(Path.home().resolve())
    shown = (f"{checkout}/", *(f"{mount.target}/" for mount in found.mounts))
    found.links = {link: target for link, target in found.links.items() if not f"{link}/".startswith(shown)}


def _tools_on_path(policy: Policy, checkout: Path) -> Provisions:
    found = provide_path(checkout)
    if policy.level != "standard":  # pnpm unpacks its global tools there, and some projects' packages too
        origin = "pnpm's global store"
        stores = {it.source: origin for it in found.mounts if it.source.match("store/v*/links")}
        found.mounts = [mount for mount in found.mounts if mount.source not in stores]
        found.left_out += shared_left_out(stores, policy)
    return found


def _dependencies(context: ToolContext, ignored: list[str]) -> Provisions:
    checkout, policy = context.checkout, context.policy
    if policy.capabilities.remote:
        reason = "The sandbox is on another machine, and this was installed for yours."
        advice = "The agent can install it there, or the `setup` setting can at each start."
        folders = (os.path.relpath(it, checkout) for it in dependency_folders(checkout, ignored))
        return Provisions(left_out=[LeftOut(folder, reason, advice=advice) for folder in folders])
    caches = [*context.caches, *uv_caches(context, dependency_folders(checkout, ignored))]
    found = provide_dependencies(checkout, ignored, policy, caches, context.environments)
    if not policy.image and context.projects.uses("Cargo.toml"):
        from containment.host.toolchains.cargo import keep_builds_fresh

        keep_builds_fresh(found, checkout)
    return found


def _add_tools(context: ToolContext, folders: list[str], ignored: Callable[[], list[str]]) -> None:
    used = tools_in_use(context, folders)
    add_npm(context, folders)
    if "yarn" in used:
        from containment.host.toolchains.yarn import add_yarn

        add_yarn(context, folders)
    add_python(context, folders)
    if "go" in used:
        from containment.host.toolchains.go import add_go

        add_go(context, folders)
    if "cargo" in used:
        from containment.host.toolchains.cargo import add_cargo

        add_cargo(context, folders)
    if "bun" in used:
        from containment.host.toolchains.bun import add_bun

        add_bun(context)
    if "poetry" in used:
        from containment.host.toolchains.poetry import add_poetry

        add_poetry(context)
    if "java" in used:
        from containment.host.toolchains.java import add_java

        add_java(context, folders, ignored)


def provide_toolchains(
    policy: Policy,
    checkout_root: Path,
    ignored: Callable[[], list[str]],
    remotes: list[str],
    agents: Provisions | None = None,
) -> Provisions:
    """Gather what the tools need. `ignored` gives the checkout's ignored paths, a folder's with a slash.

    `agents` is what the agent's set-up provides. Its variables are not reported as left out.
    """
    found = Provisions(path=[str(HOME / ".local/bin")], environment=dict(_OWN_INSTALLS))
    context = ToolContext(policy, checkout_root)
    folders = [folder for folder in path_folders() if not context.is_in_project(Path(folder))]
    _add_tools(context, folders, ignored)
    found.add(Provisions(path=context.provisions.path))  # what is installed inside comes before the host's
    if policy.downloads:
        found.add(provide_remotes(remotes, checkout_root, context.git_remotes))
    found.add(provide_saved_tools(checkout_root))
    if not policy.image:  # an image has its own tools, and may not run the host's
        found.add(_tools_on_path(policy, checkout_root))
        if MISE.variable in found.environment:  # its record of trusted projects stays on the host
            found.environment["MISE_TRUSTED_CONFIG_PATHS"] = str(checkout_root)
    if not (policy.image and policy.setup):
        found.add(_dependencies(context, ignored()))
    found.add(Provisions(path=list(SYSTEM_PATH)))
    add_editor(found, policy, checkout_root)
    installed = [mount.source for mount in found.mounts if mount.origin == ORIGIN]
    found.left_out += report_path_dependencies(context.projects, installed, [*policy.mounts, *found.mounts])
    found.add(context.finish())  # last, since a registry that is new may still be answering
    persons = dict(found.home_files)
    if not policy.install_scripts:
        from containment.host.toolchains.scripts_off import turn_scripts_off

        turn_scripts_off(found, context, folders)
    if policy.min_package_age:
        from containment.host.toolchains.package_age import set_min_age

        set_min_age(found, context, folders)
    if changed := [name for name, content in found.home_files.items() if content != persons.get(name)]:
        found.home_files[RESTRICTING_FILES] = "\n".join(changed).encode()
    if "DIRENV_DIFF" in os.environ:
        from containment.host.toolchains.direnv import report_direnv_variables

        found.left_out += report_direnv_variables([found, agents or Provisions()], policy, context.variables)
    prune_mounts(found, checkout_root)
    return found
