"""A first word that is neither a subcommand nor a program."""

import difflib
import shutil

from containment.cli.commands import COMMANDS
from containment.errors import NOT_FOUND, ContainmentError
from containment.host.agents.catalog import is_installed_here


def is_missing(name: str) -> bool:
    return "/" not in name and not shutil.which(name) and not is_installed_here(name)


def suggest_subcommand(name: str) -> None:
    if near := difflib.get_close_matches(name, COMMANDS, 1, 0.75):
        raise ContainmentError(
            f"There is no command {name!r}.", f"Did you mean: containment {near[0]}", NOT_FOUND
        )


def check_command(name: str) -> None:
    if is_missing(name):
        suggest_subcommand(name)
        raise ContainmentError(
            f"There is no {name!r} on your PATH.", "Install it, or check the name.", NOT_FOUND
        )
