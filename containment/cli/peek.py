"""`peek`: prints a session's screen."""

from __future__ import annotations

from containment.cli.output import tell
from containment.loading import importing
from containment.session import quick_reading
from containment.text import JOINERS, plain

TYPE_CHECKING = False  # see __init__.py
if TYPE_CHECKING:
    from argparse import Namespace

    from containment.cli.common import CliParser


def peek_arguments(parser: CliParser) -> None:
    parser.add_name(optional=False)


def peek_command(arguments: Namespace) -> None:
    if (screen := quick_reading.screen(arguments.name)) is None:
        screen = _screen(arguments.name)
    if screen := screen.rstrip():
        print(plain(screen, keep="\n" + JOINERS))


def _screen(prefix: str) -> str:
    with importing():  # late: see __init__.py
        from containment.session.control import NotRunning
        from containment.session.handle import Session
        from containment.session.terminal_host import client

    session = Session.find(prefix)
    try:
        return client.peek(session)
    except NotRunning:
        if not session.folder.recording.exists():
            raise
    from containment.terminal.player import last_screen  # late: only for a session that has ended

    screen = last_screen(session.folder.recording)
    tell(f"Session {session.name} has ended. This is its last recorded screen.")
    return screen
