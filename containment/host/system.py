"""The parts of the operating system that are mounted inside, and the files that stand in for /etc's own."""

import contextlib
import functools
import glob
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from containment import code_snapshot
from containment.directories import own_directories
from containment.host.provisions import Provisions
from containment.policy.left_out import LeftOut
from containment.policy.plan import HOME, RUNTIME, Mount

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
INSIDE_PROGRAMS = RUNTIME / "inside"
HOSTNAME = "sandbox"

_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_SITE_SETTINGS = ("/usr/etc/npmrc", "/usr/local/etc/npmrc", "/usr/pip.conf", "/usr/local/pip.conf")
# Variables that move a tool's logins and caches, each with those entries of the folder that it names.
_MOVED = {
    "CARGO_HOME": "credentials credentials.toml config config.toml registry git",
    "GRADLE_USER_HOME": "gradle.properties init.gradle init.gradle.kts init.d caches daemon",
    "GOPATH": "pkg/mod",
    "BUN_INSTALL": "install/cache",
} | dict.fromkeys(
    """
    XDG_CONFIG_HOME XDG_CACHE_HOME NETRC GOENV GOMODCACHE GOCACHE COURSIER_CACHE POETRY_CONFIG_DIR
    POETRY_CACHE_DIR PIP_CONFIG_FILE PIP_CACHE_DIR UV_CONFIG_FILE UV_CACHE_DIR NPM_CONFIG_USERCONFIG
    NPM_CONFIG_GLOBALCONFIG NPM_CONFIG_CACHE YARN_CACHE_FOLDER YARN_GLOBAL_FOLDER BUN_INSTALL_CACHE_DIR
    """.split(),  # noqa: SIM905
    ".",
)
_YARNS_CACHE_FOR_ROOT = "/usr/local/share/.cache/yarn"
_TO_START_PROGRAMS = ("/etc/alternatives", "/etc/ld.so.cache", "/etc/ld-musl-*.path")


def is_system(path: Path) -> bool:
    """Whether every sandbox has `path` already."""
    return _is_in_folders(path) and not any(
        map(path.is_relative_to, _private_places(os.path.expanduser("~")))
    )


def _is_in_folders(path: Path) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in _FOLDERS))


@functools.cache
def _private_places(home: str) -> tuple[Path, ...]:
    """The person's private paths that lie in a system folder, as with /usr/home or HOME=/usr/src/app."""
    with_logins = (name for name in _SITE_SETTINGS if re.search(r"_auth|_password|://\S*@", _read(name)))
    candidates = [Path(home), *own_directories(), *map(Path, with_logins), *_places_of_tools()]
    places = (Path(os.path.realpath(path)) for path in candidates)
    return tuple(it for it in places if _is_in_folders(it.parent) and it.name not in ("bin", "sbin"))


def _places_of_tools() -> list[Path]:
    """Tools' logins and caches, which come in another way. Nix's store is too large to split for them."""
    places = [
        os.path.realpath(f"{folder}/{entry}")
        for name in os.environ
        if name.upper() in _MOVED
        for folder in filter(os.path.isabs, os.environ[name].split(os.pathsep))
        for entry in _MOVED[name.upper()].split()
    ]
    places += filter(os.path.isdir, [_YARNS_CACHE_FOR_ROOT])
    return [Path(place) for place in places if not place.startswith("/nix/")]


def _read(name: str) -> str:
    with contextlib.suppress(OSError):
        return Path(name).read_text(errors="replace")
    return ""


def system(without: Iterable[Path | None] = (), *, bare: bool = False) -> Provisions:
    """The system's mounts. A folder with a private path, or one of `without`, is mounted entry by entry.

    `bare` leaves out /etc's settings. That is enough for containment's own programs, and quicker to mount.
    """
    private = [*_private_places(os.path.expanduser("~")), *filter(None, without)]
    holders = {folder for place in private for folder in place.parents}
    found, pending = Provisions(), list(map(Path, _FOLDERS))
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
        from containment.host.etc import etc_settings  # it imports this module

        shown = etc_settings()
        found.mounts += shown.mounts
        found.links |= shown.links
    return found


def settings_left_out() -> list[LeftOut]:
    """The files of the system's settings that stay outside."""
    from containment.host.etc import etc_settings  # it imports this module

    return etc_settings().left_out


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


def identity_files() -> dict[Path, bytes]:
    """Stand-ins for /etc/passwd, hosts and the like: one user, one host, and the gateway as resolver."""
    uid, gid = os.getuid(), os.getgid()
    user = user_name()
    files = {
        "passwd": f"{user}:x:{uid}:{gid}::{HOME}:{shell()}\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"{user}:x:{gid}:\nnogroup:x:65534:\n",
        "hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n",
        "hostname": f"{HOSTNAME}\n",
        "resolv.conf": "nameserver 127.0.0.1\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    }
    return {Path("/etc", name): content.encode() for name, content in files.items()}


def user_name() -> str:
    return "sandbox" if os.getuid() else "root"


def shell() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
