"""The options of every command that starts or describes a session."""

import os
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from containment.cli.common import confirm, tell
from containment.errors import ContainmentError
from containment.host.config import RepositoryFile, personal_layers
from containment.host.config_files import record_trust
from containment.policy.backends import BACKENDS
from containment.policy.describe import describe
from containment.policy.flags import FLAGS, FORGOTTEN_ENV, TITLE
from containment.policy.levels import LEVELS
from containment.policy.stack import changes_if_trusted
from containment.text import plain


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("session").add_argument
    add("--name", metavar="NAME", help="what to call the session")
    add("--title", metavar="TEXT", help="what the session is about (default: your first prompt)")
    add("--from", dest="from_ref", metavar="REF", help="start from this commit, not from your working tree")
    add("--level", metavar="LEVEL", help=f"how strict to be: {', '.join(LEVELS)}")
    add("--backend", metavar="BACKEND", help=f"the kind of sandbox: {', '.join(BACKENDS)}")
    add("--image", metavar="REF", help="the image to use with a container backend")
    summary = "make the project read-only; the agent can write its results to /output"
    add("--read-only", action="store_true", default=None, help=summary)
    add("--env", action="append", metavar="NAME[=VALUE]", help="set a variable; with no VALUE, copy yours")
    add("--mount", action="append", metavar="PATH[:rw]", help="mount a path; read-only without :rw")

    add = parser.add_argument_group("network and escape hatches").add_argument
    add("--allow", action="append", metavar="HOST[:PORT]", help="allow a host; ports 80 and 443 by default")
    add("--deny", action="append", metavar="HOST", help="refuse a host, whatever else allows it")
    add("--resolve", action="append", metavar="HOST=ADDRESS:PORT", help="send HOST's traffic to this address")
    add("--offline", action="store_true", default=None, help="allow no network, and no requests for access")
    add("--ask", action=BooleanOptionalAction, help="ask you about unlisted hosts; --no-ask refuses them")
    summary = "grant access from the start; `containment grant --help` lists the kinds"
    add("--grant", action="append", metavar="KIND[=TARGET][@TIME]", help=summary)

    add = parser.add_argument_group("limits").add_argument
    add("--memory", metavar="SIZE", help="memory, such as 4G (default: 3/4 of this machine's)")
    add("--pids", metavar="N", help="the number of processes and threads")
    add("--cpus", metavar="N", help="CPU cores, such as 2 or 0.5")
    add("--disk", metavar="SIZE", help="how much the session may write, such as 20G")
    add("--timeout", metavar="TIME", help="stop after this long, such as 1h30m, and exit with 124")
    add("--budget", metavar="AMOUNT", help="refuse model calls once this is spent, such as 5usd or 2Mtokens")


def _absolute(place: str) -> str:
    return place if not place or place.startswith(("/", "~")) else os.path.join(os.getcwd(), place)


def flags_of(arguments: Namespace) -> dict[str, Any]:
    """Collect the session options that were given, with paths made absolute."""
    flags = {name: value for name in (*FLAGS, TITLE) if (value := getattr(arguments, name, None)) is not None}
    if TITLE in flags and not flags[TITLE].strip():
        raise ContainmentError(
            "--title is empty.", "Give it some words, or leave it out to use your first prompt."
        )
    if "mount" in flags:
        flags["mount"] = list(map(_absolute, flags["mount"]))
    if "grant" in flags:
        flags["grant"] = [
            f"path={_absolute(grant[5:])}" if grant.lower().startswith("path=") else grant
            for grant in flags["grant"]
        ]
    return flags


def storable(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Remove variables' values from the flags, so that they can be saved with the session.

    NAME=VALUE never becomes NAME, which would pass the host's value in.
    """
    entries = {entry.partition("=")[0]: "=" in entry for entry in flags.get("env", ())}
    entries = dict.fromkeys(flags.get(FORGOTTEN_ENV, ()), True) | entries
    variables = {
        "env": [name for name, had_value in entries.items() if not had_value],
        FORGOTTEN_ENV: [name for name, had_value in entries.items() if had_value],
    }
    return {name: value for name, value in (dict(flags) | variables).items() if value != []}


def show_widening(changes: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """Show what trusting a repository's file would change.

    All of its `settings` are named, since they would also override any that the person makes later.
    """
    lines = [
        f"{key}: {plain(line)}"
        for key, value in changes.items()
        for line in describe(key, value, reveal=True)
    ]
    if others := [key for key in settings if key not in changes]:
        lines.append(f"Once trusted, it also overrides your settings for: {', '.join(others)}.")
    tell("\n".join(["This repository's .containment.toml asks for more than your settings allow:", *lines]))


def offer_trust(root: Path) -> None:
    """Ask whether to trust a repository's file that loosens the policy, once for each version of it."""
    file = RepositoryFile(root)
    if not file.content or file.answer is not None:
        return
    if changes := changes_if_trusted([*personal_layers(root), file.layer]):
        show_widening(changes, file.layer.values)
        record_trust(root, file.content, confirm("Trust this version of the file?"))
