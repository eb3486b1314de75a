"""`ls`, `status`, `stop` and `prune`."""

import argparse
import shlex
import time
from pathlib import Path

from containment.cli.common import Parser, add_json, add_name, pick_session, show, show_json, show_table, tell
from containment.errors import ContainmentError
from containment.session.handle import Session
from containment.session.record import State
from containment.session.views import Status
from containment.text import counted
from containment.units import format_duration, format_size

_MOST_FINISHED = 5


def is_running(session: Session) -> bool:
    return session.state is State.RUNNING


def ls(parser: Parser) -> None:
    add_json(parser)
    parser.add_argument(
        "--all", action="store_true", help=f"list every finished session, not the last {_MOST_FINISHED}"
    )
    parser.set_defaults(run=_ls)


def _ls(arguments: argparse.Namespace) -> None:
    from containment.workspace.landing import recover

    for notice in recover():
        tell(notice)
    found = []
    for session in Session.all():
        try:
            found.append(session.status())
        except ContainmentError as error:
            tell(str(error))
    order = {State.RUNNING.value: 0, State.KEPT.value: 1}
    found.sort(key=lambda status: (order.get(status["state"], 2), -status["updated"]))
    if arguments.json:
        return show_json(found)
    if not found:
        return tell("There are no sessions. Start one with: containment opencode")
    shown = (
        len(found) if arguments.all else sum(status["state"] in order for status in found) + _MOST_FINISHED
    )
    show_table(("NAME", "STATE", "AGENT", "LAST", "REPOSITORY"), map(_row, found[:shown]))
    if len(found) > shown:
        tell(f"{counted(len(found) - shown, 'more finished session')}: see them with --all.")
    return None


def _row(status: Status) -> tuple[str, ...]:
    return (
        status["name"],
        _state(status),
        status["agent"],
        _ago(status["updated"]),
        _short(status["repository"]),
    )


def _state(status: Status) -> str:
    waiting = status.get("waiting") and f"{counted(status['waiting'], 'request')} waiting"
    return ", ".join(filter(None, (status["state"], status.get("frozen") and "frozen", waiting)))  # type: ignore[arg-type]


def _ago(moment: float) -> str:
    return f"{format_duration(time.time() - moment)} ago"


def _short(path: str) -> str:
    return f"~/{Path(path).relative_to(Path.home())}" if Path(path).is_relative_to(Path.home()) else path


def status(parser: Parser) -> None:
    add_name(parser)
    add_json(parser)
    parser.set_defaults(run=_status)


def _status(arguments: argparse.Namespace) -> None:
    session = pick_session(
        arguments.name, lambda each: each.state in (State.RUNNING, State.KEPT), "live session"
    )
    found, changes = session.status(), session.changes()
    if arguments.json:
        return show_json({**found, "changes": changes, "grants": session.grants()})
    rows = {
        "session": found["name"],
        "state": _state(found),
        "command": shlex.join(found["command"]),
        "repository": found["repository"],
        "branch": found["branch"],
        "backend": found["backend"],
        "level": found["level"],
        "enforced": ", ".join(found.get("enforced", ())),
        "lacking": "; ".join(found.get("lacking", ())),
        "use": _use(found),
        "grants": ", ".join(f"{grant['kind']} {grant['target']}" for grant in session.grants()),
        "changes": counted(len(changes), "file"),
        "started": _ago(found["created"]),
        "exit status": ""
        if found["exit_status"] is None or is_running(session)
        else str(found["exit_status"]),
    }
    return show_table((), [row for row in rows.items() if row[1]])


def _use(found: Status) -> str:
    if not (usage := found.get("usage")):
        return ""
    memory, disk = format_size(usage["memory"]), format_size(usage["disk"])
    return f"{memory} of memory, {usage['pids']} threads, {usage['cpus']:.1f} cores, {disk} of disk"


def stop(parser: Parser) -> None:
    add_name(parser)
    parser.set_defaults(run=_stop)


def _stop(arguments: argparse.Namespace) -> None:
    session = pick_session(arguments.name, is_running, "running session")
    if is_running(session):
        session.stop()
    show(f"Session {session.name} is {session.state}.")


def prune(parser: Parser) -> None:
    parser.epilog = (
        "Discarded work stays for a week all the same. Finished sessions go by themselves after a week."
    )
    parser.set_defaults(run=_prune)


def _prune(arguments: argparse.Namespace) -> None:
    from containment.session import pruning

    names = pruning.prune(keep_recent=False)
    show(f"Deleted {counted(len(names), 'finished session')}.")
