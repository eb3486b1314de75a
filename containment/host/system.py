"""The parts of the operating system that are mounted inside, and the files that stand in for /etc's own."""

import contextlib
import glob
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from containment import code_snapshot
from containment.host.etc import etc_settings
from containment.host.provisions import Provisions
from containment.host.system_folders import SYSTEM_FOLDERS, private_places
from containment.host.system_folders import is_system as is_system
from containment.policy.left_out import LeftOut
from containment.policy.plan import HOME, RUNTIME, Mount

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
INSIDE_PROGRAMS = RUNTIME / "inside"
HOSTNAME = "sandbox"

_TO_START_PROGRAMS = ("/etc/alternatives", "/etc/ld.so.cache", "/etc/ld-musl-*.path")


def system(without: Iterable[Path | None] = (), *, bare: bool = False) -> Provisions:
    """The system's mounts. A folder with a private path, or one of `without`, is mounted entry by entry.

    `bare` leaves out /etc's settings. That is enough for containment's own programs, and quicker to mount.
    """
    private = [*private_places(os.path.expanduser("~")), *filter(None, without)]
    holders = {folder for place in private for folder in place.parents}
    found, pending = Provisions(), list(map(Path, SYSTEM_FOLDERS))
    for path in pending:
        if path in private:
            continue
        if path.is_symlink():
            found.links[path] = os.readlink(path)
        elif path in holders:
            with contextlib.suppress(OSError):
                pending += sorted(path.iterdir())
        elif path.exists():
            found.mounts.append(Mount(path, path, origin="system"))
    for path in (Path(name) for pattern in _TO_START_PROGRAMS for name in sorted(glob.glob(pattern))):
        if path.is_symlink() and is_system(path.resolve()):
            found.links[path] = str(path.resolve())
        elif path.exists():
            found.mounts.append(Mount(path.resolve(), path, origin="system"))
    if not bare:
        shown = etc_settings(identity_files())
        found.mounts += shown.mounts
        found.links |= shown.links
    return found


def settings_left_out() -> list[LeftOut]:
    """The files of the system's settings that stay outside."""
    return etc_settings(identity_files()).left_out


def python() -> Path:
    """The interpreter behind this one's virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def inside_command(program: str) -> list[str]:
    return [str(python()), "-I", "-S", str(INSIDE_PROGRAMS), program]


def runtime() -> Provisions:
    """What the programs of `containment.inside` need."""
    mounts = [Mount(code_snapshot.package() / "inside", INSIDE_PROGRAMS, origin="containment")]
    if not is_system(python()):
        prefix = python().parent.parent
        parts = [python(), *(prefix / name for name in sorted({"lib", sys.platlibdir}))]
        mounts += [Mount(part, part, origin="containment's Python") for part in parts if part.exists()]
    return Provisions(mounts=mounts)


def identity_files(ids: tuple[int, int] | None = None) -> dict[Path, bytes]:
    """Stand-ins for /etc/passwd, hosts and the like: one user, one host, and the gateway as resolver."""
    uid, gid = ids or (os.getuid(), os.getgid())
    user = user_name(uid)
    files = {
        "passwd": f"{user}:x:{uid}:{gid}::{HOME}:{shell()}\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"{user}:x:{gid}:\nnogroup:x:65534:\n",
        "hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n",
        "hostname": f"{HOSTNAME}\n",
        "resolv.conf": "nameserver 127.0.0.1\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    }
    return {Path("/etc", name): content.encode() for name, content in files.items()}


def user_name(uid: int | None = None) -> str:
    return "sandbox" if uid or os.getuid() else "root"


def shell() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
