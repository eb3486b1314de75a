"""The commands that end sessions: `stop` and `prune`."""

import contextlib
from argparse import Namespace

from containment.cli.common import CliParser, show, tell
from containment.cli.picking import pick_session
from containment.errors import FAILED, ContainmentError
from containment.session.handle import Session
from containment.session.record import State
from containment.text import counted

_MAX_THREADS = 32


def _is_running(session: Session) -> bool:
    return session.state is State.RUNNING


def stop_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_flag("--all", help="stop every running session, of every project")


def stop_command(arguments: Namespace) -> int:
    if arguments.all and arguments.name is not None:
        raise ContainmentError("--all stops every session, so it takes no name.", "Give one of the two.")
    if arguments.all:
        return _stop_all()
    show(_stop(pick_session(arguments.name, _is_running, "running session")))
    return 0


def _stop(session: Session) -> str:
    if _is_running(session):
        session.stop()
    return f"Session {session.name} is {session.state}."


def _stop_all() -> int:
    """Stop them side by side. One that cannot be stopped does not keep the others running."""
    from concurrent.futures import ThreadPoolExecutor  # late: a plain `stop` starts sooner

    running, status = [], 0
    for session in Session.all_with_damaged():
        with contextlib.suppress(ContainmentError):  # only a stopped session's record is read
            running += [session] if _is_running(session) else []
    if not running:
        show("No session is running.")
    with ThreadPoolExecutor(_MAX_THREADS) as pool:
        for session, stopping in [(it, pool.submit(_stop, it)) for it in running]:
            try:
                show(stopping.result())
            except (ContainmentError, OSError) as error:
                tell(f"Could not stop {session.name}. {ContainmentError.of(error)}")
                status = FAILED
    return status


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
