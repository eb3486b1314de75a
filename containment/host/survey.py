"""Searches the host for everything that one command needs inside a sandbox. It only reads."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from containment.errors import NOT_FOUND, ContainmentError
from containment.host.agents.catalog import find_program, install_folder, is_installed_here, profile_for
from containment.host.agents.memory import provide_memory
from containment.host.agents.resume import resume_command
from containment.host.agents.setup import AgentSetup
from containment.host.agents.setup_reader import needs_mount
from containment.host.denied_paths import check_not_denied, check_project
from containment.host.provisions import Provisions
from containment.host.toolchains.programs import provide_program
from containment.host.toolchains.provide import provide_toolchains, prune_mounts
from containment.host.toolchains.saved_tools import is_saved_tool
from containment.host.toolchains.script_scanner import absent_scripts
from containment.host.within_ceiling import keep_within
from containment.policy.hatches import Kind, parse_grant
from containment.policy.plan import Mount
from containment.policy.policy import Policy
from containment.policy.profiles import Profile
from containment.policy.profiles.signs import Sign
from containment.text import plain


class Survey(NamedTuple):
    """The result: the agent's name, the full command to run, and what it needs from the host."""

    agent: str
    command: tuple[str, ...]
    provisions: Provisions
    signs: tuple[Sign, ...] = ()
    is_headless: bool = False


def survey(
    policy: Policy,
    command: Sequence[str],
    *,
    root: Path,
    directory: Path,
    remotes: list[str],
    ignored: Callable[[], list[str]],
    resuming: bool,
    own_command: Sequence[str] = (),
) -> Survey:
    """Find what `command` needs. If it visits a session, `own_command`'s agent keeps its files there."""
    check_project(policy.ceiling, root, ignored)
    for mount in policy.mounts:
        check_not_denied(policy.ceiling, mount.source)
    program, *arguments = command
    agent, profile = Path(program).name, profile_for(program)
    setup = AgentSetup(policy, agent, profile, root, arguments, directory, ignored)
    agents = setup.provide()
    programs = Provisions()
    if not policy.image:
        has_packages = any(parse_grant(grant).kind is Kind.PACKAGE for grant in policy.grants)
        try:
            programs.add(_provide_command(program, profile, root, directory))
        except ContainmentError as error:
            # A package may bring it, and a session that is visited may have installed it in its HOME.
            may_be_inside = has_packages or own_command or is_saved_tool(root, program)
            if not (may_be_inside and error.status == NOT_FOUND):
                raise
        _check_command(program, directory, absent_scripts(programs, policy.mounts, root))
        for name in setup.programs:  # a relative path is the project's own
            if (os.path.isabs(name) or "/" not in name) and (server := find_program(name)):
                needs = provide_program(server)
                # One that is named in full does not put its folder, with a `python` say, first on PATH.
                needs.path = [folder for folder in needs.path if folder != os.path.dirname(name)]
                programs.add(needs)
    provisions = provide_toolchains(policy, root, ignored, remotes, agents)
    provisions.path[:0] = [folder for folder in programs.path if folder not in provisions.path]
    provisions.add(programs)
    provisions.add(agents)
    if profile:
        provide_memory(provisions, profile, root, directory, setup.secrets, policy.ceiling)
    elif own_command and (theirs := profile_for(own_command[0])):
        name, arguments_then = Path(own_command[0]).name, own_command[1:]
        visited = AgentSetup(policy, name, theirs, root, arguments_then, directory, ignored)
        provisions.add(_files_of(visited.provide()))
    prune_mounts(provisions, root)
    for file, secret in sorted(absent_scripts(provisions, policy.mounts, root).items()):
        reason, advice = f"It holds what looks like {secret}.", "Better: move the secret out of the file."
        provisions.left_out.append(needs_mount(file, reason, advice))
    if policy.ceiling:
        keep_within(policy.ceiling, provisions, root)
    start = [program, *(profile.arguments if profile else ())]
    words = resume_command(profile.resume, start, arguments) if profile and resuming else start + arguments
    if not profile:
        return Survey(agent, tuple(words), provisions)
    is_headless = any(word.partition("=")[0] in profile.headless for word in words[1:])
    return Survey(agent, tuple(words), provisions, () if is_headless else profile.signs, is_headless)


def _files_of(setup: Provisions) -> Provisions:
    """Only the files of an agent's set-up: no keys, hosts or variables, nor the git settings for those."""
    return Provisions(
        mounts=setup.mounts,
        home_files=setup.home_files,
        first_home_files={name: it for name, it in setup.first_home_files.items() if name != ".gitconfig"},
        project_files=setup.project_files,
    )


def _check_command(program: str, directory: Path, absent: dict[Path, str]) -> None:
    """Refuse a program that was withheld, or one of the same name further along PATH would run instead."""
    found = find_program(str(directory / program) if "/" in program else program) if absent else None
    if found and (secret := absent.get(file := found.resolve())):
        raise ContainmentError(
            f"{plain(str(file))} is not run: it holds what looks like {secret}, which could be read inside.",
            "Have it take the secret from a variable. To hand it in as it is, add "
            f"--mount {shlex.quote(plain(str(file)))}",
        )


def _provide_command(program: str, profile: Profile | None, root: Path, directory: Path) -> Provisions:
    if "/" in program:
        path = Path(os.path.normpath(directory / program))
        if path.is_relative_to(root):
            return Provisions()
        program = str(path)
    if found := find_program(program):
        return provide_program(found)
    if profile and profile.install and is_installed_here(program):
        folder = install_folder(program)
        provisions = Provisions(mounts=[Mount(folder, folder, origin=program)], path=[str(folder / "bin")])
        if interpreter := Path(sys.executable).resolve() if profile.install.pip else find_program("node"):
            provisions.add(provide_program(interpreter))
        return provisions
    raise ContainmentError(
        f"There is no program named {program!r}.",
        "Check the spelling, and that it is on your PATH.",
        NOT_FOUND,
    )
