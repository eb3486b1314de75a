"""`image`: build, list and prune the images of the container backends."""

import dataclasses
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from containment.cli.common import CliParser, checkout_root, show, show_json, show_table
from containment.host.agents import installed
from containment.host.config import BUILT_IMAGE, load_policy
from containment.host.team_policy import load_ceiling
from containment.policy.backends import WITH_ENGINE
from containment.sandbox.choice import first_available
from containment.sandbox.containers import images
from containment.sandbox.containers.engine import Engine
from containment.text import counted, plain
from containment.units import format_size

_DEFAULT_BASE = "node:22-bookworm-slim"


def image_arguments(parser: CliParser) -> None:
    parser.set_defaults(backend=None, json=False)
    actions = parser.add_subparsers(metavar="ACTION")

    def action(name: str, run: Any, summary: str) -> CliParser:
        added: CliParser = actions.add_parser(name, help=summary, description=summary)
        added.add_argument("--backend", choices=WITH_ENGINE, help="the backend whose images to use")
        added.set_defaults(run=run)
        return added

    building = action("build", _build, "add agents, Python and git to a base image")
    building.add_argument("agents", metavar="AGENT", nargs="*", help="default: those installed here")
    building.add_argument("--base", metavar="REF", default=_DEFAULT_BASE, help="the base image (%(default)s)")
    building.add_argument("--tag", metavar="REF", help="the new image's name (localhost/containment)")
    action("ls", image_command, "list the images that a session can start from").add_json()
    action("prune", _prune, "remove the empty images made for sessions that use the host's tools")


def _engine(backend: str | None) -> Engine:
    return images.find_engine(backend or load_policy(checkout_root(), {})[0].backend)


def _engine_for_a_build(backend: str | None) -> Engine:
    """A build runs containers on the engine's own network, where no rule of the gateway's holds."""
    ceiling = load_ceiling()
    if ceiling.hosts is not None or ceiling.limits.get("network.offline"):
        raise ceiling.refusal("limits the hosts that may be reached, which a build would not keep to")
    if ceiling.backends is None:
        return _engine(backend)
    wanted = backend or load_policy(checkout_root(), {}, ceiling)[0].backend
    names = (wanted,) if wanted in WITH_ENGINE else WITH_ENGINE
    if not (permitted := [name for name in names if name and ceiling.permits_backend(name)]):
        raise ceiling.refusal(ceiling.backend_limit)
    return first_available(permitted, images.find_engine)


def _build(arguments: Namespace) -> None:
    name = arguments.tag or BUILT_IMAGE
    build_image(arguments.backend, arguments.base, arguments.agents or installed(), name)
    show(f"Built {name}. Start from it with: containment --image {name} AGENT")


def build_image(backend: str | None, base: str, agents: Sequence[str], name: str) -> None:
    for line in images.build(_engine_for_a_build(backend), base, agents, name):
        print(plain(line, limit=500), file=sys.stderr, flush=True)


def image_command(arguments: Namespace) -> None:
    found = images.listed(_engine(arguments.backend))
    if arguments.json:
        show_json([dataclasses.asdict(each) for each in found])
    elif found:
        rows = [(each.name, " ".join(each.agents), format_size(each.size)) for each in found]
        show_table(("IMAGE", "AGENTS", "SIZE"), rows)
    else:
        show("There is no image. Make one with: containment image build AGENT")


def _prune(arguments: Namespace) -> None:
    show(f"Removed {counted(images.remove_empty(_engine(arguments.backend)), 'empty image')}.")
