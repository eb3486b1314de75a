"""The commands that list and manage sessions: `ls`, `status`, `stop` and `prune`."""

import shlex
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path

from containment.cli.common import CliParser, show, show_json, show_table, tell
from containment.cli.left_out import last_start, show_left_out
from containment.cli.picking import is_live, pick_session
from containment.policy.ceiling import CeilingView
from containment.session.handle import Session
from containment.session.record import State
from containment.session.spend_text import long_spend, short_spend
from containment.session.views import Status
from containment.text import counted, plain
from containment.units import format_duration, format_size

_MAX_FINISHED = 5
_MIN_TITLE_COLUMNS = 10
_OPTIONAL = "ACTIVITY", "SPEND", "TITLE"
_HEADINGS = "NAME", "STATE", "AGENT", "LAST", "REPOSITORY", *_OPTIONAL


def _is_running(session: Session) -> bool:
    return session.state is State.RUNNING


def ls_arguments(parser: CliParser) -> None:
    parser.add_json()
    parser.add_flag("--all", help=f"list all finished sessions, not only the last {_MAX_FINISHED}")


def ls_command(arguments: Namespace) -> None:
    # Importing these here, and in `prune`, saves `stop` and `status` 60 of 110 ms.
    from containment.session.listing import statuses
    from containment.session.recovery import recover

    tell(*recover())
    found = statuses()
    order = {State.RUNNING.value: 0, State.KEPT.value: 1, State.DAMAGED.value: 1}
    found.sort(key=lambda status: (order.get(status["state"], 2), -status["updated"]))
    if arguments.json:
        return show_json(found)
    if not found:
        return tell("There are no sessions. Start one with: containment opencode")
    shown = len(found) if arguments.all else sum(status["state"] in order for status in found) + _MAX_FINISHED
    _show_sessions(found[:shown])
    if len(found) > shown:
        tell(f"{counted(len(found) - shown, 'more finished session')}: see them with --all.")
    return tell(*(status["advice"] for status in found if "advice" in status))


def _show_sessions(found: list[Status]) -> None:
    """Print a table. On a terminal that is too narrow for it, print a shorter form."""
    table = _table(_HEADINGS, map(_row, found))
    width = shutil.get_terminal_size().columns
    if sys.stdout.isatty() and _width(table) > width:
        table = _table([it for it in _HEADINGS if it != "ACTIVITY"], map(_short_row, found))
        if table[0][-1] == "TITLE":
            room = max(width - _width([row[:-1] for row in table]) - 2, _MIN_TITLE_COLUMNS)
            table = [[*row[:-1], _cut(row[-1], room)] for row in table]
    show_table((), table)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[list[str]]:
    """Put the headings on top, and leave out the optional columns that no session fills."""
    columns = (it for it in zip(headings, *rows, strict=True) if it[0] not in _OPTIONAL or any(it[1:]))
    return [list(map(plain, row)) for row in zip(*columns, strict=True)]


def _width(table: list[list[str]]) -> int:
    from rich.cells import cell_len  # late: see loading.py

    return sum(max(map(cell_len, column)) + 2 for column in zip(*table, strict=True)) - 2


def _cut(words: str, room: int) -> str:
    from rich.cells import cell_len, set_cell_size

    return words if cell_len(words) <= room else f"{set_cell_size(words, room - 1).rstrip()}…"


def _row(status: Status) -> tuple[str, ...]:
    last, repository = _ago(status["updated"]), _short(status["repository"])
    more = _activity(status), short_spend(status.get("spend")), status.get("title", "")
    return status["name"], _state(status), status["agent"], last, repository, *more


def _short_row(status: Status) -> tuple[str, ...]:
    """The activity stands for the state, and the folder's name for the repository."""
    name, state, agent, last, _, activity, spend, title = _row(status)
    state = status.get("problem") or next(iter(_halts(status)), activity or state)
    return name, state, agent, last.removesuffix(" ago"), Path(status["repository"]).name, spend, title


def _state(status: Status) -> str:
    waiting = status.get("waiting") and f"{counted(status['waiting'], 'request')} waiting"
    words = status["state"], status.get("problem"), *_halts(status), waiting
    return ", ".join(dict.fromkeys(str(word) for word in words if word))


def _halts(status: Status) -> list[str]:
    """Why a running session's agent is standing still."""
    return [word for word in ("disconnected", "frozen") if status.get(word)]


def _activity(status: Status) -> str:
    return ", ".join(filter(None, [status.get("activity"), "attached" if status.get("attached") else ""]))


def _ago(moment: float) -> str:
    return f"{format_duration(time.time() - moment)} ago"


def _short(path: str) -> str:
    return f"~/{Path(path).relative_to(Path.home())}" if Path(path).is_relative_to(Path.home()) else path


def status_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_json()
    parser.add_flag("--left-out", help="list what was kept out of the sandbox, and why")


def status_command(arguments: Namespace) -> None:
    session = pick_session(arguments.name, is_live, "live session")
    found, changes = session.status(), session.changes()
    team_policy, count, left_out = last_start(session.folder.journal)
    if arguments.json:
        more = {"changes": changes, "grants": session.grants(), "left_out": left_out}
        return show_json({**found, **more, "team_policy": team_policy})
    if arguments.left_out:
        show_left_out(left_out, f"LEFT OUT at the last start, in {_short(found['repository'])}")
        if count > len(left_out):
            show(f"  And {count - len(left_out):,} more, which `containment explain` lists.")
        return None
    exit_status = found["exit_status"]
    rows = {
        "session": found["name"],
        "title": found.get("title"),
        "state": _state(found),
        "connection": " ".join(found.get("disconnected", "").split()),
        "activity": _activity(found),
        "command": shlex.join(found["command"]),
        "repository": found["repository"],
        "branch": found["branch"],
        "backend": found["backend"],
        "runs in" if _is_running(session) else "ran in": found.get("remote"),
        "level": found["level"],
        **_team_rows(team_policy),
        "enforced": ", ".join(found.get("enforced", ())),
        "lacking": "; ".join(found.get("lacking", ())),
        "use": _use(found),
        "spend": long_spend(found.get("spend")),
        "grants": ", ".join(f"{grant['kind']} {grant['target']}" for grant in session.grants()),
        "changes": counted(len(changes), "file"),
        "left out": count and f"{counted(count, 'thing')}: containment status {session.name} --left-out",
        "started": _ago(found["created"]),
        "exit status": "" if exit_status is None or _is_running(session) else str(exit_status),
    }
    return show_table((), [row for row in rows.items() if row[1]])


def _team_rows(view: CeilingView | None) -> dict[str, str]:
    if not view:
        return {}
    settings = {f"  {key}": ", ".join(lines) for key, lines in view["settings"].items()}
    return {"team policy": view["file"], **settings, "  contact": view["contact"]}


def _use(found: Status) -> str:
    if not (usage := found.get("usage")):
        return ""
    memory, disk = format_size(usage["memory"]), format_size(usage["disk"])
    return f"{memory} of memory, {usage['pids']} threads, {usage['cpus']:.1f} cores, {disk} of disk"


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
    if pruned.waiting:
        tell(
            f"Their work can be recovered for a week: {first_few(pruned.waiting)}.\n"
            "To delete one sooner: containment discard NAME --now"
        )
    tell(*pruned.remote, *pruned.damaged)
