"""`containment save-tools`, and the question about ignored files that a repository's first session asks."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from containment.cli.common import CliParser, add_name, ask, pick_session, show, tell
from containment.errors import ContainmentError
from containment.text import counted, plain

if TYPE_CHECKING:
    from containment.workspace.checkout import Checkout

_MAX_LISTED = 20
# What tools leave behind and make again. Nobody misses it.
_BUILD_DEBRIS = (
    r"__pycache__|.*\.(py[cod]|log|sw[op]|tmp|o|class|egg-info|tsbuildinfo)|\..*cache|.*~|\.DS_Store|\.idea"
    r"|\.vscode|\.coverage.*|coverage|htmlcov|\.hypothesis|\.[tn]ox|\.turbo|\.next|\.gradle|\.direnv|tmp"
)


def save_tools(parser: CliParser) -> None:
    add_name(parser)
    parser.add_argument("--forget", action="store_true", help="drop all that is saved for this repository")
    parser.set_defaults(run=_save_tools)


def _save_tools(arguments: argparse.Namespace) -> None:
    from containment.cli.config import checkout_root
    from containment.host.toolchains import saved_tools

    if arguments.forget:
        repository = (
            Path(pick_session(arguments.name).record.repository) if arguments.name else checkout_root()
        )
        show(f"Forgot the tools of {counted(len(saved_tools.forget_tools(repository)), 'session')}.")
        return
    session = pick_session(arguments.name)
    repository = Path(session.record.repository)
    programs = saved_tools.save_tools(repository, session.name, lambda *where: session.export("home", *where))
    if programs is None:
        raise ContainmentError(
            f"Session {session.name} has installed no tool.",
            "What `npm install -g` and `pip install --user` put there can be saved.",
        )
    names = (
        ", ".join(plain(name, limit=40) for name in programs[:_MAX_LISTED]) or "libraries, with no command"
    )
    show(f"Saved for later sessions in {repository}: {names}{', …' if programs[_MAX_LISTED:] else ''}")


def offer_carry(checkout: "Checkout") -> None:
    """List the ignored files that stay out, ask which to bring, and remember the answer. Needs a terminal."""
    from containment.host import config
    from containment.host.toolchains.dependencies import is_dependency_folder
    from containment.host.toolchains.programs import read_head
    from containment.workspace import secret_files

    root = checkout.root
    if config.is_managed("carry", root):
        return
    policy = config.load_stack(root, {})[0].values
    left_out = [
        path
        for path in checkout.ignored()
        if path.isprintable()
        and not re.fullmatch(_BUILD_DEBRIS, Path(path).name)
        and not secret_files.matches(path.rstrip("/"), policy["carry"] + policy["reveal"])
        and not is_dependency_folder(root / path)
    ]
    if not left_out:
        return
    secrets = [path for path in left_out if secret_files.is_secret(path, lambda name: read_head(root / name))]
    offered = sorted(set(left_out) - set(secrets), key=lambda path: (path.count("/"), path))
    if secrets:
        tell(f"Secrets stay out: {', '.join(secrets[:_MAX_LISTED])}. The setting `reveal` shows one.")
    chosen = _choose(offered) if offered else []
    config.set_managed("carry", [path.rstrip("/") for path in chosen], root)


def _choose(paths: list[str]) -> list[str]:
    listed = {str(number): path for number, path in enumerate(paths[:_MAX_LISTED], 1)}
    lines = [f"{number:>2}  {path}" for number, path in listed.items()]
    if more := len(paths) - len(listed):
        lines.append(f"and {more:,} more")
    later = "To bring one later: containment config add --here carry PATH"
    tell("\n".join(["Git ignores these, so they stay out of the sandbox:", *lines, later]))
    while True:
        words = ask("Bring any along? Numbers, `all` of those listed, or Enter for none:").lower()
        if words in ("a", "all"):
            return list(listed.values())
        numbers = [] if words in ("n", "no", "none") else words.replace(",", " ").split()
        if all(number in listed for number in numbers):
            return [listed[number] for number in dict.fromkeys(numbers)]
