"""Loads the agents' profiles and the built-in providers, and finds an agent's program."""

import contextlib
import os
import shutil
import tomllib
from pathlib import Path

from containment.directories import PACKAGE, config_directory, data_directory
from containment.errors import ContainmentError
from containment.policy.profiles import FORMAT, Profile, parse
from containment.policy.profiles.accounts import Provider

_BUILT_IN = PACKAGE / "policy" / "profiles"


def profile_folders() -> tuple[Path, Path]:
    return _BUILT_IN / "agents", config_directory() / "profiles"


def profile_files() -> dict[str, Path]:
    """The profile files by agent. The person's own replace built-in ones of the same name."""
    return {file.stem: file for folder in profile_folders() for file in sorted(folder.glob("*.toml"))}


def profile_for(program: str) -> Profile | None:
    if (file := profile_files().get(Path(program).name)) is None:
        return None
    try:
        table = tomllib.loads(file.read_text())
    except (OSError, ValueError) as error:
        raise ContainmentError(f"{file} cannot be read: {error}.", "Correct it, or remove it.") from None
    if table.pop("version", FORMAT) != FORMAT:
        raise ContainmentError(f"{file} is not a version {FORMAT} profile.", "Update containment.")
    return parse(Profile, table, str(file))


def all_profiles() -> list[Profile]:
    """Every readable profile. A broken one is reported only when its agent is started."""
    profiles = []
    for name in profile_files():
        with contextlib.suppress(ContainmentError):
            profiles.append(profile_for(name) or Profile())
    return profiles


def known_providers() -> dict[str, Provider]:
    file = _BUILT_IN / "providers.toml"
    tables = tomllib.loads(file.read_text())
    return {name: parse(Provider, table, str(file)) for name, table in tables.items()}


def install_folder(name: str) -> Path:
    return data_directory() / "agents" / name


def find_program(name: str) -> Path | None:
    """Look `name` up on PATH. Relative folders are skipped, since they lead into a project."""
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return Path(found) if found else None


def is_installed_here(name: str) -> bool:
    """Whether containment installed this agent. A sandbox filled that folder, so nothing in it is read."""
    return "/" not in name and os.path.lexists(install_folder(name) / "bin")


def installed() -> list[str]:
    """The agents that have a profile and can be started."""
    return [name for name in profile_files() if find_program(name) or is_installed_here(name)]
