"""Builds a session's plan (mounts, environment, command) from its policy and a survey of the host."""

import dataclasses
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from containment import directories
from containment.errors import ContainmentError
from containment.host import system
from containment.host.certificates import CA_VARIABLES, provide_certificates
from containment.host.exposure import check_exposure
from containment.host.packages.stand_ins import stand_in, stand_in_names
from containment.host.provisions import Provisions
from containment.host.survey import Survey, survey
from containment.policy.credentials import Credential
from containment.policy.hatches import Kind
from containment.policy.left_out import LeftOut
from containment.policy.plan import (
    CA_BUNDLE,
    GRANTS,
    HOME,
    OUTPUT,
    PROXY_PORT,
    REQUEST_PORT,
    RUNTIME,
    Access,
    Mount,
    Plan,
)
from containment.policy.policy import Policy
from containment.policy.rules import Rule
from containment.sandbox.base import Backend
from containment.session.record import Folder
from containment.text import plain
from containment.workspace.checkout import Checkout
from containment.workspace.layout import HISTORY, PRIVATE_GIT, WorkspaceLayout
from containment.workspace.omissions import of_new_session

_BIN = RUNTIME / "bin"
# Locale and colour settings. No other variable of the person's is passed in by default.
_INHERITED_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "COLORTERM", "NO_COLOR")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_COPIES = (
    "The sandbox runs on another machine. That gets a copy of each mount, and of the project "
    "less every version of a hidden file."
)


class DryRun(NamedTuple):
    """What a session would be given, for `explain`."""

    plan: Plan
    rules: list[Rule]
    credentials: list[Credential]
    home_files: dict[str, bytes]
    folder: Path  # where the session's own files would lie
    left_out: list[LeftOut]
    notices: list[str]


def survey_host(
    policy: Policy,
    command: Sequence[str],
    checkout: Checkout,
    *,
    resuming: bool,
    starting: bool = True,
    own_command: Sequence[str] = (),
) -> Survey:
    """Check the policy's mounts, and find out what the host provides for this command. It makes nothing."""
    private = directories.own_directories()
    project = (checkout.root, checkout.common_directory)
    for mount in policy.mounts:
        if not mount.source.exists():
            raise ContainmentError(f"{mount.source} cannot be mounted: it does not exist.", "Check the path.")
        _check_links(mount.source, policy.mounts)
        check_exposure(
            mount.source.resolve(), mount.access is Access.WRITE, checkout=project, private=private
        )
        if mount.target.is_relative_to(checkout.root):
            raise ContainmentError(
                f"{mount.target} lies in the project, where the worktree is.",
                "To bring an ignored file along, use the `carry` setting; for a hidden one, `reveal`.",
            )
    if not policy.capabilities.path_grants:  # so that the agent is not told to ask for one
        policy = dataclasses.replace(policy, hatches=policy.hatches - {Kind.PATH})
    if not policy.capabilities.packages:
        policy = dataclasses.replace(policy, hatches=policy.hatches - {Kind.PACKAGE})
    found = survey(
        policy,
        command,
        root=checkout.root,
        directory=checkout.directory,
        remotes=checkout.remotes(),
        ignored=checkout.ignored,
        resuming=resuming,
        own_command=own_command,
    )
    for stop in found.provisions.stops if starting else ():
        raise ContainmentError(plain(f"{found.agent} is not started. {stop.reason}"), plain(stop.advice))
    found.provisions.add(provide_certificates(policy))
    found.provisions.left_out += () if policy.image else system.settings_left_out()
    found.provisions.warnings += filter(None, (_mount_notice(mount, project) for mount in policy.mounts))
    return found


def _mount_notice(mount: Mount, project: Sequence[Path | None]) -> str:
    """The warnings that a grant of this path would get, except the one about its size, which would recur."""
    from containment.session.hatches.path_warnings import TOO_LARGE, path_warnings  # late: see preload.py

    warnings = path_warnings(mount.source.resolve(), mount.access is Access.WRITE, checkout=project)
    said = " ".join(warning for warning in warnings if warning != TOO_LARGE)
    return said and plain(f"Mounted {mount.target}: {said}")


def _check_links(path: Path, mounts: Sequence[Mount]) -> None:
    """Refuse a path through a link in a writable mount: an agent could point it anywhere."""
    writable = [mount.source.resolve() for mount in mounts if mount.access is Access.WRITE]
    for link in filter(Path.is_symlink, (path, *path.parents)):
        if any(map((parent := link.parent.resolve()).is_relative_to, writable)):
            raise ContainmentError(
                f"{link} is a link in a :rw mount, so an agent may have made it.",
                "Mount the place that you mean by its own path.",
            )
        _check_links(parent / link.readlink(), mounts)


def mount_points(provisions: Provisions, root: Path, *, files: bool = False) -> list[Path]:
    """The paths below `root` at which folders are mounted; with `files`, at which files are."""
    within = (mount for mount in provisions.mounts if mount.target.is_relative_to(root))
    return [mount.target.relative_to(root) for mount in within if mount.source.is_file() == files]


