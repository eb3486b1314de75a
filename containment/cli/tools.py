"""`save-tools`: keeps the tools that an agent installed, for the repository's later sessions."""

from argparse import Namespace
from pathlib import Path

from containment.cli.common import CliParser, checkout_root, show
from containment.cli.picking import pick_session
from containment.errors import ContainmentError
from containment.host.toolchains import saved_tools
from containment.text import counted, plain

_MAX_LISTED = 20


def save_tools_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_flag("--forget", help="delete the tools that are saved for this repository")


def save_tools_command(arguments: Namespace) -> None:
    if arguments.forget:
        named = arguments.name and Path(pick_session(arguments.name).record.repository)
        repository = named or checkout_root()
        show(f"Forgot the tools of {counted(len(saved_tools.forget_tools(repository)), 'session')}.")
        return
    session = pick_session(arguments.name)
    repository = Path(session.record.repository)
    programs = saved_tools.save_tools(repository, session.name, lambda *where: session.export("home", *where))
    if programs is None:
        raise ContainmentError(
            f"Session {session.name} has installed no tool.",
            "Only tools from `npm install -g` or `pip install --user` can be saved.",
        )
    names = ", ".join(plain(name, limit=40) for name in programs[:_MAX_LISTED])
    more = ", …" if programs[_MAX_LISTED:] else ""
    show(f"Saved for later sessions in {repository}: {names or 'libraries, with no command'}{more}")
