"""Tells the system's folders, which every sandbox has, from the person's private paths within them."""

import contextlib
import functools
import os
import re
from pathlib import Path

from containment.directories import own_directories

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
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


def is_system(path: Path) -> bool:
    """Whether every sandbox has `path` already."""
    return _is_in_folders(path) and not any(map(path.is_relative_to, private_places(os.path.expanduser("~"))))


def _is_in_folders(path: Path) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in SYSTEM_FOLDERS))


@functools.cache
def private_places(home: str) -> tuple[Path, ...]:
    """The person's private paths that lie in a system folder, as with /usr/home or HOME=/usr/src/app."""
    tools = [*filter(_holds_login, _SITE_SETTINGS), *_places_of_tools()]
    places = (Path(os.path.realpath(path)) for path in (home, *map(str, own_directories()), *tools))
    return tuple(it for it in places if _is_in_folders(it.parent) and it.name not in ("bin", "sbin"))


def _places_of_tools() -> list[str]:
    """The paths of tools' logins and caches, less those in Nix's store, which is too large to split."""
    places = [
        os.path.realpath(f"{folder}/{entry}")
        for name in os.environ
        if name.upper() in _MOVED
        for folder in filter(os.path.isabs, os.environ[name].split(os.pathsep))
        for entry in _MOVED[name.upper()].split()
    ]
    places += filter(os.path.isdir, [_YARNS_CACHE_FOR_ROOT])
    return [place for place in places if not place.startswith("/nix/")]


def _holds_login(name: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(re.search(r"_auth|_password|://\S*@", Path(name).read_text(errors="replace")))
    return False