def home_files(
    folder: Folder, provisions: Provisions, root: Path, backend: Backend
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """The files to write to HOME at every start, and those to write only if absent."""
    moves = {HOME: folder.home, OUTPUT: folder.output, root: WorkspaceLayout(folder.workspace).tree}
    always, if_absent = provisions.home_files, provisions.first_home_files
    return backend.relocate(always, moves), backend.relocate(if_absent, moves)


def make_plan(
    folder: Folder, policy: Policy, found: Survey, checkout: Checkout, project: Sequence[Mount]
) -> Plan:
    denied = [Path(os.path.realpath(path)) for path in policy.ceiling.denied_paths]
    base = system.system(without=(checkout.root, checkout.common_directory, *denied))
    runtime = system.runtime()
    own = [
        Mount(folder.home, HOME, Access.WRITE, "the session's own HOME", area="home"),
        Mount(folder.grants, GRANTS, Access.READ, "where path grants appear", area="grants"),
        Mount(folder.trust, CA_BUNDLE.parent, Access.READ, "the certificates to trust", area="trust"),
        *([Mount(folder.output, OUTPUT, Access.WRITE, "results", area="output")] if policy.read_only else []),
    ]
    provided = [_with_overlay(mount, folder, policy, checkout.root) for mount in found.provisions.mounts]
    provided += found.provisions.overrides
    by_target = {
        mount.target: mount for mount in (*runtime.mounts, *provided, *policy.mounts, *project, *own)
    }
    covered = {mount.target for mount in found.provisions.overrides}
    client = shlex.join([*system.inside_command("request"), str(REQUEST_PORT)])
    programs = dict.fromkeys((_BIN / name for name in stand_in_names(policy)), stand_in(policy))
    programs[_BIN / "containment"] = f'#!/bin/sh\nexec {client} "$@"\n'.encode()
    return Plan(
        name=folder.name,
        command=tuple(found.command),
        directory=checkout.directory,
        environment=_environment(folder.name, policy, found.provisions, checkout.directory),
        system=tuple(mount for mount in base.mounts if mount.target not in covered),
        mounts=tuple(sorted(by_target.values(), key=lambda mount: len(mount.target.parts))),
        links=base.links | found.provisions.links,
        files=system.identity_files() | programs | found.provisions.files,
        limits=policy.limits,
        allow_ptrace=policy.allow_ptrace,
        image=policy.image,
    )


def dry_run(policy: Policy, command: Sequence[str]) -> DryRun:
    """Work out what a session started here would get, without making anything."""
    checkout = Checkout.find(Path.cwd(), allow_plain=True)
    found, folder = survey_host(policy, command, checkout, resuming=False, starting=False), Folder("NAME")
    layout, access = WorkspaceLayout(folder.workspace), Access.READ if policy.read_only else Access.WRITE
    project = [
        Mount(layout.tree, checkout.root, access, "the session's worktree", area="tree"),
        Mount(layout.private, PRIVATE_GIT, access, "the session's private git directory", area="git"),
        Mount(layout.history, HISTORY, Access.READ, "the lent history", area="history"),
    ]
    plan = make_plan(folder, policy, found, checkout, project)
    given = found.provisions
    given.left_out += of_new_session(checkout, policy, given.mounts)
    home = given.first_home_files | given.home_files
    rules, notices = [*policy.rules, *given.rules], [*given.warnings, *given.notices]
    notices += [_COPIES] if policy.capabilities.remote else []
    notices += (plain(f"{found.agent} would not start. {stop.reason} {stop.advice}") for stop in given.stops)
    return DryRun(plan, rules, given.credentials, home, folder.root, given.left_out, notices)


def _with_overlay(mount: Mount, folder: Folder, policy: Policy, root: Path) -> Mount:
    if mount.access is not Access.COPY_ON_WRITE:
        return mount
    if policy.read_only and mount.target.is_relative_to(root):
        return dataclasses.replace(mount, access=Access.READ)
    return dataclasses.replace(mount, scratch=folder.overlay_of(mount.target))


def _environment(name: str, policy: Policy, provisions: Provisions, directory: Path) -> dict[str, str]:
    path = dict.fromkeys([str(_BIN), *provisions.path, *system.SYSTEM_PATH])
    return {
        "LANG": "C.UTF-8",
        **{variable: os.environ[variable] for variable in _INHERITED_VARIABLES if variable in os.environ},
        "TERM": "xterm-256color",
        "HOME": str(HOME),
        "USER": system.user_name(),
        "LOGNAME": system.user_name(),
        "SHELL": system.shell(),
        "PWD": str(directory),
        "PATH": os.pathsep.join(path),
        "CONTAINMENT_SESSION": name,
        **dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{PROXY_PORT}"),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1"),
        **dict.fromkeys(CA_VARIABLES, str(CA_BUNDLE)),
        **provisions.environment,
        **policy.environment,
    }
