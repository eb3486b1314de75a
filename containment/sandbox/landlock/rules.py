"""Turns a plan into Landlock rules and the syscall proxy's settings, using the host's own paths."""

import dataclasses
import errno
import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from containment import code_snapshot, directories
from containment.errors import ContainmentError
from containment.host import system
from containment.inside import landlock
from containment.inside.syscall_proxy.protocol import ProxySettings
from containment.policy.plan import GRANTED_SOCKETS, GRANTS, HOME, OUTPUT, RUNTIME, Access, Mount, Plan
from containment.sandbox import seccomp
from containment.sandbox.filesystem import HOST_DEVICES, READABLE_WITHOUT_MOUNTS, file_mode
from containment.sandbox.relocation import Relocation
from containment.sandbox.seccomp import DenyRule

_DEVICES = (*HOST_DEVICES, "/dev/ptmx")
_ONLY_FOR_IOCTL = os.O_WRONLY | os.O_RDWR
_DENY_RULES = (
    # They are found by number, and the host's have numbers too.
    DenyRule("shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl", errno.ENOSYS),
    DenyRule("mq_open mq_unlink", errno.ENOSYS),
    # Landlock does not guard them, and they hold access lists. Programs know file systems that have none.
    DenyRule("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", errno.EOPNOTSUPP),
    DenyRule("getxattr lgetxattr listxattr llistxattr", errno.EOPNOTSUPP),
    # Landlock lets any file be opened neither to read nor to write. A filter cannot see openat2's flags.
    DenyRule("open", errno.EACCES, 1, _ONLY_FOR_IOCTL, _ONLY_FOR_IOCTL),
    DenyRule("openat", errno.EACCES, 2, _ONLY_FOR_IOCTL, _ONLY_FOR_IOCTL),
    DenyRule("openat2", errno.ENOSYS),
)
_TEMPORARY_VARIABLES = ("TMPDIR", "TMP", "TEMP", "TMUX_TMPDIR", "CLAUDE_CODE_TMPDIR")
# Git stops at settings that it can see and not read, and a first-level bash complains of them.
# Node ignores the proxy unless it is told.
_VARIABLES = dict.fromkeys(("GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM", "SHLVL", "NODE_USE_ENV_PROXY"), "1")
_VARIABLES["RES_OPTIONS"] = "use-vc"  # with no UDP, glibc has to ask for a service's name over TCP
# These tools fail on a cache that they cannot write. Without the variable they make one in HOME.
_CACHE_VARIABLES = ("UV_CACHE_DIR", "GOMODCACHE", "npm_config_store_dir", "pnpm_config_store_dir")
_BUILD_FOLDERS = ("target", "_build")


def proxy_settings(plan: Plan, version: int, addresses: Sequence[str], program: str = "") -> ProxySettings:
    """The first message to `inside.syscall_proxy`: all that it is to enforce."""
    mounts = [mount for mount in plan.system + plan.mounts if not _is_home_cache(mount)]
    writable = [mount.source.resolve() for mount in mounts if mount.access is Access.WRITE]
    # What a mount would cover, such as a checkout in /usr/src, has to be left out of the rule around it.
    covered = [mount.target for mount in mounts if mount.source != mount.target and mount.source.is_dir()]
    holes = {path.resolve() for path in covered if path.resolve() != _source_of(path, mounts)}
    holes |= {folder.resolve() for folder in directories.own_directories()}
    rights = dict.fromkeys(READABLE_WITHOUT_MOUNTS, landlock.READ)
    rights |= dict.fromkeys(_DEVICES, landlock.EVERYTHING)
    rights[str(code_snapshot.package())] = landlock.READ_DIRECTORY  # Python lists it to find `inside`
    for mount in mounts:
        allowed = landlock.EVERYTHING if mount.access is Access.WRITE else landlock.READ
        for path in map(str, _paths_around(mount.source.resolve(), holes)):
            rights[path] = rights.get(path, 0) | allowed
    granted = [
        str(mount.source.resolve() / GRANTED_SOCKETS.name) for mount in mounts if mount.target == GRANTS
    ]
    refused = seccomp.deny_rules(allow_ptrace=plan.allow_ptrace, keep_cores=bool(plan.limits.cpus))
    return ProxySettings(
        version=version,
        rights=rights,
        writable=list(map(str, writable)),
        granted={str(GRANTED_SOCKETS): folder for folder in granted},
        links=dict(_dependency_folders(mounts)),
        filter=seccomp.compiled(refused + _DENY_RULES),
        addresses=list(addresses),
        program=program,
    )


