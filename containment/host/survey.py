"""Looks over the host for all that one command needs inside a sandbox. It only reads."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from containment.errors import NOT_FOUND, ContainmentError
from containment.host.agents.catalog import find_program, install_folder, is_installed_here, profile_for
from containment.host.agents.resume import resumed_arguments
from containment.host.agents.setup import Setup
from containment.host.provisions import Provisions
from containment.policy.plan import Mount
from containment.policy.policy import Policy


@dataclass(frozen=True)
class Survey:
    agent: str
    command: tuple[str, ...]
    provisions: Provisions


def survey(
    policy: Policy,
    command: Sequence[str],
    *,
    root: Path,
    directory: Path,
    remotes: list[str],
    ignored: Callable[[], list[str]],
    resuming: bool,
) -> Survey:
    program, *arguments = command
    agent, profile = Path(program).name, profile_for(program)
    provisions = Provisions() if policy.image else _provide_command(program, root, directory)
    setup = Setup(policy, agent, profile, root)
    provisions.add(setup.provide())
    for name in [] if policy.image else setup.programs:
        # Relative names are the project's own.
        if (os.path.isabs(name) or "/" not in name) and (server := find_program(name)):
            provisions.add(_provide_outside(server, root))
    if profile:
        arguments = [
            *profile.arguments,
            *(resumed_arguments(profile.resume, arguments) if resuming else arguments),
        ]
    return Survey(agent, (program, *arguments), provisions)


def _provide_command(program: str, root: Path, directory: Path) -> Provisions:
    if "/" in program:
        path = Path(os.path.normpath(directory / program))
        if path.is_relative_to(root):
            return Provisions()
        program = str(path)
    if found := find_program(program):
        return _provide_outside(found, root)
    if is_installed_here(program):
        folder = install_folder(program)
        provisions = Provisions(mounts=[Mount(folder, folder, origin=program)], path=[str(folder / "bin")])
        if node := find_program("node"):
            provisions.add(_provide_outside(node, root))
        return provisions
    raise ContainmentError(
        f"There is no program named {program!r}.",
        "Check the spelling, and that it is on your PATH.",
        NOT_FOUND,
    )


def _provide_outside(program: Path, root: Path) -> Provisions:
    """A program within the checkout comes with the worktree or its dependency folders."""
    provisions = Provisions(path=[str(program.parent)])
    if not program.is_relative_to(root) and program.parts[1] not in ("usr", "bin", "sbin"):
        provisions.mounts.append(Mount(program.resolve(), program, origin=program.name))
    return provisions
