"""`replay`: a session's terminal, played back through the emulator."""

import sys
from argparse import Namespace

from containment.cli.common import CliParser, add_name, pick_session, show
from containment.errors import ContainmentError


def replay(parser: CliParser) -> None:
    add_name(parser)
    parser.add_argument("--speed", type=float, default=1, metavar="N", help="play N times as fast")
    parser.epilog = "Into a pipe, it prints the text that the terminal held at the end."
    parser.set_defaults(run=_replay)


def _replay(arguments: Namespace) -> None:
    if not 0.1 <= arguments.speed <= 1000:
        raise ContainmentError(
            f"--speed {arguments.speed:g} is out of range.", "Give a number from 0.1 to 1000."
        )
    session = pick_session(
        arguments.name, lambda it: it.folder.recording.exists(), "session with a recording"
    )
    if not session.folder.recording.exists():
        raise ContainmentError(
            f"Session {session.name} has no recording: only the TUI makes one.",
            f"See what happened with: containment log {session.name}",
        )
    from containment.terminal.player import Player
    from containment.terminal.recording import read_events

    player = Player(read_events(session.folder.recording))
    if sys.stdin.isatty() and sys.stdout.isatty():
        from containment.tui.replay import ReplayApp

        ReplayApp(session.name, player, arguments.speed).run()
    else:
        player.seek(player.length)
        show(player.emulator.contents().rstrip())
