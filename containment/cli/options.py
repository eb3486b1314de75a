"""The options of every command that starts or describes a session."""

import argparse
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from containment.cli.common import confirm, is_interactive, tell
from containment.policy.backends import BACKENDS
from containment.policy.flags import FLAGS, FORGOTTEN_ENV
from containment.policy.levels import LEVELS


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("session").add_argument
    add("--name", metavar="NAME", help="what to call the session")
    add("--from", dest="from_ref", metavar="REF", help="start from this commit, not from your files")
    add("--level", metavar="L", help=", ".join(LEVELS))
    add("--backend", metavar="B", help=", ".join(BACKENDS))
    add("--image", metavar="REF", help="the image of a container backend")
    add("--read-only", action="store_true", default=None, help="a read-only project; results go to /output")
    add("--env", action="append", metavar="NAME[=VALUE]", help="set a variable, or pass your own in")
    add("--mount", action="append", metavar="PATH[:rw]", help="show a file or folder inside")

    add = parser.add_argument_group("network and escape hatches").add_argument
    add("--allow", action="append", metavar="HOST[:PORT]", help="allow a host; ports 80 and 443 by default")
    add("--deny", action="append", metavar="HOST", help="refuse a host, whatever else allows it")
    add("--resolve", action="append", metavar="HOST=ADDRESS:PORT", help="dial a name at this address")
    add("--offline", action="store_true", default=None, help="no network at all, and no requests")
    add("--ask", action=argparse.BooleanOptionalAction, help="ask about an unlisted host, or refuse it")
    add("--grant", action="append", metavar="KIND[=TARGET][@TIME]", help="open a door from the start")

    add = parser.add_argument_group("limits").add_argument
    add("--memory", metavar="SIZE", help="as 4G; three quarters of this machine's by default")
    add("--pids", metavar="N", help="processes and threads")
    add("--cpus", metavar="N", help="cores, as 2 or 0.5")
    add("--disk", metavar="SIZE", help="what the session may write")
    add("--timeout", metavar="TIME", help="stop after this long, as 1h30m, with status 124")


def _absolute(place: str) -> str:
    return place if not place or place.startswith(("/", "~")) else os.path.join(os.getcwd(), place)


def flags_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as they were typed, but good in any folder."""
    flags = {name: value for name in FLAGS if (value := getattr(arguments, name, None)) is not None}
    if "mount" in flags:
        flags["mount"] = list(map(_absolute, flags["mount"]))
    if "grant" in flags:
        flags["grant"] = [
            f"path={_absolute(grant[5:])}" if grant.lower().startswith("path=") else grant
            for grant in flags["grant"]
        ]
    return flags


def storable(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags without variables' values. NAME=VALUE never becomes NAME, which would pass the host's."""
    entries = {entry.partition("=")[0]: "=" in entry for entry in flags.get("env", ())}
    entries = dict.fromkeys(flags.get(FORGOTTEN_ENV, ()), True) | entries
    variables = {
        "env": [name for name, had_value in entries.items() if not had_value],
        FORGOTTEN_ENV: [name for name, had_value in entries.items() if had_value],
    }
    return {name: value for name, value in (dict(flags) | variables).items() if value != []}


def show_widening(changes: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """`settings` is all of the file. Trust outlasts the person's present settings, so all of it is named."""
    from containment.policy.describe import describe
    from containment.text import plain

    lines = [
        f"{key}: {plain(line)}"
        for key, value in changes.items()
        for line in describe(key, value, reveal=True)
    ]
    if others := [key for key in settings if key not in changes]:
        lines.append(f"Once trusted, its {', '.join(others)} will also stand above your own, now and later.")
    tell("\n".join(["This repository's .containment.toml asks for more than your settings give:", *lines]))


def offer_trust(root: Path) -> None:
    """On a terminal, ask once about each version of a repository's file that would widen something."""
    from containment.host.config import RepositoryFile, personal_layers
    from containment.host.config_files import record_trust
    from containment.policy.stack import changes_if_trusted

    if not is_interactive():
        return
    file = RepositoryFile(root)
    if (
        file.content
        and file.answer is None
        and (changes := changes_if_trusted([*personal_layers(root), file.layer]))
    ):
        show_widening(changes, file.layer.values)
        record_trust(root, file.content, confirm("Trust this version of the file?"))
