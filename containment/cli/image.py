"""`containment image`, and the offer of a devcontainer's image."""

import argparse
import dataclasses
import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from containment.cli.common import CliParser, add_json, confirm, show, show_json, show_table, tell
from containment.errors import ContainmentError
from containment.policy.backends import BACKENDS
from containment.text import counted, plain

if TYPE_CHECKING:
    from containment.sandbox.containers.engine import Engine

_DEFAULT_BASE = "node:22-bookworm-slim"
_WITH_IMAGES = [name for name, capabilities in BACKENDS.items() if capabilities.images]
_DEVCONTAINERS = (".devcontainer/devcontainer.json", ".devcontainer.json")
_MAX_DEVCONTAINER_SIZE = 1 << 16


def image(parser: CliParser) -> None:
    parser.set_defaults(run=_ls, backend=None, json=False)
    actions = parser.add_subparsers(metavar="ACTION", parser_class=CliParser)

    def action(name: str, run: Any, summary: str) -> CliParser:
        added: CliParser = actions.add_parser(name, help=summary, description=summary)
        added.add_argument("--backend", choices=_WITH_IMAGES, help="whose engine to use")
        added.set_defaults(run=run)
        return added

    building = action("build", _build, "add agents, Python and git to a base image")
    building.add_argument("agents", metavar="AGENT", nargs="*", help="by default, those installed here")
    building.add_argument("--base", metavar="REF", default=_DEFAULT_BASE, help="default: %(default)s")
    building.add_argument("--tag", metavar="REF", help="its name; default: localhost/containment")
    add_json(action("ls", _ls, "list the images that a session can start from"))
    action("prune", _prune, "remove the empty images that sessions with the host's tools start from")


def _engine(backend: str | None) -> "Engine":
    from containment.cli.config import checkout_root
    from containment.host.config import load_policy
    from containment.sandbox.containers import images

    return images.find_engine(backend or load_policy(checkout_root(), {})[0].backend)


def _build(arguments: argparse.Namespace) -> None:
    from containment.host.agents import installed
    from containment.host.config import BUILT_IMAGE

    name = arguments.tag or BUILT_IMAGE
    _build_with_progress(arguments.backend, arguments.base, arguments.agents or installed(), name)
    show(f"Built {name}. Start from it with: containment --image {name} AGENT")


def _build_with_progress(backend: str | None, base: str, agents: Sequence[str], name: str) -> None:
    from containment.sandbox.containers import images

    for line in images.build(_engine(backend), base, agents, name):
        print(plain(line, limit=500), file=sys.stderr, flush=True)


def _ls(arguments: argparse.Namespace) -> None:
    from containment.sandbox.containers import images
    from containment.units import format_size

    found = images.listed(_engine(arguments.backend))
    if arguments.json:
        show_json([dataclasses.asdict(each) for each in found])
    elif found:
        rows = [(each.name, " ".join(each.agents), format_size(each.size)) for each in found]
        show_table(("IMAGE", "AGENTS", "SIZE"), rows)
    else:
        show("There is no image. Make one with: containment image build AGENT")


def _prune(arguments: argparse.Namespace) -> None:
    from containment.sandbox.containers import images

    show(f"Removed {counted(images.remove_empty(_engine(arguments.backend)), 'empty image')}.")


def devcontainer_image(root: Path) -> str | None:
    """Its `image` alone. Its commands, mounts and features are the repository's wishes, and stay unread."""
    from containment.host.agents import documents

    for path in (root / name for name in _DEVCONTAINERS):
        if path.is_file() and path.stat().st_size <= _MAX_DEVCONTAINER_SIZE:
            try:
                found = documents.read(path).get("image")
            except ValueError:
                return None
            return found if isinstance(found, str) else None
    return None


def offer_devcontainer(root: Path, flags: Mapping[str, Any], program: str) -> None:
    """Once for each image that a repository names, when its session is to run in a container anyway."""
    if "image" in flags or not (base := devcontainer_image(root)):
        return
    from containment.directories import state_directory
    from containment.files import write_atomically
    from containment.host import config
    from containment.host.agents.catalog import profile_for

    policy = config.load_policy(root, flags)[0]
    key = hashlib.sha256(os.fsencode(root) + base.encode(errors="replace")).hexdigest()[:16]
    asked = state_directory() / "offers" / f"1-{key}"
    in_container = policy.capabilities.images or sys.platform != "linux"
    if not in_container or asked.exists() or config.is_managed("image", root):
        return
    profile = profile_for(program)
    agents = [Path(program).name] if profile and profile.install else []
    question = f"This repository's devcontainer names the image {plain(base, limit=200)}. "
    if confirm(f"{question}Add {' and '.join([*agents, 'git'])} to it, and use that from now on?"):
        name = f"localhost/containment-{key}"
        try:
            _build_with_progress(policy.backend, base, agents, name)
        except ContainmentError as error:
            tell(f"{error}\nThe session goes on without it.")
        else:
            config.set_managed("image", name, root)
    write_atomically(asked, b"")
