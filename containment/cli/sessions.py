"""The commands that end sessions: `stop` and `prune`."""

from argparse import Namespace

from containment.cli.common import CliParser, show, tell
from containment.cli.picking import pick_session
from containment.session.handle import Session
from containment.session.record import State
from containment.text import counted


def _is_running(session: Session) -> bool:
    return session.state is State.RUNNING


def stop_arguments(parser: CliParser) -> None:
    parser.add_name()


def stop_command(arguments: Namespace) -> None:
    session = pick_session(arguments.name, _is_running, "running session")
    if _is_running(session):
        session.stop()
    show(f"Session {session.name} is {session.state}.")


def prune_arguments(parser: CliParser) -> None:
    parser.epilog = (
        "Merged or discarded work is still kept for a week, and then deleted automatically.\n"
        "To delete a session sooner: containment discard NAME --now"
    )


def prune_command(arguments: Namespace) -> None:
    from containment.session import pruning
    from containment.session.recovery import recover
    from containment.workspace.creation import first_few

    tell(*recover())
    pruned = pruning.prune(keep_recent=False)
    show(f"Deleted {counted(len(pruned.deleted), 'finished session')}.")
    if pruned.spares:
        show(f"Deleted {counted(pruned.spares, 'spare worktree')}.")
    if pruned.waiting:
        tell(
            f"These are kept for a week, so that their work can be recovered: {first_few(pruned.waiting)}.\n"
            "To delete one sooner: containment discard NAME --now"
        )
    tell(*pruned.remote, *pruned.damaged)
