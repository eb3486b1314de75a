"""The folders where containment keeps its files on the host. The XDG variables move them."""

from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent


def config_directory() -> Path:
    return platformdirs.user_config_path("containment")


def state_directory() -> Path:
    return platformdirs.user_state_path("containment")


def remote_directory() -> Path:
    """Has a file for each run whose containers may still be on another machine."""
    return state_directory() / "remote"


def cache_directory() -> Path:
    return platformdirs.user_cache_path("containment")


def data_directory() -> Path:
    return platformdirs.user_data_path("containment")


def own_directories() -> tuple[Path, ...]:
    return config_directory(), state_directory(), cache_directory(), data_directory()
