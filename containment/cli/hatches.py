"""Deciding from another terminal: `requests`, `approve`, `deny`, `grant`, `grants` and `revoke`."""

import argparse
import os
import shlex
from collections.abc import Sequence

from containment.cli.common import (
    CliParser,
    add_json,
    add_name,
    confirm,
    is_interactive,
    show,
    show_json,
    show_table,
    tell,
)
from containment.errors import ContainmentError
from containment.policy.hatches import TARGET_FORMS, Kind, parse_kind
from containment.session.handle import Session
from containment.session.views import GrantView, Preview, RequestView
from containment.text import plain
from containment.units import format_duration, parse_duration

_BY = "cli"
_DEFAULT_TIME = "5m"


def _sessions(name: str | None) -> list[Session]:
    if name is not None:
        return [Session.find(name)]
    from containment.session.listing import statuses

    listed = statuses()
    for status in (each for each in listed if each.get("problem") == "not answering"):
        tell(status["advice"])
    return [Session(status["name"]) for status in listed if "waiting" in status]


def _add_decision(parser: CliParser) -> None:
    parser.add_argument(
        "--for",
        dest="time",
        metavar="TIME",
        default=_DEFAULT_TIME,
        help=f"as 90s or 1h; `once` for one connection; `session` (default: {_DEFAULT_TIME})",
    )
    parser.add_argument("--yes", action="store_true", help="confirm, where there is a warning")


def _parse_time(time: str) -> tuple[float | None, bool]:
    """Seconds, and whether it is for one connection."""
    word = time.strip().lower()
    return (None, word == "once") if word in ("once", "session") else (parse_duration(time), False)


def _confirmed(asked: RequestView | Preview, said_yes: bool) -> bool:
    if not asked["warnings"] or said_yes or not is_interactive():
        return said_yes
    lines = [f"{asked['kind']} {asked['target']}  ({asked['detail']})", *asked["warnings"]]
    tell("\n".join(map(plain, lines)))
    if not confirm("Grant it all the same?"):
        raise ContainmentError("Nothing was granted.", status=1)
    return True


def _time_left(grant: GrantView) -> str:
    left = "the session" if grant["remaining"] is None else format_duration(grant["remaining"])
    return f"one connection, within {left}" if grant["once"] else left


def _show_granted(grant: GrantView) -> None:
    show(plain(f"{grant['id']}: {grant['kind']} {grant['target']} for {_time_left(grant)}"))
    show(plain(grant["usage"]))


def _id(text: str, letter: str) -> str:
    return letter + text if text.isdigit() else text


def requests(parser: CliParser) -> None:
    add_name(parser)
    add_json(parser)
    parser.set_defaults(run=_requests)


def _requests(arguments: argparse.Namespace) -> None:
    waiting = [request for session in _sessions(arguments.name) for request in session.requests()]
    if arguments.json:
        show_json(waiting)
    elif not waiting:
        tell("No request is waiting.")
    else:
        show("\n\n".join("\n    ".join(map(plain, _describe(request))) for request in waiting))


def _describe(request: RequestView) -> Sequence[str]:
    asked_for = f", asked for {format_duration(request['seconds'])}" if request["seconds"] else ""
    lines = [
        f"{request['session']} {request['id']}  {request['kind']} {request['target']}",
        request["detail"],
        f"waiting for {format_duration(request['waited'])}{asked_for}",
        request["process"] and f"from: {request['process']}",
        request["reason"] and f"in the agent's words: {request['reason']}",
        *(f"WARNING: {warning}" for warning in request["warnings"]),
    ]
    return [line for line in lines if line]


def approve(parser: CliParser) -> None:
    add_name(parser, optional=False)
    parser.add_argument("id", metavar="ID", help="as `containment requests` shows it")
    _add_decision(parser)
    parser.add_argument(
        "--always", action="store_true", help="for a host: write an allow rule to your settings"
    )
    parser.set_defaults(run=_approve)


def _approve(arguments: argparse.Namespace) -> None:
    session, id = Session.find(arguments.name), _id(arguments.id, "r")
    seconds, once = _parse_time(arguments.time)
    request = next((request for request in session.requests() if request["id"] == id), None)
    confirmed = _confirmed(request, arguments.yes) if request else False
    if not (arguments.always and request):
        return _show_granted(session.approve(id, seconds, by=_BY, once=once, confirmed=confirmed))
    if request["kind"] != Kind.NET:
        raise ContainmentError("Only a host can be allowed always.", "Leave out --always.")
    if request["warnings"] and not confirmed:
        raise ContainmentError(" ".join(request["warnings"]), "To allow it all the same, confirm with --yes.")
    session.always_allow(request["target"], by=_BY)
    return show(f"{request['target']} is allowed from now on.")


def deny(parser: CliParser) -> None:
    add_name(parser, optional=False)
    parser.add_argument("id", metavar="ID")
    parser.add_argument("--note", default="", metavar="TEXT", help="the agent reads it")
    parser.add_argument(
        "--session", action="store_true", help="and do not ask about this again in this session"
    )
    parser.set_defaults(run=_deny)


def _deny(arguments: argparse.Namespace) -> None:
    id = _id(arguments.id, "r")
    Session.find(arguments.name).deny(id, by=_BY, note=arguments.note, for_session=arguments.session)
    show(f"Denied {id}.")


def grant(parser: CliParser) -> None:
    parser.epilog = "kinds:\n" + "\n".join(f"  {kind} {form}" for kind, form in TARGET_FORMS.items())
    parser.epilog += "\n\nPut -- before a command that has a --for or --yes of its own."
    parser.usage = "containment grant NAME KIND TARGET [--for TIME] [--yes]"
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    _add_decision(parser)
    parser.set_defaults(run=lambda arguments: _grant(parser, arguments))


def _grant(parser: CliParser, arguments: argparse.Namespace) -> None:
    from containment.inside.request import split_options

    options, words = split_options(arguments.words, ("--for",), ("--yes",))
    arguments = parser.parse_args(options, arguments)
    if len(words) < 2:
        parser.error("a session's name and a kind are needed")
    session, kind = Session.find(words[0]), parse_kind(words[1])
    target = shlex.join(words[2:]) if kind is Kind.COMMAND else " ".join(words[2:])
    if kind is Kind.PATH and target:
        target = os.path.join(os.getcwd(), os.path.expanduser(target))
    seconds, once = _parse_time(arguments.time)
    preview = session.preview(kind, target)
    confirmed = _confirmed(preview, arguments.yes)
    _show_granted(session.grant(kind, preview["target"], seconds, by=_BY, once=once, confirmed=confirmed))


def grants(parser: CliParser) -> None:
    add_name(parser)
    add_json(parser)
    parser.set_defaults(run=_grants)


def _grants(arguments: argparse.Namespace) -> None:
    live = [grant for session in _sessions(arguments.name) for grant in session.grants()]
    if arguments.json:
        show_json(live)
    elif not live:
        tell("No grant is open.")
    else:
        rows = [(g["session"], g["id"], g["kind"], g["target"], _time_left(g), g["usage"]) for g in live]
        show_table(("SESSION", "ID", "KIND", "TARGET", "LEFT", "USE"), rows)


def revoke(parser: CliParser) -> None:
    add_name(parser, optional=False)
    parser.add_argument("id", metavar="ID", help="as `containment grants` shows it")
    parser.set_defaults(run=_revoke)


def _revoke(arguments: argparse.Namespace) -> None:
    id = _id(arguments.id, "g")
    Session.find(arguments.name).revoke(id, by=_BY)
    show(f"Revoked {id}.")