def _source_of(target: Path, mounts: Sequence[Mount]) -> Path:
    return next(mount.source.resolve() for mount in mounts if mount.target == target)


def _is_home_cache(mount: Mount) -> bool:
    """Whether it is a cache that would be mounted in HOME. It is left out, and the tool fills a new one."""
    return mount.access is Access.COPY_ON_WRITE and mount.target.is_relative_to(HOME)


def _paths_around(path: Path, holes: Collection[Path]) -> Iterator[Path]:
    """The fewest paths that hold all of `path` but the holes beneath it."""
    if not any(path in hole.parents for hole in holes):
        yield path
    elif os.access(path, os.R_OK):
        for child in path.iterdir():
            if child not in holes and not child.is_symlink():
                yield from _paths_around(child, holes)


def _dependency_folders(mounts: Sequence[Mount]) -> Iterator[tuple[str, str]]:
    """The empty folders of the worktree that would have had a mount on them, and what it would show."""
    trees = [mount for mount in mounts if mount.source != mount.target]
    for mount in mounts:
        if mount.source == mount.target and mount.target.name not in _BUILD_FOLDERS:
            for tree in trees:
                if tree.target in mount.target.parents and tree.source.resolve() != tree.target.resolve():
                    yield str(tree.source / mount.target.relative_to(tree.target)), str(mount.source)


def check_mounts(mounts: Sequence[Mount]) -> None:
    """Refuse a read-only mount within a writable one: a Landlock rule can only add rights."""
    for outer in (mount.source.resolve() for mount in mounts if mount.access is Access.WRITE):
        for inner in mounts:
            if inner.access is not Access.WRITE and inner.source.resolve().is_relative_to(outer):
                raise ContainmentError(
                    f"The landlock backend cannot keep {inner.source} read-only, since {outer} is writable.",
                    "Make the writable mount smaller, or use another backend.",
                )


def in_place(plan: Plan, scratch: Path, addresses: Sequence[str]) -> Plan:
    """Rewrite the plan's command, directory and environment to host paths, and write its files."""
    own, temporary = scratch / "run", scratch / "tmp"
    for folder in (own, temporary):
        folder.mkdir(parents=True)
    moves = {RUNTIME: own} | {
        mount.target: mount.source for mount in plan.mounts if not _is_home_cache(mount)
    }
    everywhere = Relocation(moves)
    fixed = Relocation({path: moves[path] for path in moves if path == HOME or path.is_relative_to(RUNTIME)})
    for path, content in plan.files.items():
        if path.is_relative_to(RUNTIME):
            file = own / path.relative_to(RUNTIME)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(fixed.content(content, shlex.quote) if content.startswith(b"#!") else content)
            file.chmod(file_mode(content))
    shared = {str(mount.source) for mount in plan.mounts if mount.access is Access.COPY_ON_WRITE}
    environment = dict.fromkeys(_TEMPORARY_VARIABLES, str(temporary)) | _VARIABLES
    if OUTPUT in moves:
        environment["CONTAINMENT_OUTPUT"] = str(moves[OUTPUT])
    for name, value in plan.environment.items():
        if name.lower() == "no_proxy":
            value = ",".join([value, *addresses])
        if name not in _CACHE_VARIABLES or not any(folder.startswith(value) for folder in shared):
            environment[name] = everywhere.text(value)
    return dataclasses.replace(
        plan,
        command=(everywhere.text(plan.command[0]), *map(fixed.text, plan.command[1:])),
        directory=Path(everywhere.text(str(plan.directory))),
        environment=environment,
        mounts=(*plan.mounts, Mount(own, own), Mount(temporary, temporary, Access.WRITE)),
    )


def syscall_proxy_command(*descriptors: int) -> list[str]:
    inside = code_snapshot.package() / "inside"
    return [str(system.python()), "-I", "-S", str(inside), "syscall_proxy", *map(str, descriptors)]
