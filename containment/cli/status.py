"""The commands that show sessions: `ls` and `status`."""

from __future__ import annotations

import os
import shlex
import sys
import time
from collections.abc import Iterable, Sequence

from containment.cli.left_out import last_start, show_left_out
from containment.cli.output import show, show_json, show_table, tell, width_of
from containment.loading import importing
from containment.session import quick_reading
from containment.session.spend_text import long_spend, short_spend
from containment.text import counted, plain
from containment.units import format_duration, format_size

TYPE_CHECKING = False  # see __init__.py
if TYPE_CHECKING:
    from argparse import Namespace

    from containment.cli.common import CliParser
    from containment.policy.ceiling import CeilingView
    from containment.session.views import ChangedFile, GrantView, Status

_MAX_FINISHED = 5
_MIN_TITLE_COLUMNS = 10
_OPTIONAL = "ACTIVITY", "SPEND", "TITLE"
_HEADINGS = "NAME", "STATE", "AGENT", "LAST", "REPOSITORY", *_OPTIONAL


def ls_arguments(parser: CliParser) -> None:
    parser.add_json()
    parser.add_flag("--all", help=f"list all finished sessions, not only the last {_MAX_FINISHED}")


def ls_command(arguments: Namespace) -> None:
    if (found := quick_reading.statuses()) is None:
        found = _statuses()
    order = {"running": 0, "kept": 1, "damaged": 1}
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


def _statuses() -> list[Status]:
    with importing():  # late: see __init__.py
        from containment.session.listing import statuses
        from containment.session.recovery import recover

    tell(*recover())
    return statuses()


def _show_sessions(found: list[Status]) -> None:
    """Print a table. On a terminal that is too narrow for it, print a shorter form."""
    table = _table(_HEADINGS, map(_row, found))
    if sys.stdout.isatty() and _width(table) > (width := _terminal_width()):
        table = _table([it for it in _HEADINGS if it != "ACTIVITY"], map(_short_row, found))
        if table[0][-1] == "TITLE":
            room = max(width - _width([row[:-1] for row in table]) - 2, _MIN_TITLE_COLUMNS)
            table = [[*row[:-1], _cut(row[-1], room)] for row in table]
    show_table((), table)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[list[str]]:
    """Put the headings on top, and leave out the optional columns that no session fills."""
    columns = (it for it in zip(headings, *rows, strict=True) if it[0] not in _OPTIONAL or any(it[1:]))
    return [list(map(plain, row)) for row in zip(*columns, strict=True)]


def _terminal_width() -> int:
    """As `shutil.get_terminal_size` has it, whose import would add a tenth to `ls`."""
    chosen = os.environ.get("COLUMNS", "")
    return (chosen.isdecimal() and int(chosen)) or os.get_terminal_size().columns or 80


def _width(table: list[list[str]]) -> int:
    return sum(max(map(width_of, column)) + 2 for column in zip(*table, strict=True)) - 2


def _cut(words: str, room: int) -> str:
    if width_of(words) <= room:
        return words
    while width_of(words) >= room:
        words = words[:-1]
    return f"{words.rstrip()}…"


def _row(status: Status) -> tuple[str, ...]:
    last, repository = _ago(status["updated"]), _short(status["repository"])
    more = _activity(status), short_spend(status.get("spend")), status.get("title", "")
    return status["name"], _state(status), status["agent"], last, repository, *more


def _short_row(status: Status) -> tuple[str, ...]:
    """The activity stands for the state, and the folder's name for the repository."""
    name, state, agent, last, _, activity, spend, title = _row(status)
    folder = os.path.basename(status["repository"])
    state = status.get("problem") or next(iter(_halts(status)), activity or state)
    return name, state, agent, last.removesuffix(" ago"), folder, spend, title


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
    home = os.path.normpath(os.path.expanduser("~")).rstrip("/")
    return f"~{path.removeprefix(home)}" if path and f"{path}/".startswith(f"{home}/") else path


def status_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_json()
    parser.add_flag("--left-out", help="list what was kept out of the sandbox, and why")


def status_command(arguments: Namespace) -> None:
    found, changes, grants = quick_reading.details(arguments.name) or _details(arguments.name)
    name, is_running = found["name"], found["state"] == "running"
    team_policy, count, left_out = last_start(f"{quick_reading.folder_of(name)}/journal.jsonl")
    if arguments.json:
        more = {"changes": changes, "grants": grants, "left_out": left_out}
        return show_json({**found, **more, "team_policy": team_policy})
    if arguments.left_out:
        show_left_out(left_out, f"LEFT OUT at the last start, in {_short(found['repository'])}")
        if count > len(left_out):
            show(f"  And {count - len(left_out):,} more, which `containment explain` lists.")
        return None
    exit_status = found["exit_status"]
    rows = {
        "session": name,
        "title": found.get("title"),
        "state": _state(found),
        "connection": " ".join(found.get("disconnected", "").split()),
        "activity": _activity(found),
        "command": shlex.join(found["command"]),
        "repository": found["repository"],
        "branch": found["branch"],
        "backend": found["backend"],
        "runs in" if is_running else "ran in": found.get("remote"),
        "level": found["level"],
        **_team_rows(team_policy),
        "enforced": ", ".join(found.get("enforced", ())),
        "lacking": "; ".join(found.get("lacking", ())),
        "use": _use(found),
        "spend": long_spend(found.get("spend")),
        "grants": ", ".join(f"{grant['kind']} {grant['target']}" for grant in grants),
        "changes": counted(len(changes), "file"),
        "left out": count and f"{counted(count, 'thing')}: containment status {name} --left-out",
        "started": _ago(found["created"]),
        "exit status": "" if exit_status is None or is_running else str(exit_status),
    }
    return show_table((), [row for row in rows.items() if row[1]])


def _details(prefix: str | None) -> tuple[Status, list[ChangedFile], list[GrantView]]:
    with importing():  # late: see __init__.py
        from containment.cli.picking import is_live, pick_session

    session = pick_session(prefix, is_live, "live session")
    return session.status(), session.changes(), session.grants()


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
