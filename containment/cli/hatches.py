"""The commands on escape hatches: `requests`, `approve`, `deny`, `grant`, `grants` and `revoke`."""

import os
import shlex
from argparse import REMAINDER, SUPPRESS, Namespace
from collections.abc import Callable, Sequence
from functools import partial

from containment.cli.common import (
    CliParser,
    confirm,
    is_interactive,
    progress_line,
    show,
    show_json,
    show_table,
    tell,
)
from containment.errors import ContainmentError
from containment.inside.request import split_options
from containment.policy.hatches import BUDGET, KEPT_KINDS, PROJECT_KINDS, TARGET_FORMS, Kind, parse_kind
from containment.session import quick_reading
from containment.session.control import NotRunning
from containment.session.handle import Session
from containment.session.record import State
from containment.session.views import GrantView, Preview, RequestView
from containment.text import plain
from containment.units import format_duration, parse_duration

_BY = "cli"
_KIND_HELP = {
    Kind.NET: "reach one host",
    Kind.OPEN_NET: "reach any public host",
    Kind.HOST_PORT: "reach a port of this machine",
    Kind.PUBLISH: "make a port of the sandbox reachable from this machine",
    Kind.PATH: "see a file or folder of yours; read-only without :rw",
    Kind.CREDENTIAL: "use a credential that your settings give only on request",
    Kind.COMMAND: "run this command once on this machine, outside the sandbox",
    Kind.PACKAGE: "use a system package, read-only; nothing is installed on this machine",
    Kind.SERVICE: "reach a service of the project's Compose file, which has no way out",
    Kind.INSTALL_SCRIPT: "run the install script of this version of a package, in the sandbox",
}


def _sessions(name: str | None) -> list[Session]:
    if name is not None:
        return [Session.find(name)]
    if (listed := quick_reading.statuses()) is None:
        from containment.session.listing import statuses  # late: it would add a third to `requests`

        listed = statuses()
    tell(*(status["advice"] for status in listed if status.get("problem") == "not answering"))
    return [Session(status["name"]) for status in listed if "waiting" in status]


def _add_decision(parser: CliParser) -> None:
    summary = (
        "how long: a time such as 90s or 1h, `once` (one connection) or `session` "
        "(default: 5m; the session for a package or an install script)"
    )
    parser.add_argument("--for", dest="time", metavar="TIME", help=summary)
    parser.add_flag("--yes", help="do not ask, even if there is a warning")
    parser.add_flag(
        "--always",
        help="also in later sessions: a host everywhere; a package, service or script in this project",
    )


def _parse_time(arguments: Namespace, kind: str) -> tuple[float | None, bool]:
    """Parse `--for` into seconds, and whether the grant is for one connection."""
    default = "session" if kind in KEPT_KINDS or arguments.always else "5m"
    word = default if arguments.time is None else arguments.time.strip().lower()
    return (None, word == "once") if word in ("once", "session") else (parse_duration(word), False)


def _confirmed(asked: RequestView | Preview, said_yes: bool) -> bool:
    """Show what a grant brings, and at a terminal ask about that and its warnings."""
    contents, must_ask = asked.get("contents", []), not said_yes and is_interactive()
    warnings = asked["warnings"] if must_ask else []
    if contents or warnings:
        heading = f"{asked['kind']} {asked['target']}  ({asked['detail']})"
        tell("\n".join(map(plain, [heading, *contents, *warnings])))
    if not must_ask or not (contents or warnings):
        return said_yes
    if not confirm("Grant it all the same?" if warnings else "Grant it?"):
        raise ContainmentError("Nothing was granted.", status=1)
    return True


def _decide(
    session: Session, asked: RequestView | Preview, arguments: Namespace, grant: Callable[..., GrantView]
) -> None:
    """Carry out a yes. `grant` takes the seconds and the keywords of `Session.approve`."""
    kind, target = asked["kind"], asked["target"]
    seconds, once = _parse_time(arguments, kind)
    if arguments.always and kind not in (Kind.NET, *PROJECT_KINDS):
        raise ContainmentError(
            "--always works only for a host, a package, a service or an install script.",
            "Leave out --always.",
        )
    confirmed = _confirmed(asked, arguments.yes)
    if arguments.always and kind == Kind.NET:
        if asked["warnings"] and not confirmed:
            raise ContainmentError(
                " ".join(asked["warnings"]), "To allow it all the same, confirm with --yes."
            )
        session.always_allow(target, by=_BY)
        show(f"{target} is allowed from now on.")
        return
    with progress_line() as progress:
        progress(f"Preparing {kind} {target}" if kind in PROJECT_KINDS else "")
        granted = grant(seconds, by=_BY, once=once, confirmed=confirmed)
    _show_granted(granted)
    if arguments.always:
        session.keep_for_project(kind, target)
        show(f"Later sessions in this project start with {kind} {target}.")


