"""`replay`: plays a session's recorded terminal back through the emulator."""

from argparse import Namespace

from containment.cli.common import CliParser, has_screen, show
from containment.cli.picking import pick_session
from containment.errors import ContainmentError
from containment.terminal.player import Player
from containment.terminal.recording import read_events


def replay_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_argument("--speed", type=float, default=1, metavar="N", help="play N times as fast")
    parser.epilog = "If stdout is not a terminal, it prints the session's final text instead."


def replay_command(arguments: Namespace) -> None:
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
    player = Player(read_events(session.folder.recording))
    if has_screen():
        from containment.tui.replay import ReplayApp  # late: saves 145 of 200 ms without a screen

        ReplayApp(session.name, player, arguments.speed).run()
    else:
        player.seek(player.length)
        show(player.emulator.contents().rstrip())
