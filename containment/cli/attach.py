"""`attach`: opens the TUI on a running session, or on all of them."""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

from containment.cli.common import CliParser, has_screen
from containment.errors import ContainmentError
from containment.loading import importing
from containment.session.control import NotRunning
from containment.session.handle import Session
from containment.session.terminal_host.link import HostLink


def attach_arguments(parser: CliParser) -> None:
    parser.add_name()


def attach_command(arguments: Namespace) -> int:
    return run_attached(None if arguments.name is None else Session.find(arguments.name).name)


def run_attached(name: str | None) -> int:
    """Run the TUI with this session in front, or with None on the overview."""
    if not has_screen():
        raise ContainmentError(
            "`attach` needs a terminal.", "Without one, use: containment ls, peek, send and wait"
        )
    with ThreadPoolExecutor(1) as pool:  # the scrollback comes while Textual is imported
        link = pool.submit(_connect, name) if name else None
        with importing():
            from containment.tui.running import run_sessions

            if not name:  # it is needed at once, and loads faster here
                import containment.tui.overview.screen  # noqa: F401

    outcome = run_sessions(link.result() if link else None)
    from containment.cli.front_ends import after_tui  # late: it would delay the first paint

    return after_tui(name or "", outcome)


def _connect(name: str) -> HostLink:
    try:
        return HostLink.connect(Session(name))
    except NotRunning:
        raise ContainmentError(
            f"Session {name} is not running.",
            f"Start it again with: containment resume {name}   (or review, merge, discard)",
        ) from None
