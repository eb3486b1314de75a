"""Loads the team's policy file, if there is one and only root can change it."""

import contextlib
import os
import pwd
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from containment.errors import ContainmentError
from containment.host.config_files import parse_settings, read_content
from containment.policy.ceiling import NO_CEILING, Ceiling
from containment.policy.ceiling_values import read_ceiling

POLICY_FILE = Path("/etc/containment/policy.toml")
_UNMAPPED = 65534  # the owner that root's files have within a user namespace
_MAX_LINKS = 40


def load_ceiling(file: Path = POLICY_FILE) -> Ceiling:
    """Read the team's ceiling. Anything at its place that is not a sound policy is an error."""
    try:
        if _is_absent(file):
            return NO_CEILING
        _check_only_root_writes(file)
        return read_ceiling(parse_settings(read_content(file), str(file)), str(file), _homes())
    except OSError as error:
        cause, fix = f"{file} cannot be read: {error.strerror}.", "Every user must be able to read it."
    except ContainmentError as error:
        cause, fix = error.cause, error.fix
    raise ContainmentError(
        f"No session can start, since the team's policy is unusable. {cause}", f"{fix}\n{_whom_to_ask(file)}"
    )


def _whom_to_ask(file: Path) -> str:
    """The contact of an unusable policy, if that one line is sound."""
    with contextlib.suppress(OSError, ContainmentError):
        if line := re.search(rb"(?im)^(\xef\xbb\xbf)?[ \t]*contact[ \t]*=[^\r\n]*", read_content(file)):
            return read_ceiling(parse_settings(line[0], str(file)), str(file)).whom_to_ask
    return NO_CEILING.whom_to_ask


def _is_absent(file: Path) -> bool:
    """Whether nothing is there. A link that leads nowhere, such as to an unmounted share, is something."""
    try:
        file.lstat()
    except FileNotFoundError:
        return file.parent.is_dir() or not os.path.lexists(file.parent)
    return False


def _homes() -> list[Path]:
    """What `~` stands for. The account's own home is among them, so that setting HOME lifts nothing."""
    homes = [os.environ.get("HOME", "")]
    with contextlib.suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return [Path(os.path.normpath(home)) for home in homes if os.path.isabs(home)]


def _check_only_root_writes(file: Path) -> None:
    for place, found in _steps_to(file):
        if found.st_uid != 0 and (found.st_uid != _UNMAPPED or os.getuid() == _UNMAPPED):
            raise ContainmentError(
                f"{place} does not belong to root, so {file} could be changed without being root.",
                f"As root: chown --no-dereference root {place}",
            )
        if _is_writable(place, found):
            raise ContainmentError(
                f"{place} is writable, so {file} could be changed without being root.",
                f"As root: chmod go-w {place}",
            )


def _is_writable(place: Path, found: os.stat_result) -> bool:
    mode = found.st_mode
    if stat.S_ISLNK(mode) or (stat.S_ISDIR(mode) and mode & stat.S_ISVTX):
        return False  # only its owner can replace a link, or an entry of a sticky folder
    if os.getuid() == 0:  # the question is then whether anybody else could
        return bool(mode & stat.S_IWOTH or (mode & stat.S_IWGRP and found.st_gid != 0))
    is_member = found.st_gid in (os.getgid(), *os.getgroups())
    # `access` sees ACLs, and the mode still counts where the mount happens to be read-only.
    return bool(mode & stat.S_IWOTH or (mode & stat.S_IWGRP and is_member)) or os.access(place, os.W_OK)


def _steps_to(file: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Each folder, link and file that the kernel passes on its way to `file`."""
    here, pending, links = Path("/"), list(reversed(file.parts)), 0
    while pending:
        step = Path(os.path.normpath(here / pending.pop()))
        yield step, (found := step.lstat())
        if not stat.S_ISLNK(found.st_mode):
            here = step
        elif (links := links + 1) > _MAX_LINKS:
            raise ContainmentError(f"{file} lies behind a loop of links.", "Make it a file.")
        else:
            pending += reversed(step.readlink().parts)