def _time_left(grant: GrantView) -> str:
    left = "the session" if grant["remaining"] is None else format_duration(grant["remaining"])
    return f"one connection, within {left}" if grant["once"] else left


def _show_granted(grant: GrantView) -> None:
    if grant["kind"] != BUDGET:
        show(plain(f"{grant['id']}: {grant['kind']} {grant['target']} for {_time_left(grant)}"))
    show(plain(grant["usage"], keep="\n"))


def _id(text: str, letter: str) -> str:
    return letter + text if text.isdigit() else text


def requests_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_json()


def requests_command(arguments: Namespace) -> None:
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
        *request.get("contents", ()),
        "approved, and being prepared"
        if request.get("preparing")
        else f"waiting for {format_duration(request['waited'])}{asked_for}",
        request["process"] and f"from: {request['process']}",
        request["reason"] and f"in the agent's words: {request['reason']}",
        *(f"WARNING: {warning}" for warning in request["warnings"]),
    ]
    return [line for line in lines if line]


def approve_arguments(parser: CliParser) -> None:
    parser.add_name(optional=False)
    parser.add_argument("id", metavar="ID", help="as `containment requests` shows it")
    _add_decision(parser)
    parser.add_argument(
        "--budget", metavar="AMOUNT", help="for a spent budget: this amount, not the one offered"
    )


def approve_command(arguments: Namespace) -> None:
    session, id = Session.find(arguments.name), _id(arguments.id, "r")
    if arguments.budget is not None:
        _show_granted(session.approve_budget(id, arguments.budget, by=_BY))
    elif request := next((request for request in session.requests() if request["id"] == id), None):
        _decide(session, request, arguments, partial(session.approve, id))
    elif session.state is State.RUNNING:
        raise ContainmentError(f"No request {id!r} is waiting.", "List them with: containment requests")
    else:
        raise NotRunning(session.name)


def deny_arguments(parser: CliParser) -> None:
    parser.add_name(optional=False)
    parser.add_argument("id", metavar="ID", help="as `containment requests` shows it")
    parser.add_argument("--note", default="", metavar="TEXT", help="a reason, which the agent is shown")
    parser.add_flag("--session", help="also refuse the same request for the rest of the session")


def deny_command(arguments: Namespace) -> None:
    id = _id(arguments.id, "r")
    Session.find(arguments.name).deny(id, by=_BY, note=arguments.note, for_session=arguments.session)
    show(f"Denied {id}.")


def grant_arguments(parser: CliParser) -> None:
    kinds = (f"  {f'{kind} {TARGET_FORMS[kind]}':<29}{_KIND_HELP[kind]}" for kind in Kind)
    parser.epilog = "kinds:\n" + "\n".join(kinds)
    parser.epilog += "\n\nPut -- before a command that has a --for or --yes of its own."
    parser.usage = "containment grant NAME KIND TARGET [--for TIME] [--yes] [--always]"
    parser.add_argument("words", nargs=REMAINDER, help=SUPPRESS)
    _add_decision(parser)
    parser.set_defaults(parser=parser)


def grant_command(arguments: Namespace) -> None:
    options, words = split_options(arguments.words, ("--for",), ("--yes",))
    if "--always" in words and "command" not in map(str.lower, words[:3]):  # a command keeps its own
        words.remove("--always")
        options.append("--always")
    arguments = arguments.parser.parse_args(options, arguments)
    if len(words) < 2:
        arguments.parser.error("a session's name and a kind are needed")
    session, kind = Session.find(words[0]), parse_kind(words[1])
    target = shlex.join(words[2:]) if kind is Kind.COMMAND else " ".join(words[2:])
    if kind is Kind.PATH and target:
        target = os.path.join(os.getcwd(), os.path.expanduser(target))
    preview = session.preview(kind, target)
    grant = partial(session.grant, kind, preview["target"], contents=preview.get("contents"))
    _decide(session, preview, arguments, grant)


def grants_arguments(parser: CliParser) -> None:
    parser.add_name()
    parser.add_json()


def grants_command(arguments: Namespace) -> None:
    live = [grant for session in _sessions(arguments.name) for grant in session.grants()]
    if arguments.json:
        show_json(live)
    elif not live:
        tell("No grant is active.")
    else:
        rows = [(g["session"], g["id"], g["kind"], g["target"], _time_left(g), g["usage"]) for g in live]
        show_table(("SESSION", "ID", "KIND", "TARGET", "LEFT", "USE"), rows)


def revoke_arguments(parser: CliParser) -> None:
    parser.add_name(optional=False)
    parser.add_argument("id", metavar="ID", help="as `containment grants` shows it")


def revoke_command(arguments: Namespace) -> None:
    id = _id(arguments.id, "g")
    Session.find(arguments.name).revoke(id, by=_BY)
    show(f"Revoked {id}.")
